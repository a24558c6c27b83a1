"""Submitting, watching and deleting, against a quick stand-in for gcloud."""

import json
import shlex
import subprocess
import sys

import pytest

from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.launch.access import bucket_access
from tests.launch.cloud.harness import MODEL_DIR, PLACE, cloud_fixture, refused  # noqa: F401
from tests.launch.cloud.replies import Refusal
from tests.launch.cloud.service import ACCOUNT
from tests.launch.cloud.tpu_api import NO_QUOTA

pytestmark = pytest.mark.newest_tensorflow


def test_submitting_twice_makes_one_tpu(cloud, caplog):
    first, second = cloud.submit(), cloud.submit()
    assert "v3-8 with tpu-vm-tf-2.15.1-se and the estimator runtime: untested" in caplog.text
    assert first[:2] == second[:2]
    assert json.loads(first[1])["state"] == "running"
    refused(cloud.submit("--train_steps", 9), "is busy")
    refused(cloud.submit("--name", "other"), "job is already training in", "tpu delete --name job")
    cloud.end_job(0)
    cloud.nodes.clear()
    assert json.loads(cloud.submit()[1])["state"] == "succeeded"
    assert len(cloud.created) == 1


def test_two_submits_at_once_make_one_tpu(cloud):
    def get_there_first(line):
        if "create" in line:
            cloud.nodes["job"] = made

    cloud.submit()
    made = cloud.nodes.pop("job")
    cloud.on_line = get_there_first
    assert (cloud.submit()[0], len(cloud.created)) == (0, 1)


@pytest.mark.parametrize("earlier", ["preempted", "failed"])
def test_a_job_that_did_not_finish_can_be_submitted_again(cloud, earlier):
    cloud.submit()
    if earlier == "failed":
        cloud.end_job(1)
    else:
        cloud.nodes["job"]["state"] = "PREEMPTED"
    assert cloud.status()["state"] == earlier
    assert json.loads(cloud.submit()[1])["state"] == "running"
    assert len(cloud.created) == 2


@pytest.mark.parametrize("kind", ["nodes", "queuedResources"])
def test_a_tpu_that_we_did_not_create_is_left_alone(cloud, kind):
    cloud.create(kind, "job", {"labels": {"team": "vision"}})
    refused(cloud.submit(), "did not create")
    refused(cloud.seqsmith("delete", *PLACE), "did not create")
    assert cloud.nodes or cloud.queues


def test_a_tpu_that_is_being_deleted_is_waited_for_and_then_replaced(cloud):
    attempts = []

    def finish_slowly(line):
        if "delete" in line and len(attempts) < 2:
            attempts.append(line)
            raise Refusal(409, "another operation is in progress")

    cloud.submit()
    cloud.end_job(1)
    cloud.nodes["job"]["state"], cloud.on_line = "DELETING", finish_slowly
    assert json.loads(cloud.submit()[1])["state"] == "running"


def test_a_job_is_found_after_its_tpu_from_any_machine(cloud, monkeypatch, tmp_path):
    cloud.submit()
    cloud.end_job(3)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    assert cloud.status()["exit_status"] == 3
    deleted = [json.loads(cloud.seqsmith("delete", *PLACE)[1])["deleted"] for _ in range(2)]
    assert deleted == [True, False]
    refused(cloud.seqsmith("status", *PLACE), "add --model_dir")
    assert cloud.seqsmith("logs", *PLACE, "--model_dir", MODEL_DIR)[1] == "the last line\n"
    refused(cloud.seqsmith("status", *PLACE, "--name=jbo", "--model_dir", MODEL_DIR), "no TPU jbo")


def test_status_does_not_set_up_tensorflow(cloud):
    cloud.submit()
    line = [sys.executable, "-X", "importtime", "-m", "seqsmith.pipeline", "tpu", "status", *PLACE]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["state"] == "running"
    assert " tensorflow\n" not in done.stderr


