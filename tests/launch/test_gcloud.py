"""The real gcloud, against a stand-in for Google's APIs on loopback."""

import json
import shlex

import pytest

from seqsmith.launch import gcloud
from seqsmith.launch.errors import GcloudError
from seqsmith.launch.gcloud_arguments import NODE, QUEUE, delete, describe_tpu, grant_role
from seqsmith.launch.job import Tpu
from tests.launch.cloud.harness import (
    AWKWARD,
    MODEL_DIR,
    PLACE,
    cloud_fixture,  # noqa: F401
    needs_gcloud,
    parsed_by_gcloud,
)
from tests.launch.cloud.service import ACCOUNT
from tests.launch.cloud.tpu_api import NO_QUOTA

pytestmark = [needs_gcloud, pytest.mark.every_tensorflow]
TPU = Tpu("job", "lab", "us-central1-b")


def test_a_watched_job_outlasts_a_preemption_and_a_quota_error(cloud, tmp_path, caplog):
    def play(name):
        if len(cloud.created) == 1:
            cloud.nodes[name]["state"] = "PREEMPTED"
        else:
            cloud.end_job(0)

    cloud.use_real_gcloud()
    cloud.on_create, cloud.refusals = play, [None, NO_QUOTA]
    data = tmp_path / f"{AWKWARD} [1].jsonl"
    data.write_text('{"inputs": "a", "targets": "b"}\n')
    code, out, err = cloud.submit("--train_data", data, "--spot", "--watch")

    assert code == 0, err
    result = json.loads(out)
    assert (result["state"], result["restarts"], result["tpu_state"]) == ("succeeded", 2, None)
    assert "no quota left" in caplog.text
    assert "| the last line" in caplog.text
    assert not cloud.nodes
    first, second = cloud.created
    assert first | {"state": "READY"} == second
    assert (first["acceleratorType"], first["runtimeVersion"]) == ("v3-8", "tpu-vm-tf-2.15.1-se")
    assert first["schedulingConfig"]["spot"]
    assert first["metadata"]["seqsmith-model-dir"] == MODEL_DIR
    script = cloud.job_file(f"code/{first['labels']['seqsmith-job']}/startup.sh")
    assert first["metadata"]["startup-script"] == script.read_text()
    (staged,) = cloud.job_file("inputs").glob("*/*")
    assert staged.read_bytes() == data.read_bytes()


def test_a_queued_pod_is_created_found_and_deleted_with_its_queue(cloud):
    _, out, _ = cloud.submit("--queued", "--spot", "--dry_run", accelerator="v5litepod-16")
    cloud.use_real_gcloud()
    (create,) = (shlex.split(line) for line in out.splitlines() if " create job " in line)
    gcloud.run(create)
    (spec,) = cloud.queues["job"]["tpu"]["nodeSpec"]
    assert "spot" in cloud.queues["job"]
    assert spec["node"]["runtimeVersion"] == "tpu-vm-tf-2.18.0-pod-pjrt"
    assert spec["node"]["metadata"]["seqsmith-model-dir"] == MODEL_DIR

    cloud.provision("job")
    code, out, err = cloud.seqsmith("delete", *PLACE)
    assert (code, json.loads(out)["deleted"]) == (0, True), err
    assert not cloud.nodes
    assert not cloud.queues


def test_the_script_fetches_reports_and_deletes_through_it(cloud):
    cloud.fake_training("ls code; exit 4")
    cloud.submit()
    cloud.use_real_gcloud()
    cloud.boot()
    assert "-py3-none-any.whl" in cloud.job_file("log.txt").read_text()
    assert json.loads(cloud.job_file("job.json").read_text())["exit_status"] == 4
    assert not cloud.nodes


def test_no_login_is_named(cloud, monkeypatch):
    cloud.use_real_gcloud()
    monkeypatch.delenv("CLOUDSDK_AUTH_DISABLE_CREDENTIALS")
    with pytest.raises(GcloudError, match=r"^gcloud is not logged in"):
        gcloud.run(describe_tpu(NODE, TPU))


def test_gcloud_parses_every_line_that_is_run_or_printed(cloud):
    cloud.fake_training("exit 1")
    for flags in (["--spot"], ["--queued", "--spot", "--service_account", ACCOUNT]):
        assert cloud.submit(*flags)[0] == 0
        if cloud.queues:
            cloud.provision("job")
        cloud.boot()
    cloud.seqsmith("logs", "--name", "job", "--zone", TPU.zone)
    lines = [*map(list, dict.fromkeys(map(tuple, cloud.lines)))]
    lines += [delete(kind, TPU) for kind in (NODE, QUEUE)]
    lines += [grant_role(name, ACCOUNT, "roles/editor") for name in ("lab", "gs://bucket")]
    verbs = {"create", "describe", "delete", "rsync", "cp", "cat", "list", "get-iam-policy"}
    assert verbs <= {word for line in lines for word in line}

    *results, control = parsed_by_gcloud([*lines, [*lines[0], "--no-such-flag"]])
    assert control is None
    assert [line for line, result in zip(lines, results, strict=True) if result is None] == []
    found = [result["--metadata"] for result in results if "--metadata" in result]
    assert found == [{"seqsmith-model-dir": MODEL_DIR}] * 2
