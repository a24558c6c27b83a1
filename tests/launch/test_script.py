"""The script that a TPU VM boots with, run here by bash with real pip and real training."""

import json
import re
import zipfile

import numpy as np
import pytest

from seqsmith.pipeline.checkpoints.tensors import list_checkpoints, write_tensors
from tests.launch.cloud.harness import AWKWARD, MODEL_DIR, PLACE, cloud_fixture  # noqa: F401
from tests.launch.cloud.machine import wait_until
from tests.support import PAIRS, ROOT, tensors, write_jsonl

OWN_TASK = """
import tensorflow as tf
import seqsmith.launch
from seqsmith.data import Feature
from seqsmith.model_fns import Loss, Task, Weight
from own_scale import SCALE

print("running from", seqsmith.launch.__file__)

class Length(Task):
    def features(self):
        return {"y": Feature("float32", target=True)}

    def weights(self):
        return {"mean": Weight((1,))}

    def predict(self, context, batch):
        return {"y": context.weight("mean")}

    def measure(self, context, batch):
        return {"squared": Loss(tf.square(context.weight("mean") - SCALE * batch["y"]))}
"""


def write_wheel(folder, requires="seqsmith"):
    path = folder / "own_scale-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("own_scale.py", "SCALE = 2.0\n")
        described = (
            f"Metadata-Version: 2.1\nName: own_scale\nVersion: 1.0\nRequires-Dist: {requires}\n"
        )
        wheel.writestr("own_scale-1.0.dist-info/METADATA", described)
        wheel.writestr("own_scale-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("own_scale-1.0.dist-info/RECORD", "")
    return path


@pytest.fixture
def submit(cloud, tmp_path):
    """Returns a function that submits a task of one weight, which starts at 5, to a base image."""
    cloud.real_python(devices=1, tensorflow_tpu="2.19.1")
    folder = tmp_path / AWKWARD
    folder.mkdir()
    (folder / "own_task.py").write_text(OWN_TASK)
    data = write_jsonl(folder / f"{AWKWARD}.jsonl", [{"y": len(row["inputs"])} for row in PAIRS])
    write_tensors(str(folder / "start/model.ckpt"), {"mean": np.float32([5])})
    flags = ["--train_data", data, "--task", "own_task:Length"]
    flags += ["--init_checkpoint", folder / "start", "--extra_package", folder / "own_task.py"]
    # No `tensorflow` of this version is here, so pip fails unless the TPU build stands for it.
    flags += ["--extra_package", write_wheel(folder, "tensorflow==2.19.*")]

    def submit(*more):
        code, _, errors = cloud.submit(*flags, *more, accelerator="v6e-1")
        assert code == 0, errors
        (settings,) = cloud.path(MODEL_DIR).rglob("settings.yaml")
        settings.write_text(settings.read_text().replace("gs://", f"{cloud.root}/"))

    yield submit
    cloud.cut_power(lose_disk=False)


def test_a_job_is_installed_checked_killed_resumed_stopped_at_its_limit_and_deleted(cloud, submit):
    def last_step():
        return max((step for step, _ in list_checkpoints(str(cloud.path(MODEL_DIR)))), default=0)

    def train_beyond(step):
        cloud.start()
        wait_until(lambda: last_step() > step or "The job ended" in cloud.local_log())
        assert "The job ended" not in cloud.local_log()

    submit("--max_hours", 1, "--train_steps", 10**8, "--save_checkpoints_steps", 1000)
    train_beyond(0)
    cloud.cut_power(lose_disk=True)
    assert cloud.status().items() >= {"state": "running", "stage": "train"}.items()
    before = json.loads(cloud.job_file("job.json").read_text())["seconds_used"]
    assert before > 0
    killed_at = last_step()

    train_beyond(killed_at)
    assert cloud.run_out_the_clock() < 3600 - before
    cloud.wait()
    status, log = cloud.status(), cloud.seqsmith("logs", *PLACE)[1]
    assert status.items() >= {"state": "out_of_time", "stage": "train"}.items(), log
    assert f"Step {last_step()} is saved" in status["cause"]
    assert not cloud.nodes
    assert re.findall(r"Stage: (\w+)", log) == ["download", "install", "check", "train"] * 2
    assert re.search(rf"step {killed_at}\b", log), log
    assert "tensorflow-tpu 2.19.1 in" in log
    assert "tensorflow 2.19.1 in" not in log
    assert "libtpu/libtpu.so True" in log
    assert "summed over 1 devices, is right" in log
    assert f"running from {cloud.disk}/" in log
    assert tensors(cloud.path(f"{MODEL_DIR}/model.ckpt-{last_step()}"))["mean"][0] > 5
    assert not list(cloud.folder.parent.rglob("pwned")) + list(ROOT.glob("pwned"))


@pytest.mark.newest_tensorflow
def test_a_smoke_run_saves_evaluates_and_resumes_and_leaves_the_model_directory_alone(
    cloud, submit
):
    real = {"checkpoint": "of the real run", "tpu-job/job.json": "{}", "tpu-job/log.txt": "its log"}
    cloud.job_file("").mkdir(parents=True)
    for name, text in real.items():
        cloud.path(f"{MODEL_DIR}/{name}").write_text(text)
    submit("--smoke", "--train_epochs", 1000)
    cloud.boot()
    log = cloud.seqsmith("logs", *PLACE)[1]
    assert cloud.status().items() >= {"state": "succeeded", "stage": "resume"}.items(), log
    assert not cloud.nodes
    results = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert [(result["step"], result["updates"]) for result in results] == [(10, 10), (11, 1)]
    assert "Evaluation at step 10" in log
    assert {path.name for path in cloud.path(MODEL_DIR).iterdir()} == {"checkpoint", "tpu-job"}
    assert {name: cloud.path(f"{MODEL_DIR}/{name}").read_text() for name in real} == real