@pytest.mark.parametrize("keep", [False, True])
def test_watching_a_failure_exits_with_1(cloud, keep):
    cloud.on_create = lambda name: cloud.end_job(2)
    code, out, err = cloud.submit("--watch", *["--keep"] * keep)
    assert (code, json.loads(out)["exit_status"], bool(cloud.nodes)) == (1, 2, keep)
    assert "failed with exit status 2" in err


def test_restarts_end_at_the_limit_and_leave_nothing(cloud):
    def suspend(name):
        cloud.queues[name]["state"] = {"state": "SUSPENDED", "stateInitiator": "SERVICE"}

    cloud.on_create = suspend
    code, _, err = cloud.submit("--queued", "--spot", "--watch", "--max_restarts", 2)
    assert (code, len(cloud.created), cloud.queues) == (1, 3, {})
    assert "--max_restarts 2 is used up" in err


@pytest.mark.parametrize("flags", [[], ["--queued"]])
def test_a_watcher_does_not_bring_back_a_tpu_that_somebody_deleted(cloud, flags):
    def delete(name):
        if flags:
            cloud.provision(name)
        cloud.delete("nodes", name)

    cloud.on_create = delete
    code, out, _ = cloud.submit("--watch", *flags)
    assert (code, json.loads(out)["state"]) == (1, "gone")
    assert (len(cloud.created), cloud.queues) == (1, {})


def test_a_watcher_outlasts_a_lost_network(cloud):
    outage = []

    def lose_the_network(line):
        if line[1] == "cat" and line[2].endswith("log.txt") and len(outage) < 3:
            outage.append(line)
            raise Refusal(503, "no route")

    cloud.on_create, cloud.on_line = lambda name: cloud.end_job(0), lose_the_network
    assert (cloud.submit("--watch")[0], len(outage)) == (0, 3)


def test_a_request_that_the_queue_refuses_is_explained_and_removed(cloud):
    failed = {"state": "FAILED", "failedData": {"error": {"message": NO_QUOTA}}}
    cloud.on_create = lambda name: cloud.queues[name].update(state=failed)
    refused(cloud.submit("--queued"), "no quota left")
    assert not cloud.queues


