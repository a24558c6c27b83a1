"""`tpu submit --script`: what is sent, what is refused, and the job as its VM would run it."""

import json

import pytest

from seqsmith.launch import program
from seqsmith.launch.errors import LaunchError
from seqsmith.launch.program_arguments import refuse_local_paths
from seqsmith.model_fns.estimator import has_estimator
from tests.launch.cloud.harness import AWKWARD, MODEL_DIR, PLACE, cloud_fixture  # noqa: F401
from tests.launch.test_jobs import refused
from tests.launch.test_script import write_wheel

MAIN = """
import json, os, sys
import tensorflow as tf
from own_scale import SCALE
from own_shift import SHIFT
from parts.names import NAME

tf.contrib.tpu.TPUEstimator, tf.placeholder
print(json.dumps([sys.argv[1:], SCALE + SHIFT, NAME, os.environ["TPU_NAME"], __file__]))
sys.exit(7)
"""
WORDS = [AWKWARD, "", "--", "--tf2", "--train_steps=3", "two\nlines", "%%hosts $HOME *", "\\"]


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / AWKWARD, {"main.py": MAIN, "parts/names.py": "NAME = 'ours'"})
    return tmp_path / AWKWARD / "main.py"


@pytest.mark.skipif(not has_estimator(), reason="the estimator extra is not installed")
def test_from_submit_to_the_programs_own_exit_status(cloud, script, tmp_path, caplog):
    cloud.real_python(devices=8)
    write_files(tmp_path, {"own_shift.py": "SHIFT = 1"})
    write_files(script.parent, {"unused.py": "import tensorflow as tf\ntf.contrib.no_such.name\n"})
    flags = ["--extra_package", "own_shift.py", "--extra_package", write_wheel(tmp_path)]
    assert cloud.submit("--noskip_check", *flags, "--script", script, "--", *WORDS)[0] == 0
    assert "will fail if" in caplog.text and "contrib.no_such" in caplog.text

    cloud.boot()
    log = cloud.seqsmith("logs", *PLACE)[1]
    assert cloud.status().items() >= {"state": "failed", "exit_status": 7}.items(), log
    assert "summed over 8 devices, is right" in log
    assert not cloud.nodes
    (printed,) = (json.loads(line) for line in log.splitlines() if line.startswith("[["))
    assert printed[:4] == [WORDS, 3, "ours", "local"]
    assert printed[4].startswith(f"{cloud.folder}/disk/")
    assert not list(tmp_path.rglob("pwned"))


def test_the_same_program_is_one_job_and_other_arguments_or_code_another(cloud, script):
    cloud.fake_training('echo "$@"')
    flags = ["--tf2", "--script", script, "--", f"--output_dir={MODEL_DIR}"]
    assert cloud.submit(*flags)[0] == cloud.submit(*flags)[0] == 0
    refused(cloud.submit(*flags, "--more"), "is busy")
    write_files(script.parent, {"parts/names.py": "NAME = 'changed'"})
    refused(cloud.submit(*flags), "is busy")
    cloud.boot()
    assert (cloud.status()["state"], len(cloud.created)) == ("succeeded", 1)
    wanted = f"-m seqsmith.pipeline run --tf2 code/program/main.py --output_dir={MODEL_DIR}"
    assert wanted in cloud.seqsmith("logs", *PLACE)[1]


def test_a_dry_run_prints_the_script_and_a_pod_gets_its_image(cloud, script):
    code, out, _ = cloud.submit("--dry_run", "--script", script, accelerator="v3-32")
    assert (code, cloud.created) == (0, [])
    assert "run code/program/main.py" in out and "tpu-vm-tf-2.15.0-pod-se" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--train_steps 3", "--train_steps is a flag of seqsmith train"),
        ("--task seq2seq", "--task is a flag"),
        ("--set train.steps=3", "--set is a flag"),
        ("--runtime estimator", "--runtime is a flag"),
        ("--accelerator_type v6e-8", "Choose a v2, v3 or v4"),
        ("--image tpu-vm-tf-2.18.0-se", "--script needs Estimator"),
        ("--image tpu-vm-tf-2.15.1-pjrt", "--script needs Estimator"),
        ("-- --init=gs://absent/model.ckpt", "There is no bucket gs://absent"),
        ("-- --vocab_file=vocab.txt", "names vocab.txt on this machine"),
    ],
)
def test_what_cannot_work_is_refused_before_a_tpu_is_made(cloud, script, tmp_path, flags, message):
    write_files(tmp_path, {"vocab.txt": ""})
    refused(cloud.submit("--script", script, *flags.split()), message)
    assert not cloud.created


def test_the_flags_of_a_program_need_one(cloud, tmp_path):
    refused(cloud.submit("--tf2"), "Name one with --script")
    refused(cloud.submit("--", "word"), "belongs to no flag")
    for path in (tmp_path, tmp_path / "absent.py", ""):
        refused(cloud.submit("--script", path), "is no file")


@pytest.mark.parametrize(
    ("word", "outcome"),
    [
        ("train/a.txt", "refused"),
        ("--data=./train", "refused"),
        ("--init=train/model.ckpt", "refused"),
        ("--files=gs://bucket/a,train/a.txt", "refused"),
        ("--overrides=size=1,pattern=tfrecord:train/*.txt", "refused"),
        ("train", "warned"),
        ("--output_dir=/no/such/folder", "warned"),
        ("--output_dir=gs://bucket/train/a.txt", "passed"),
        ("--train", "passed"),
        ("--rate=2e-5,*,a/b," + "x" * 5000, "passed"),
    ],
    ids=lambda value: value[:50],
)
def test_arguments_that_name_local_paths(tmp_path, monkeypatch, caplog, word, outcome):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"train/a.txt": "", "train/model.ckpt.index": ""})
    try:
        refuse_local_paths([word])
        found = "warned" if "the TPU's own disk" in caplog.text else "passed"
    except LaunchError:
        found = "refused"
    assert found == outcome


def test_only_python_files_that_can_be_imported_are_sent(tmp_path):
    sent = ["main.py", "evaluate-v1.py", "a/__init__.py", "a/b/c.py"]
    others = ["key.json", ".hidden.py", ".git/a.py", "old-copy/a.py", "env/pyvenv.cfg", "env/a.py"]
    write_files(tmp_path / "code", dict.fromkeys([*sent, *others], ""))
    write_files(tmp_path, {"elsewhere/d.py": ""})
    (tmp_path / "code/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "code/a/circle").symlink_to(tmp_path / "code")
    (tmp_path / "start.py").symlink_to(tmp_path / "code/main.py")
    found = program.open_program(str(tmp_path / "start.py"))
    assert set(found.files) == {f"program/{name}" for name in [*sent, "linked/d.py"]}
    assert found.on_tpu == "code/program/main.py"


@pytest.mark.parametrize(("count", "size"), [(2001, 0), (1, 20_000_001)])
def test_too_much_code_is_refused(tmp_path, count, size):
    write_files(tmp_path, {f"m{number}.py": "#" * size for number in range(count)})
    with pytest.raises(LaunchError, match="more than 2,000 Python files or 20 MB"):
        program.open_program(str(tmp_path / "m0.py"))
