"""Nothing waits or costs money without end, and the user is told how a job ended."""

import json
import subprocess

import pytest

from seqsmith.launch import gcloud
from seqsmith.launch.apis.select import APIS
from seqsmith.launch.errors import GcloudError
from seqsmith.launch.job import Tpu
from tests.launch.cloud import compute_api
from tests.launch.cloud.harness import (
    MODEL_DIR,
    ON_COMPUTE,
    PLACE,
    cloud_fixture,  # noqa: F401
    refused,
)
from tests.launch.cloud.replies import Refusal

pytestmark = pytest.mark.newest_tensorflow
HOUR = 3600


def flag_values(cloud, flag):
    words = (word for line in cloud.lines for word in line)
    return [word.partition("=")[2] for word in words if word.startswith(f"--{flag}=")]


def test_a_job_without_a_limit_or_without_evidence_gets_a_warning(cloud, caplog):
    cloud.submit("--dry_run", "--max_hours", 2)
    assert "Give --max_hours" not in caplog.text
    cloud.submit("--dry_run", accelerator="v6e-16")
    assert "Give --max_hours" in caplog.text
    assert "no public report that TensorFlow" in caplog.text


def test_a_smoke_test_has_an_hour_and_a_folder_of_its_own(cloud, caplog):
    code, out, err = cloud.submit("--smoke", "--train_steps", 5000, *ON_COMPUTE)
    assert (code, json.loads(out)["model_dir"]) == (0, f"{MODEL_DIR}/tpu-job/smoke"), err
    assert flag_values(cloud, "max-run-duration") == ["4500s"]
    assert [path.name for path in cloud.job_file("").iterdir()] == ["smoke"]
    (settings,) = cloud.job_file("smoke").rglob("settings.yaml")
    assert "5000" not in settings.read_text()
    assert "Give --max_hours" not in caplog.text


def test_the_stage_and_the_cause_of_a_failure_are_shown(cloud):
    cloud.on_create = lambda name: cloud.end_job(139, stage="check", cause="Segmentation fault")
    code, _, err = cloud.submit("--watch")
    assert code == 1
    assert "exit status 139 at the stage check:\nSegmentation fault" in err
    expected = {"state": "failed", "stage": "check", "cause": "Segmentation fault"}
    assert expected.items() <= cloud.status().items()


@pytest.mark.parametrize("model_dir", [MODEL_DIR, "gs://bucket"])
def test_the_record_of_an_earlier_version_is_read(cloud, model_dir):
    tpu = {"name": "job", "project": "lab", "zone": "us-central1-b"}
    record = {"tpu": tpu, "fingerprint": "abc", "keep": False, "exit_status": 0}
    cloud.write(f"{model_dir}/tpu-job/job.json", json.dumps(record).encode())
    cloud.write(f"{model_dir}/tpu-job/log.txt", b"its log\n")
    assert cloud.seqsmith("logs", *PLACE, "--model_dir", model_dir)[1] == "its log\n"
    _, out, _ = cloud.seqsmith("status", *PLACE, "--model_dir", model_dir)
    assert json.loads(out)["state"] == "succeeded"


def test_hours_count_across_preemptions_and_start_anew_after_the_end(cloud):
    def preempt(name):
        cloud.report(
            stage="train", seconds_used=[HOUR, HOUR + 1800, 2 * HOUR][len(cloud.created) - 1]
        )
        cloud.end_instance(name, compute_api.PREEMPTED)

    flags = [*ON_COMPUTE, "--spot", "--max_hours", 2]
    cloud.on_create = preempt
    first = json.loads(cloud.submit(*flags)[1])
    assert (first["state"], first["hours_used"]) == ("preempted", 1)

    uploaded = []
    cloud.on_line = lambda line: (
        "create" in line
        and uploaded.append(json.loads(cloud.job_file("job.json").read_text())["seconds_used"])
    )
    code, out, err = cloud.submit(*flags, "--watch")
    assert (code, json.loads(out)["state"], json.loads(out)["restarts"]) == (1, "out_of_time", 1)
    assert "has used its --max_hours" in err

    cloud.on_create = lambda name: None
    assert json.loads(cloud.submit(*flags)[1])["state"] == "running"
    assert uploaded == [HOUR, HOUR + 1800, 0]
    assert flag_values(cloud, "max-run-duration") == ["8100s", "4500s", "2700s", "8100s"]


def test_a_watcher_deletes_a_tpu_that_runs_past_its_hours(cloud):
    cloud.least_sleep = 600
    cloud.on_sleep = lambda: cloud.report(stage="train", seconds_used=cloud.seconds)
    code, out, _ = cloud.submit("--watch", "--max_hours", 0.5)
    assert (code, json.loads(out)["state"], cloud.nodes) == (1, "out_of_time", {})
    # The job had time to save, and its reports kept it from being taken for a silent one.
    assert (cloud.seconds, len(cloud.created)) == (3000, 1)


@pytest.mark.parametrize(("word", "seconds"), [("UNKNOWN", 0), ("REPAIRING", HOUR)])
def test_a_tpu_that_is_lost_or_stuck_is_replaced(cloud, caplog, word, seconds):
    def play(name):
        if len(cloud.created) == 1:
            cloud.nodes[name]["state"] = word
        else:
            assert seconds <= cloud.seconds <= 1.5 * seconds
            cloud.end_job(0)

    cloud.on_create, cloud.least_sleep = play, 1800
    code, out, _ = cloud.submit("--watch")
    assert (code, json.loads(out)["restarts"], cloud.nodes) == (0, 1, {})
    assert f"({word})" in caplog.text