def test_without_gcloud_only_a_dry_run_works_and_its_commands_are_the_real_ones(cloud, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        refused(cloud.submit(), "gcloud is not on the PATH")
        code, out, _ = cloud.submit("--dry_run")
    assert code == 0
    for line in out.splitlines()[1:5:3]:
        subprocess.run(line, shell=True, check=True)
    by_hand = cloud.nodes.pop("job")
    cloud.submit()
    assert cloud.nodes["job"] | {"createTime": by_hand["createTime"]} == by_hand
    assert by_hand["metadata"]["startup-script"].strip() in out


def test_missing_access_prints_the_grants_and_runs_none(cloud):
    cloud.policies |= {"lab": [], "corpus": []}
    result = cloud.submit("--train_data", "tfrecord:gs://corpus/part-*")
    refused(result, ACCOUNT)
    grants = [shlex.split(line) for line in result[2].splitlines() if line.startswith("  gcloud")]
    assert [(grant[-3], grant[-1]) for grant in grants] == [
        ("gs://bucket", "--role=roles/storage.objectAdmin"),
        ("gs://corpus", "--role=roles/storage.objectViewer"),
        ("lab", "--role=roles/tpu.admin"),
    ]
    assert not any("add-iam-policy-binding" in line or "rsync" in line for line in cloud.lines)
    assert not cloud.created
    refused(cloud.submit("--model_dir", "gs://typo/run"), "no bucket gs://typo")


def test_a_policy_that_the_user_may_not_read_only_warns(cloud, caplog):
    cloud.policies["bucket"] = None
    assert cloud.submit()[0] == 0
    assert "add-iam-policy-binding gs://bucket" in caplog.text


def bound(role, member=f"serviceAccount:{ACCOUNT}", **more):
    return [{"role": role if "/" in role else f"roles/{role}", "members": [member], **more}]


@pytest.mark.parametrize(
    ("bucket", "project", "can_read", "can_write"),
    [
        (bound("storage.objectViewer", "allUsers"), [], True, False),
        ([], bound("storage.objectAdmin"), True, True),
        (bound("storage.legacyBucketOwner", "projectEditor:lab"), bound("viewer"), False, False),
        (bound("storage.admin", "projectEditor:far"), bound("storage.admin"), False, False),
        (bound("storage.objectViewer", "group:a@example.com"), [], None, False),
        (bound("storage.objectAdmin", condition={}), [], None, None),
        (bound("projects/lab/roles/own"), [], None, None),
        (bound("storage.legacyBucketOwner"), [], None, None),
        (bound("storage.legacyBucketReader"), [], None, False),
        (bound("storage.legacyObjectReader"), [], False, False),
        (
            bound("storage.legacyBucketReader") + bound("storage.legacyObjectReader"),
            [],
            True,
            False,
        ),
        (bound("storage.legacyBucketWriter") + bound("storage.legacyObjectOwner"), [], True, True),
        (bound("storage.legacyBucketWriter"), bound("storage.objectViewer"), True, True),
    ],
)
def test_what_policies_allow(bucket, project, can_read, can_write):
    found = [bucket_access(bucket, project, "lab", ACCOUNT, write=write) for write in (False, True)]
    assert found == [can_read, can_write]


@pytest.mark.parametrize(
    ("name", "runtime"),
    [("v2-8", "estimator"), ("v4-32", "distribute"), ("v5litepod-8", "distribute")],
)
def test_the_accelerator_decides_the_runtime(name, runtime):
    assert parse_accelerator(name).runtime(None) == runtime


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--model_dir runs/here", "gs://BUCKET/FOLDER, not runs/here"),
        ("--model_dir gs://BUCKET/run", "small letters"),
        ("--model_dir gs://bucket/run[1]", "a path with '['"),
        ("--model_dir gs://bucket/../run", "a path with '/../'"),
        ("--model_dir gs://bucket/", "a folder in the bucket, such as gs://bucket/run"),
        ("--max_hours 0", "a number of hours"),
        ("--max_hours 2h", "--max_hours is '2h'"),
        ("--max_hours nan", "a number of hours"),
        ("--max_hours 3000", "at most 2,000"),
        ("--max_hours 1 --keep", "Give only one"),
        ("--max_queue_hours 1", "Only --queued"),
        ("--smoke --script mine.py", "cannot shorten"),
        ("--api gke", "must be tpu or compute"),
        ("--api compute", "--api compute"),
        ("--api compute --accelerator_type v5litepod-8", "--api compute"),
        ("--api compute --accelerator_type v6e-16", "--api compute"),
        ("--api compute --accelerator_type v6e-8 --queued", "--queued needs the Cloud TPU API"),
        ("--api compute --accelerator_type v6e-8 --reserved", "give --reservation NAME"),
        ("--reservation ours", "Give --reserved"),
        ("--reserved --spot", "Leave out --spot"),
        ("--network a,b", "--network is 'a,b'"),
        ("--subnetwork=-x", "--subnetwork is '-x'"),
        ("--name Job;id", "--name is 'Job;id'"),
        ("--zone us-central1", "a zone, such as"),
        ("--project=--help2", "a project's id"),
        ("--service_account a,b", "an address"),
        ("--accelerator_type v5p-8 --runtime estimator", "use --runtime distribute"),
        ("--num_shards 4", "Leave out runtime.num_shards"),
        ("--set runtime.eager=true", "A TPU cannot run with"),
        ("--max_restarts 3", "Only --watch"),
        ("--watch --max_restarts -1", "a whole number"),
        ("--task mine:Task", "will not have the module mine"),
        ("--extra_package nowhere.whl", "does not exist"),
        ("--train_data s3://bucket/a.jsonl", "A TPU cannot read s3://"),
        ("--train_data nowhere.jsonl", "nowhere.jsonl does not exist"),
        ("--vocab nowhere.model", "nowhere.model does not exist"),
        ("--init_checkpoint nowhere", "nowhere"),
        ("--accelerator_type tpu7x-8", "does not run TensorFlow"),
    ],
)
def test_bad_input_is_refused_before_gcloud_is_asked(cloud, words, message):
    refused(cloud.submit(*words.split()), message)
    assert not cloud.lines
