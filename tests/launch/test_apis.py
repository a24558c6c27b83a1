"""What each of Google's two APIs offers, refuses and reports, and what the commands make of it."""

import json

import pytest

from seqsmith.launch.apis.select import APIS
from seqsmith.launch.job import Tpu
from tests.launch.cloud import compute_api, tpu_api
from tests.launch.cloud.harness import (
    MODEL_DIR,
    ON_COMPUTE,
    PLACE,
    cloud_fixture,  # noqa: F401
    defined_by_google,
    needs_gcloud,
    refused,
    use_gcloud_fixture,  # noqa: F401
)
from tests.launch.cloud.replies import Refusal, api_off

pytestmark = pytest.mark.newest_tensorflow

TPU = Tpu("job", "lab", "us-central1-b")
OURS = {"labels": {"seqsmith-job": "abc"}}
NODE = OURS | {"acceleratorType": "v3-8", "metadata": {"seqsmith-model-dir": MODEL_DIR}}
QUEUE = {"tpu": {"nodeSpec": [{"nodeId": "job", "node": NODE}]}}
INSTANCE = OURS | {
    "name": "job",
    "machineType": "zones/us-central1-b/machineTypes/ct5p-hightpu-4t",
    "metadata": {"items": [{"key": "seqsmith-model-dir", "value": MODEL_DIR}]},
}
NODE_STATES = {
    "starting": "STATE_UNSPECIFIED CREATING STARTING RESTARTING REIMAGING REPAIRING UNHIDING",
    "running": "READY",
    "stopping": "STOPPING HIDING",
    "stopped": "STOPPED",
    "preempted": "PREEMPTED TERMINATED",
    "lost": "UNKNOWN HIDDEN",
    "gone": "DELETING",
}
QUEUE_STATES = {
    "queued": "CREATING ACCEPTED WAITING_FOR_RESOURCES",
    "starting": "STATE_UNSPECIFIED PROVISIONING ACTIVE",
    "preempted": "SUSPENDING SUSPENDED",
    "refused": "FAILED",
    "gone": "DELETING",
}
INSTANCE_STATES = {
    "starting": "PROVISIONING STAGING REPAIRING",
    "running": "RUNNING",
    "stopping": "STOPPING SUSPENDING DEPROVISIONING",
    "stopped": "STOPPED SUSPENDED TERMINATED",
}


def by_word(states):
    return {word: state for state, words in states.items() for word in words.split()}


def listed(cloud):
    code, out, err = cloud.seqsmith("list", "--project", "lab")
    assert code == 0, err
    return [json.loads(line) for line in out.splitlines()]


@needs_gcloud
def test_these_are_all_the_states_that_google_defines(cloud):
    assert {*defined_by_google("tpu", "v2", "Node", "State")} == {*by_word(NODE_STATES)}
    queued = defined_by_google("tpu", "v2", "QueuedResourceState", "State")
    assert {*queued} == {*by_word(QUEUE_STATES)}
    # Later versions of gcloud may know more states of an instance.
    assert {*defined_by_google("compute", "v1", "Instance", "Status")} >= {
        *by_word(INSTANCE_STATES)
    }


def test_each_state_of_a_node(cloud, use_gcloud):
    node = cloud.create("nodes", "job", NODE)
    use_gcloud()
    for word, state in by_word(NODE_STATES).items():
        node["state"] = word
        found = APIS["tpu"].find(TPU)
        assert (found.state, found.service_state) == (state, word)


def test_each_state_of_a_queued_resource(cloud, use_gcloud):
    queue = cloud.create("queuedResources", "job", QUEUE)
    use_gcloud()
    for word, state in by_word(QUEUE_STATES).items():
        queue["state"] = {"state": word, "stateInitiator": "SERVICE"}
        found = APIS["tpu"].find(TPU)
        assert (found.state, found.service_state, found.fingerprint) == (state, word, "abc")
    cloud.provision("job")
    cloud.nodes["job"] |= {"state": "UNKNOWN", "healthDescription": "The repair failed."}
    found = APIS["tpu"].find(TPU)
    assert (found.state, found.reason, found.queued) == ("lost", "The repair failed.", True)


def test_each_state_of_an_instance(cloud, use_gcloud):
    cloud.insert(INSTANCE)
    use_gcloud()
    for word, state in by_word(INSTANCE_STATES).items():
        cloud.instances["job"]["status"] = word
        found = APIS["compute"].find(TPU)
        assert (found.state, found.service_state, found.model_dir) == (state, word, MODEL_DIR)
    cloud.operate("compute.instances.terminateOnHostMaintenance", "job")
    assert APIS["compute"].find(TPU).state == "preempted"


def test_the_operations_tell_why_an_instance_is_gone(cloud, use_gcloud):
    use_gcloud()
    endings = {
        compute_api.PREEMPTED: "preempted",
        compute_api.EXPIRED: "out_of_time",
        "delete": "gone",
    }
    for operation, state in endings.items():
        cloud.insert(INSTANCE)
        cloud.operate("compute.instances.hostError", "job")
        cloud.end_instance("job", operation)
        # Neither a request that found no room nor another instance's end changes the answer.
        cloud.refusals = [compute_api.NO_CAPACITY]
        cloud.insert(INSTANCE)
        cloud.operate(compute_api.PREEMPTED, "other-job")
        assert APIS["compute"].why_gone(TPU) == state


