"""How the startup script ends in each stage. Shell commands stand in for Python."""

import json
import os
import shutil
import signal
import sys

import pytest

from seqsmith.launch import script
from tests.launch.cloud.harness import PLACE, cloud_fixture  # noqa: F401
from tests.launch.cloud.machine import wait_until
from tests.launch.cloud.replies import Refusal

HANG = "echo hanging; exec /bin/sleep 600"
FATAL = "2025-07-01 10:00:00.1: F tpu_initializer.cc:1] No chip"
STUBBORN = f"trap '' TERM; {HANG}"


@pytest.fixture(autouse=True)
def leave_no_process(cloud):
    yield
    cloud.cut_power(lose_disk=False)


def logs(cloud):
    return cloud.seqsmith("logs", *PLACE)[1]


def record(cloud):
    return json.loads(cloud.job_file("job.json").read_text())


def fake(cloud, stage, shell_text):
    others = {} if stage == "train" else {stage: shell_text}
    cloud.fake_training(shell_text if stage == "train" else "echo trained", **others)


def start_until(cloud, text):
    cloud.start()
    wait_until(lambda: text in cloud.local_log())


def be_host(cloud, name):
    cloud.program("hostname", f"#!/bin/sh\necho t1v-n-5e1f-{name}\n")


def assert_ended(cloud, state, stage, cause):
    status = cloud.status()
    assert (status["state"], status["stage"], status["tpu_state"]) == (state, stage, None), status
    assert cause in status["cause"]
    return status


@pytest.mark.parametrize(
    ("stage", "shell_text", "cause", "exit_status"),
    [
        ("install", "echo 'ERROR: No matching libtpu'; exit 9", "ERROR: No matching libtpu", 9),
        ("check", "echo 'error: No TPU.'; seq 9; exit 1", "error: No TPU.\n1\n", 1),
        ("check", f"echo '{FATAL}'; seq 9; echo Fatal Python error; kill -ABRT $$", FATAL, 134),
        ("train", "kill -KILL $$", "killed by SIGKILL", 137),
        ("train", r"""printf 'a\r"b"\t\\ \377\033é 100%%\n'; exit 7""", 'a\n"b" \\ é 100%', 7),
        ("train", "exit 124", "logged nothing", 124),
    ],
)
def test_status_names_the_stage_that_failed_and_why(cloud, stage, shell_text, cause, exit_status):
    fake(cloud, stage, shell_text)
    cloud.submit("--max_hours", 1, accelerator="v6e-8")
    cloud.boot()
    assert assert_ended(cloud, "failed", stage, cause)["exit_status"] == exit_status
    assert "trained" not in logs(cloud)


def test_a_crash_on_importing_tensorflow_leaves_the_versions_and_the_place(cloud, tmp_path):
    (tmp_path / "tensorflow.py").write_text("import ctypes\nctypes.string_at(0)\n")
    path = f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    fake(cloud, "check", f'PYTHONPATH="{path}" exec "{sys.executable}" "$@"')
    cloud.submit()
    cloud.boot()
    cause = assert_ended(cloud, "failed", "check", "killed by SIGSEGV")["cause"]
    assert 'tensorflow.py", line 2' in cause
    assert "\nnumpy " in logs(cloud)
    assert "TPU_NAME=local" in logs(cloud)


def test_a_failed_download_is_named_and_the_queued_resource_deleted(cloud):
    cloud.fake_training("true")
    cloud.submit("--queued")
    cloud.provision("job")
    shutil.rmtree(cloud.job_file("code"))
    cloud.boot()
    assert_ended(cloud, "failed", "download", "matched no objects")
    assert not cloud.queues


def test_a_smoke_run_that_cannot_resume_fails(cloud):
    cloud.fake_training('case "$*" in *=11) echo "error: Cannot resume."; exit 2; esac')
    cloud.submit("--smoke")
    cloud.boot()
    assert_ended(cloud, "failed", "resume", "Cannot resume.")


def test_a_hung_check_ends_at_its_deadline_even_without_a_time_limit(cloud):
    fake(cloud, "check", HANG)
    cloud.submit()
    start_until(cloud, "hanging")
    assert cloud.run_out_the_clock() == 600
    cloud.wait()
    assert_ended(cloud, "failed", "check", "did not end within 600 seconds")


