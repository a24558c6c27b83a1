"""The script that a TPU VM boots with, run here by bash."""

import json
import os
import pathlib
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import yaml

from seqsmith.launch.wheel import build_wheel
from seqsmith.model_fns.estimator import has_estimator
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.launch.cloud.harness import AWKWARD, MODEL_DIR, PLACE, cloud_fixture  # noqa: F401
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


def write_wheel(folder):
    path = folder / "own_scale-1.0-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("own_scale.py", "SCALE = 2.0\n")
        described = (
            "Metadata-Version: 2.1\nName: own_scale\nVersion: 1.0\nRequires-Dist: seqsmith\n"
        )
        wheel.writestr("own_scale-1.0.dist-info/METADATA", described)
        wheel.writestr("own_scale-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("own_scale-1.0.dist-info/RECORD", "")
    return path


def move_to_this_machine(cloud):
    """Changes the staged settings, and nothing else: the CPU for the TPU, a folder for gs://."""
    fingerprint = cloud.nodes["job"]["labels"]["seqsmith-job"]
    path = cloud.job_file(f"code/{fingerprint}/settings.yaml")
    settings = yaml.safe_load(path.read_text().replace("gs://", f"{cloud.root}/"))
    assert settings.pop("runtime")["use_tpu"]
    path.write_text(yaml.safe_dump(settings))


def test_from_the_staged_wheel_to_a_finished_run_that_the_next_job_resumes(cloud, tmp_path):
    cloud.program("python3", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    folder = tmp_path / AWKWARD
    folder.mkdir()
    (folder / "own_task.py").write_text(OWN_TASK)
    data = write_jsonl(folder / f"{AWKWARD}.jsonl", [{"y": len(row["inputs"])} for row in PAIRS])
    write_tensors(str(folder / "start/model.ckpt"), {"mean": np.float32([5])})
    flags = ["--train_data", data, "--task", "own_task:Length"]
    flags += ["--init_checkpoint", folder / "start"]
    flags += ["--extra_package", folder / "own_task.py", "--extra_package", write_wheel(folder)]
    # This environment stands for the image's, and pip may fetch nothing that it lacks.
    flags += [] if has_estimator() else ["--image=tpu-vm-tf-2.18.0-se", "--runtime=distribute"]
    for steps in (2, 3):
        assert cloud.submit(*flags, "--train_steps", steps)[0] == 0
        move_to_this_machine(cloud)
        cloud.boot()
        log = cloud.seqsmith("logs", *PLACE)[1]
        assert cloud.status()["exit_status"] == 0, log
        assert not cloud.nodes

    results = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert [(result["step"], result["updates"]) for result in results] == [(2, 2), (3, 1)]
    assert 5 < tensors(cloud.path(f"{MODEL_DIR}/model.ckpt-3"))["mean"][0] < 5.1
    assert f"running from {cloud.folder}/disk/" in log
    assert not list(tmp_path.rglob("pwned")) + list(ROOT.glob("pwned"))


def test_an_installed_copy_makes_the_same_wheel_without_a_checkout(tmp_path):
    name, content = build_wheel(tfds=True)
    (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / name) as wheel:
        wheel.extractall(tmp_path / "site")
        names = set(wheel.namelist())
    assert "seqsmith/pipeline/cli/commands/tpu_launch.py" in names
    assert "seqsmith/model_fns/networks/layers.py" in names
    program = (
        "import sys; sys.path.insert(0, 'site'); from seqsmith.launch.wheel import build_wheel; "
        "sys.stdout.buffer.write(build_wheel(tfds=True)[1])"
    )
    again = subprocess.check_output([sys.executable, "-I", "-S", "-c", program], cwd=tmp_path)
    assert again == content


@pytest.mark.parametrize(
    ("tfds", "estimator", "wanted"),
    [
        (False, True, []),
        (True, False, ["tensorflow-datasets", "tensorflow-metadata<1.18"]),
        (True, True, ["tensorflow-datasets", "tensorflow-metadata<1.18"]),
    ],
)
def test_the_wheel_never_asks_for_another_tensorflow(tmp_path, tfds, estimator, wanted):
    name, content = build_wheel(tfds=tfds, extras=["estimator"] * estimator)
    (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / name) as wheel:
        text = wheel.read(next(n for n in wheel.namelist() if n.endswith("METADATA"))).decode()
    required = [line.split()[1].split("=")[0] for line in text.splitlines() if "-Dist" in line]
    found = [name for name in required if name.startswith("tensorflow")]
    assert [name for name in found if name != "tensorflow-estimator"] == wanted
    assert "safetensors" in required
    assert "pytest" not in required


@pytest.mark.parametrize(
    ("data", "needed"),
    [("gs://bucket/a.XLSX", True), ("xlsx:gs://bucket/a", True), ("gs://bucket/a.csv", False)],
)
def test_the_tpu_installs_what_reads_its_data(cloud, data, needed):
    assert cloud.submit("--eval_data", data)[0] == 0
    (path,) = cloud.path(MODEL_DIR).rglob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        text = wheel.read(next(n for n in wheel.namelist() if n.endswith("METADATA"))).decode()
    assert ("Requires-Dist: openpyxl\n" in text) == needed


def test_a_failure_is_recorded_and_the_tpu_deleted_with_nobody_watching(cloud):
    cloud.fake_training("echo out of luck >&2; exit 7")
    cloud.submit("--queued")
    cloud.provision("job")
    cloud.boot()
    assert not cloud.nodes
    assert not cloud.queues
    assert cloud.status().items() >= {"state": "failed", "exit_status": 7}.items()
    assert "out of luck" in cloud.seqsmith("logs", *PLACE)[1]


def test_a_failed_installation_ends_the_job_too(cloud):
    cloud.program("python3", "#!/bin/sh\nexit 9\n")
    cloud.submit()
    cloud.boot()
    assert (cloud.status()["exit_status"], cloud.nodes) == (9, {})


def test_a_kept_tpu_stays_and_does_not_train_again_when_it_reboots(cloud):
    cloud.fake_training("echo one run")
    cloud.submit("--keep")
    cloud.boot()
    cloud.boot()
    assert cloud.status().items() >= {"state": "succeeded", "tpu_state": "READY"}.items()
    assert cloud.seqsmith("logs", *PLACE)[1].count("one run") == 1
    code, _, err = cloud.submit("--train_steps", 5)
    assert (code, "was kept" in err, len(cloud.created)) == (2, True, 1)


def test_the_job_outlives_its_starter_and_a_shutdown_is_not_its_end(cloud, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    cloud.fake_training(f"echo first boot; echo $$ >{pipe}; exec /bin/sleep 600")
    cloud.submit()
    cloud.start()
    group = os.getpgid(int(pathlib.Path(pipe).read_text()))
    assert group != os.getpgid(0)
    os.killpg(group, signal.SIGTERM)
    cloud.wait()
    assert cloud.status().items() >= {"state": "running", "exit_status": None}.items()

    cloud.fake_training("echo second boot")
    cloud.boot()
    assert cloud.status()["state"] == "succeeded"
    log = cloud.seqsmith("logs", *PLACE)[1]
    assert log.index("first boot") < log.index("Interrupted") < log.index("second boot")


def test_a_crash_that_a_preemption_caused_is_not_a_failure(cloud):
    cloud.fake_training("exit 1")
    cloud.submit("--spot")
    cloud.nodes["job"]["state"] = "PREEMPTED"
    cloud.boot()
    assert cloud.status()["state"] == "preempted"


def test_the_script_deletes_no_tpu_but_its_own(cloud):
    cloud.fake_training("true")
    cloud.submit()
    cloud.nodes["job"]["labels"] = {}
    cloud.boot()
    assert json.loads(cloud.job_file("job.json").read_text())["exit_status"] == 0
    assert "job" in cloud.nodes


@pytest.mark.parametrize(("host", "exit_status"), [("w-0", 0), ("w-10", None), ("other", 1)])
def test_only_the_first_host_of_a_pod_trains(cloud, host, exit_status):
    cloud.fake_training('[ "$TPU_NAME $TPU_LOAD_LIBRARY" = "job 0" ]')
    cloud.program("hostname", f"#!/bin/sh\necho t1v-n-5e1f-{host}\n")
    cloud.submit(accelerator="v4-128")
    cloud.boot()
    assert cloud.status()["exit_status"] == exit_status
    assert bool(cloud.nodes) == (exit_status is None)
