"""The real gcloud, against a stand-in for Google's APIs on loopback."""

import json
import shlex

import pytest

from seqsmith.launch import gcloud
from seqsmith.launch.apis.select import APIS
from seqsmith.launch.errors import ApiOff, GcloudError
from seqsmith.launch.gcloud_arguments import grant_role
from seqsmith.launch.job import Tpu
from tests.launch.cloud import compute_api
from tests.launch.cloud.harness import (
    AWKWARD,
    MODEL_DIR,
    ON_COMPUTE,
    PLACE,
    cloud_fixture,  # noqa: F401
    needs_gcloud,
    parsed_by_gcloud,
)
from tests.launch.cloud.replies import Refusal, api_off
from tests.launch.cloud.service import ACCOUNT
from tests.launch.cloud.tpu_api import NO_QUOTA

pytestmark = [needs_gcloud, pytest.mark.newest_tensorflow]
TPU = Tpu("job", "lab", "us-central1-b")
NETWORK = ["--network", "vpc", "--subnetwork", "inner", "--internal_ips"]


def create_as_printed(cloud, *flags, accelerator="v3-8"):
    """Runs the command that a dry run prints for creating the TPU."""
    code, out, err = cloud.submit(*flags, "--dry_run", accelerator=accelerator)
    assert code == 0, err
    (create,) = (shlex.split(line) for line in out.splitlines() if " create job " in line)
    gcloud.run(create)


@pytest.mark.exhaustive
def test_a_watched_job_outlasts_a_preemption_and_a_quota_error(cloud, tmp_path, caplog):
    def play(name):
        if len(cloud.created) == 1:
            cloud.nodes[name]["state"] = "PREEMPTED"
        else:
            cloud.end_job(0)

    cloud.use_real_gcloud()
    cloud.accelerator_types = ["v2-8", "v4-8", "v3-8"]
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
    assert first | {"state": "READY", "createTime": second["createTime"]} == second
    assert (first["acceleratorType"], first["runtimeVersion"]) == ("v3-8", "tpu-vm-tf-2.15.1-se")
    assert first["schedulingConfig"]["spot"]
    assert first["metadata"]["seqsmith-model-dir"] == MODEL_DIR
    script = cloud.job_file(f"code/{first['labels']['seqsmith-job']}/startup.sh")
    assert first["metadata"]["startup-script"] == script.read_text()
    (staged,) = cloud.job_file("inputs").glob("*/*")
    assert staged.read_bytes() == data.read_bytes()


def test_a_queued_pod_is_created_found_and_deleted_with_its_queue(cloud):
    cloud.use_real_gcloud()
    flags = ["--queued", "--spot", "--max_queue_hours", 0.5, *NETWORK]
    create_as_printed(cloud, *flags, accelerator="v4-32")
    queue = cloud.queues["job"]
    (spec,) = queue["tpu"]["nodeSpec"]
    assert "spot" in queue
    assert queue["queueingPolicy"] == {"validUntilDuration": "1800s"}
    assert spec["node"]["runtimeVersion"] == "tpu-vm-tf-2.15.0-pod-se"
    network = {"network": "vpc", "subnetwork": "inner", "enableExternalIps": False}
    assert spec["node"]["networkConfig"] == network
    assert spec["node"]["metadata"]["seqsmith-model-dir"] == MODEL_DIR

    cloud.provision("job")
    code, out, err = cloud.seqsmith("delete", *PLACE)
    assert (code, json.loads(out)["deleted"]) == (0, True), err
    assert not cloud.nodes
    assert not cloud.queues


@pytest.mark.exhaustive
def test_the_cloud_tpu_api_gets_the_reservation_and_the_network(cloud):
    cloud.use_real_gcloud()
    create_as_printed(cloud, "--reserved", *NETWORK)
    node = cloud.nodes["job"]
    assert node["schedulingConfig"]["reserved"]
    network = {"network": "vpc", "subnetwork": "inner", "enableExternalIps": False}
    assert node["networkConfig"] == network
    create_as_printed(cloud, "--reserved", "--queued")
    assert cloud.queues["job"]["reservationName"].endswith("/us-central1-b/reservations/-")


def test_an_instance_gets_googles_time_limit_the_reservation_and_the_network(cloud):
    cloud.use_real_gcloud()
    flags = ["--max_hours", 2, "--reservation", "ours", "--service_account", ACCOUNT, *NETWORK]
    create_as_printed(cloud, *ON_COMPUTE, *flags)
    instance = cloud.instances["job"]
    assert instance["machineType"].endswith("/machineTypes/ct6e-standard-4t")
    assert (
        instance["scheduling"].items()
        >= {
            "maxRunDuration": {"seconds": "8100"},
            "instanceTerminationAction": "DELETE",
            "onHostMaintenance": "TERMINATE",
            "provisioningModel": "RESERVATION_BOUND",
        }.items()
    )
    assert instance["reservationAffinity"]["values"] == ["ours"]
    scope = "https://www.googleapis.com/auth/cloud-platform"
    assert instance["serviceAccounts"] == [{"email": ACCOUNT, "scopes": [scope]}]
    (disk,), (interface,) = instance["disks"], instance["networkInterfaces"]
    assert (disk["autoDelete"], disk["initializeParams"]["diskSizeGb"]) == (True, "200")
    assert compute_api.FAMILY in disk["initializeParams"]["sourceImage"]
    assert interface["network"].endswith("/global/networks/vpc")
    assert interface["subnetwork"].endswith("/regions/us-central1/subnetworks/inner")
    assert not interface.get("accessConfigs")
    assert cloud.metadata()["seqsmith-model-dir"] == MODEL_DIR