@pytest.mark.parametrize("stage", ["install", pytest.param("check", marks=pytest.mark.exhaustive)])
def test_the_time_limit_covers_the_stages_before_training(cloud, stage):
    fake(cloud, stage, HANG)
    cloud.submit("--max_hours", 0.125)
    start_until(cloud, "hanging")
    assert cloud.run_out_the_clock() <= 450
    cloud.wait()
    assert_ended(cloud, "out_of_time", stage, "--max_hours")


def test_by_the_real_clock_a_program_that_will_not_stop_is_killed(cloud, monkeypatch):
    monkeypatch.setitem(script.PATIENCE, "save_seconds", 1)
    cloud.fake_training(STUBBORN)
    cloud.submit("--max_hours", 4 / 3600)
    cloud.boot()
    assert (cloud.status()["state"], cloud.nodes) == ("out_of_time", {})
    assert record(cloud)["seconds_used"] >= 4


@pytest.mark.parametrize("is_new_disk", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_time_that_earlier_boots_used_is_counted(cloud, is_new_disk):
    cloud.fake_training(HANG)
    cloud.submit("--max_hours", 1)
    cloud.job_file("job.json").write_text(json.dumps(record(cloud) | {"seconds_used": 3000}))
    start_until(cloud, "hanging")
    cloud.cut_power(lose_disk=is_new_disk)
    cloud.fake_training(f"echo again; {HANG}")
    start_until(cloud, "again")
    assert 400 < cloud.run_out_the_clock() <= 600
    cloud.wait()
    assert_ended(cloud, "out_of_time", "train", "--max_hours")


def test_a_job_that_boots_with_no_time_left_only_deletes_its_tpu(cloud):
    cloud.fake_training("true")
    cloud.submit("--max_hours", 1)
    cloud.job_file("job.json").write_text(json.dumps(record(cloud) | {"seconds_used": 3600}))
    cloud.boot()
    assert_ended(cloud, "out_of_time", "download", "--max_hours")


def test_a_bucket_that_never_answers_does_not_keep_the_tpu(cloud, monkeypatch):
    monkeypatch.setitem(script.DEADLINES, "download", 1)
    cloud.fake_training("true")
    cloud.submit()
    # A call that is not made through `timeout` hangs. Those that are end as if their time were up.
    gcloud = (cloud.bin / "gcloud").rename(cloud.bin / "answering")
    expire = '[ "$(ps -o comm= $PPID)" != timeout ] || kill -ALRM $PPID'
    stuck = f"{expire}; exec /bin/sleep 600"
    cloud.program(
        "gcloud", f'#!/bin/sh\n[ $1 != storage ] || {{ {stuck}; }}\nexec "{gcloud}" "$@"\n'
    )
    cloud.start()
    wait_until(lambda: not cloud.nodes)


def test_a_base_image_gets_its_own_tensorflow_and_that_ones_libtpu(cloud):
    # Ubuntu's Python cannot make an environment at first.
    venv = "{ [ -e tried ] || ! touch tried; }"
    check = 'echo "$TF_PLUGGABLE_DEVICE_LIBRARY_PATH $PJRT_DEVICE $PYTHONFAULTHANDLER"'
    cloud.fake_training("true", venv=venv, install='echo "$0 $*"', check=check)
    cloud.submit("--api", "compute", accelerator="v6e-8")
    cloud.boot()
    assert (cloud.status()["state"], cloud.instances) == ("succeeded", {})
    log = logs(cloud)
    assert "-o DPkg::Lock::Timeout=600 --yes install python3-venv" in log
    assert "/env/libtpu.so TPU 1\n" in log
    (line,) = (line for line in log.splitlines() if "tensorflow-tpu==2.19.1" in line)
    assert line.startswith("env/bin/python -m pip install")


def test_a_pod_waits_until_it_is_ready(cloud):
    cloud.fake_training('[ "$TPU_NAME $TPU_LOAD_LIBRARY" = "job 0" ]', install='echo "$*"')
    be_host(cloud, "w-0")
    cloud.submit(accelerator="v4-32")
    cloud.nodes["job"]["state"] = "CREATING"
    start_until(cloud, "its state is CREATING")
    assert "Stage: check" not in cloud.local_log()
    cloud.nodes["job"]["state"] = "READY"
    cloud.wait()
    assert (cloud.status()["state"], cloud.nodes) == ("succeeded", {})
    assert "google-api-python-client oauth2client" in logs(cloud)


def test_a_pod_that_is_never_ready_is_deleted(cloud):
    cloud.fake_training("true")
    be_host(cloud, "w-0")
    cloud.submit(accelerator="v4-32")
    cloud.nodes["job"]["state"] = "REPAIRING"
    start_until(cloud, "its state is REPAIRING")
    assert cloud.run_out_the_clock() == 1200
    cloud.wait()
    assert_ended(cloud, "failed", "wait", "its state is REPAIRING")


def test_a_host_that_cannot_tell_its_place_in_the_pod_does_not_train(cloud):
    cloud.fake_training("true")
    be_host(cloud, "other")
    cloud.submit(accelerator="v4-32")
    cloud.boot()
    assert_ended(cloud, "failed", "wait", "does not tell which host")


@pytest.mark.parametrize("fails", [pytest.param(False, marks=pytest.mark.exhaustive), True])
def test_the_other_hosts_of_a_pod_only_reinstall_tensorflow(cloud, fails):
    cloud.fake_training("echo trained", install=f'echo "$*"; exit {int(fails)}')
    be_host(cloud, "w-10")
    cloud.submit(accelerator="v5e-32")
    cloud.boot()
    assert "--force-reinstall tensorflow-tpu==2.18.0" in cloud.local_log()
    assert "trained" not in cloud.local_log()
    assert (record(cloud)["stage"], "job" in cloud.nodes) == (None, True)
    assert cloud.job_file("host-10.txt").exists() == fails


def test_a_kept_tpu_stays_and_does_not_train_again_when_it_reboots(cloud):
    cloud.fake_training("echo one run")
    cloud.submit("--keep")
    cloud.boot()
    cloud.boot()
    assert cloud.status().items() >= {"state": "succeeded", "tpu_state": "READY"}.items()
    assert logs(cloud).count("one run") == 1
    code, _, err = cloud.submit("--train_steps", 5)
    assert (code, "was kept" in err, len(cloud.created)) == (2, True, 1)


def test_the_job_outlives_its_starter_and_a_shutdown_is_not_its_end(cloud):
    cloud.fake_training(HANG)
    cloud.submit()
    start_until(cloud, "hanging")
    cloud.signal_all(signal.SIGTERM)
    cloud.wait()
    assert cloud.status().items() >= {"state": "running", "exit_status": None}.items()

    cloud.fake_training("echo second boot")
    cloud.boot()
    assert cloud.status()["state"] == "succeeded"
    log = logs(cloud)
    assert log.index("hanging") < log.index("Interrupted") < log.index("second boot")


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
    assert record(cloud)["exit_status"] == 0
    assert "job" in cloud.nodes


@pytest.mark.parametrize(
    "obstacle",
    [
        "CREATING",
        *(
            pytest.param(name, marks=pytest.mark.exhaustive)
            for name in ("outage", "accepted in vain")
        ),
    ],
)
def test_the_script_tries_to_delete_its_tpu_until_it_is_gone(cloud, obstacle):
    def obstruct(line):
        if not any("value(labels." in word for word in line):
            return
        attempts.append(line)
        is_over = len(attempts) > 7
        node["state"] = "CREATING" if obstacle == "CREATING" and not is_over else "READY"
        if obstacle == "outage" and not is_over:
            raise Refusal(503, "Try again.")
        if len(attempts) <= 8:
            cloud.nodes["job"] = node

    cloud.fake_training("true")
    cloud.submit()
    attempts, node, cloud.on_line = [], cloud.nodes["job"], obstruct
    cloud.boot()
    assert (len(attempts), cloud.nodes, cloud.status()["state"]) == (9, {}, "succeeded")
    assert "costs money until it does, or until you run: seqsmith tpu delete" in logs(cloud)


def test_a_pods_devices_are_tried_by_the_process_that_trains_and_verbose_reaches_it(cloud):
    cloud.fake_training('echo "$TF_CPP_MIN_LOG_LEVEL $*"', check='echo "$*"')
    be_host(cloud, "w-0")
    cloud.submit("--verbose", accelerator="v4-32")
    cloud.boot()
    log = logs(cloud)
    assert "first_minute pod\n" in log
    assert (
        "0 -m seqsmith.pipeline.cli.on_pod 16 job train --config=code/settings.yaml --verb" in log
    )