def test_list_shows_what_we_made_in_every_zone_and_on_every_page(cloud, use_gcloud):
    for number, zone in enumerate(["us-central1-b", "europe-west4-a", "us-east5-b"], start=1):
        cloud.create("nodes", f"their-node-{number}", {}, zone)
        cloud.create("nodes", f"node-{number}", NODE, zone, age_hours=number)
        cloud.create("queuedResources", f"queue-{number}", QUEUE, zone, age_hours=number * 10)
        cloud.insert({"name": f"their-vm-{number}"}, zone)
        cloud.insert(INSTANCE | {"name": f"vm-{number}"}, zone, age_hours=number * 100)
    cloud.create("queuedResources", "their-queue", {})
    use_gcloud()
    rows = {row.pop("name"): row for row in listed(cloud)}

    scales = {"node": 1, "queue": 10, "vm": 100}
    ages = {f"{kind}-{n}": n * scale for kind, scale in scales.items() for n in (1, 2, 3)}
    assert {name: row.pop("age_hours") for name, row in rows.items()} == pytest.approx(
        ages, abs=0.1
    )
    assert [list(rows[f"{kind}-2"].values()) for kind in scales] == [
        ["lab", "europe-west4-a", "tpu", "tpu", "v3-8", "READY", MODEL_DIR],
        [
            "lab",
            "europe-west4-a",
            "tpu",
            "queued_resource",
            "v3-8",
            "WAITING_FOR_RESOURCES",
            MODEL_DIR,
        ],
        ["lab", "europe-west4-a", "compute", "tpu", "v5p-8", "RUNNING", MODEL_DIR],
    ]


def test_one_api_is_enough(cloud, use_gcloud, caplog):
    cloud.create("nodes", "node", NODE)
    cloud.insert(INSTANCE)
    use_gcloud()
    cloud.closed = {"tpu": api_off("Cloud TPU")}
    assert [row["name"] for row in listed(cloud)] == ["job"]
    assert cloud.status()["tpu_state"] == "RUNNING"
    assert "may not see" not in caplog.text

    cloud.closed = {"compute": compute_api.NOT_ALLOWED}
    assert [row["name"] for row in listed(cloud)] == ["node"]
    assert "may not see the TPUs of Compute Engine" in caplog.text

    cloud.closed["tpu"] = api_off("Cloud TPU")
    refused(cloud.seqsmith("delete", *PLACE), "services enable tpu.googleapis.com")


def test_an_api_that_does_not_answer_is_not_taken_for_an_empty_one(cloud):
    cloud.closed = {"compute": Refusal(503, "Try again.")}
    refused(cloud.seqsmith("list"), "Try again.")
    refused(cloud.seqsmith("delete", *PLACE), "Try again.")


@pytest.mark.parametrize(
    ("flags", "offer", "name", "message"),
    [
        ([], "accelerator_types", "v3-8", "not offer v3-8. The nearest that it lists: v"),
        ([], "runtime_versions", "tpu-vm-tf-2.15.1-se", "lists: tpu-vm-tf-2.15.0-pod-se,"),
        (ON_COMPUTE, "machine_types", "ct6e-standard-4t", "us-central1-b does not offer v6e-4"),
        (ON_COMPUTE, "image_families", compute_api.FAMILY, "Name a family with --image"),
    ],
)
def test_what_the_zone_lacks_is_refused_before_anything_is_made(
    cloud, use_gcloud, flags, offer, name, message
):
    cloud.accelerator_types = ["v2-8", "v4-8", "v3-8"]
    getattr(cloud, offer).remove(name)
    use_gcloud()
    refused(cloud.submit(*flags), message)
    assert (cloud.created, cloud.job_file("").exists()) == ([], False)


@pytest.mark.parametrize(
    ("flags", "said", "advice"),
    [
        ([], tpu_api.NO_QUOTA, "no quota"),
        ([], tpu_api.NO_CAPACITY, "no such TPU free"),
        (ON_COMPUTE, compute_api.NO_QUOTA, "no quota"),
        (ON_COMPUTE, compute_api.NO_CAPACITY, "no such TPU free"),
    ],
)
def test_no_quota_and_no_capacity_are_told_apart(cloud, use_gcloud, flags, said, advice):
    cloud.refusals = [said]
    cloud.on_line = lambda line: "rsync" in line and use_gcloud()
    refused(cloud.submit(*flags), advice, said[:30])


def test_an_instance_of_somebody_else_is_left_alone(cloud, use_gcloud):
    cloud.insert(INSTANCE | {"labels": {}})
    refused(cloud.seqsmith("delete", *PLACE), "did not create")
    cloud.instances["job"]["machineType"] = "zones/us-central1-b/machineTypes/e2-small"
    cloud.on_line = lambda line: "rsync" in line and use_gcloud()
    refused(cloud.submit(*ON_COMPUTE), "That name is taken")
    assert json.loads(cloud.seqsmith("delete", *PLACE)[1])["deleted"] is False
    assert "job" in cloud.instances


def test_a_name_is_busy_whichever_api_has_it(cloud):
    cloud.submit(*ON_COMPUTE)
    refused(cloud.submit(), "is busy")
    refused(cloud.submit("--name", "other"), "job is already training in")
    assert json.loads(cloud.seqsmith("delete", *PLACE)[1])["deleted"]
    assert (cloud.instances, cloud.status()["state"]) == ({}, "gone")


def test_an_instance_needs_a_role_of_compute_engine_to_delete_itself(cloud):
    (binding,) = cloud.policies["lab"]
    cloud.policies["lab"] = [binding | {"role": f"roles/{x}.admin"} for x in ("tpu", "storage")]
    refused(cloud.submit(*ON_COMPUTE), "--role=roles/compute.instanceAdmin.v1")