@pytest.mark.exhaustive
def test_a_watched_instance_outlasts_a_preemption_and_a_full_zone(cloud, caplog):
    def play(name):
        if len(cloud.created) == 1:
            cloud.end_instance(name, compute_api.PREEMPTED)
        else:
            cloud.end_job(0)

    cloud.use_real_gcloud("compute")
    cloud.on_create, cloud.refusals = play, [None, compute_api.NO_CAPACITY]
    code, out, err = cloud.submit(*ON_COMPUTE, "--spot", "--watch")

    assert code == 0, err
    assert (json.loads(out)["state"], json.loads(out)["restarts"]) == ("succeeded", 2)
    assert "no such TPU free" in caplog.text
    assert not cloud.instances
    scheduling = cloud.created[1]["scheduling"]
    assert scheduling["provisioningModel"] == "SPOT"
    assert scheduling["instanceTerminationAction"] == "DELETE"


@pytest.mark.exhaustive
@pytest.mark.parametrize("flags", [[], ON_COMPUTE], ids=["tpu", "compute"])
def test_the_script_fetches_reports_and_deletes_through_it(cloud, flags):
    cloud.fake_training("ls code; exit 4")
    cloud.submit(*flags)
    cloud.use_real_gcloud("compute" if flags else None)
    cloud.boot()
    assert "-py3-none-any.whl" in cloud.job_file("log.txt").read_text()
    assert json.loads(cloud.job_file("job.json").read_text())["exit_status"] == 4
    assert (cloud.nodes, cloud.instances) == ({}, {})


@pytest.mark.exhaustive
def test_list_warns_of_a_zone_that_did_not_answer(cloud, caplog):
    cloud.use_real_gcloud()
    cloud.unreachable = ["europe-west4-a"]
    cloud.insert({"name": "job", "labels": {"seqsmith-job": "abc"}})
    assert [found.tpu for found in APIS["compute"].find_all("lab")] == [TPU]
    assert "may be incomplete" in caplog.text
    assert "europe-west4-a" in caplog.text


@pytest.mark.exhaustive
def test_a_list_that_failed_is_not_taken_for_an_empty_one(cloud):
    cloud.use_real_gcloud()
    cloud.closed = {"compute": api_off("Compute Engine")}
    with pytest.raises(ApiOff):
        APIS["compute"].find_all("lab")
    with pytest.raises(ApiOff):
        APIS["compute"].find(TPU)
    cloud.closed = {"compute": Refusal(503, "Internal error. Please try again.", "backendError")}
    with pytest.raises(GcloudError, match="Internal error"):
        APIS["compute"].why_gone(TPU)


def test_no_login_is_named(cloud, monkeypatch):
    cloud.use_real_gcloud()
    monkeypatch.delenv("CLOUDSDK_AUTH_DISABLE_CREDENTIALS")
    with pytest.raises(GcloudError, match=r"^gcloud is not logged in"):
        gcloud.run(APIS["tpu"].print_state(TPU))


def test_gcloud_parses_every_line_that_is_run_or_printed(cloud):
    cloud.fake_training("exit 1")
    for flags in (NETWORK, ["--queued", "--service_account", ACCOUNT], ON_COMPUTE):
        assert cloud.submit("--spot", *flags)[0] == 0
        if cloud.queues:
            cloud.provision("job")
        cloud.boot()
    cloud.seqsmith("logs", "--name", "job", "--zone", TPU.zone)
    cloud.seqsmith("list")
    APIS["compute"].why_gone(TPU)
    lines = [*map(list, dict.fromkeys(map(tuple, cloud.lines)))]
    lines += [APIS["tpu"].delete(TPU, queued=queued) for queued in (False, True)]
    lines += [grant_role(name, ACCOUNT, "roles/editor") for name in ("lab", "gs://bucket")]
    verbs = {"create", "describe", "delete", "rsync", "cp", "cat", "list", "get-iam-policy"}
    assert verbs <= {word for line in lines for word in line}

    *results, control = parsed_by_gcloud([*lines, [*lines[0], "--no-such-flag"]])
    assert control is None
    assert [line for line, result in zip(lines, results, strict=True) if result is None] == []
    found = [result["--metadata"] for result in results if "--metadata" in result]
    assert found == [{"seqsmith-model-dir": MODEL_DIR}] * 3