def test_an_instance_that_keeps_changing_its_state_is_given_up(cloud):
    def change(name="job"):
        instance = cloud.instances[name]
        instance["status"] = "STOPPING" if instance["status"] == "STAGING" else "STAGING"

    cloud.on_create, cloud.on_sleep, cloud.least_sleep = change, change, 1800
    code, _, err = cloud.submit(*ON_COMPUTE, "--watch", "--max_restarts", 0)
    assert (code, cloud.instances) == (1, {})
    assert "was stopping (STOPPING) for 90 minutes" in err


def test_a_request_leaves_the_queue_when_its_time_is_up(cloud):
    cloud.least_sleep = 2 * HOUR
    code, _, err = cloud.submit("--queued", "--max_queue_hours", 2, "--watch")
    assert (code, cloud.queues, cloud.seconds) == (1, {}, 4 * HOUR)
    assert "queued (WAITING_FOR_RESOURCES) for more than --max_queue_hours" in err
    cloud.submit("--queued")
    assert flag_values(cloud, "valid-until-duration") == ["7200s", f"{168 * HOUR}s"]


@pytest.mark.parametrize("keep", [False, True])
def test_a_script_that_never_starts_ends_the_watch(cloud, keep):
    cloud.least_sleep = 1800
    code, _, err = cloud.submit("--watch", *["--keep"] * keep)
    assert (code, len(cloud.created), bool(cloud.nodes)) == (1, 1, keep)
    assert "reported nothing for 30 minutes" in err


def test_a_tpu_that_falls_silent_is_replaced(cloud):
    def play(name):
        cloud.report(stage="train", exit_status=0 if len(cloud.created) == 2 else None)

    cloud.on_create, cloud.least_sleep = play, 1800
    code, out, _ = cloud.submit("--watch")
    assert (code, json.loads(out)["restarts"]) == (0, 1)


def test_silent_time_counts_and_a_job_that_it_makes_overdue_is_not_restarted(cloud):
    def report_once(name):
        counts.append(json.loads(cloud.job_file("job.json").read_text())["seconds_used"])
        cloud.report(stage="train", seconds_used=counts[-1] + 100)

    counts, cloud.on_create, cloud.least_sleep = [], report_once, 1800
    code, out, _ = cloud.submit("--watch", "--max_hours", 1)
    assert (code, json.loads(out)["state"], counts) == (1, "out_of_time", [0, 1900])
    expected = {"state": "out_of_time", "stage": "train", "hours_used": 1.06, "tpu_state": None}
    assert expected.items() <= cloud.status().items()


def test_a_replacement_that_never_reports_is_not_replaced(cloud):
    cloud.on_create = lambda name: len(cloud.created) == 1 and cloud.report(stage="train")
    cloud.least_sleep = 1800
    code, _, err = cloud.submit("--watch")
    assert (code, len(cloud.created), cloud.nodes) == (1, 2, {})
    assert "after it started, and is deleted" in err


@pytest.mark.parametrize(("error", "calls", "code"), [(503, 2, 0), (503, 9, 2), (403, 1, 2)])
def test_a_watchers_deletion_outlasts_errors_but_not_a_denial(
    cloud, monkeypatch, error, calls, code
):
    def fail(line):
        if (failures or "delete" in line) and len(failures) < calls:
            failures.append(line)
            raise Refusal(error, "No.")

    monkeypatch.setattr("seqsmith.launch.lifecycle.MAX_ATTEMPTS", 3)
    failures, cloud.on_line, cloud.on_create = [], fail, lambda name: cloud.end_job(0)
    result, _, err = cloud.submit("--watch")
    assert (result, bool(cloud.nodes), "may cost money until this" in err) == (
        code,
        *[code > 0] * 2,
    )


def test_a_denial_by_the_jobs_own_api_is_not_taken_for_a_deleted_tpu(cloud, monkeypatch, tmp_path):
    cloud.submit()
    cloud.closed = {"tpu": Refusal(403, "Not yours.")}
    for command in ("status", "delete"):
        refused(cloud.seqsmith(command, *PLACE), "Not yours.")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
        refused(cloud.seqsmith("delete", *PLACE), "Not yours.")
    cloud.closed, cloud.nodes = {"compute": compute_api.NOT_ALLOWED}, {}
    assert cloud.status()["state"] == "gone"
    assert json.loads(cloud.seqsmith("delete", *PLACE)[1])["deleted"] is False


def test_a_deletion_that_is_always_refused_says_what_still_costs_money(cloud, monkeypatch):
    monkeypatch.setattr("seqsmith.launch.lifecycle.MAX_ATTEMPTS", 3)
    cloud.create("nodes", "job", {"labels": {"seqsmith-job": "abc"}})["state"] = "CREATING"
    refused(cloud.seqsmith("delete", *PLACE), "still there (CREATING), and may cost money")
    assert sum("delete" in line for line in cloud.lines) == 3


@pytest.mark.parametrize("api", APIS)
def test_a_gcloud_that_hangs_is_ended(cloud, monkeypatch, api):
    def hang(line, timeout, **_):
        assert timeout <= HOUR
        raise subprocess.TimeoutExpired(line, timeout)

    monkeypatch.setattr(subprocess, "run", hang)
    with pytest.raises(GcloudError, match="seqsmith tpu list"):
        gcloud.run(APIS[api].delete(Tpu("job", "lab", "us-central1-b"), queued=False))
