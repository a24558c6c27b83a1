"""Refusing, before the first step, what cannot fit in memory."""

import re
from types import SimpleNamespace

import pytest

from seqsmith import pipeline
from seqsmith.data.errors import InputError
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.runtimes import machine
from seqsmith.pipeline.training import prepare
from tests.support import PAIRS, POINTS, Line

pytestmark = pytest.mark.newest_tensorflow

GB = 10**9
LONG = [{"inputs": "red cat " * 1000, "targets": "dog"}]
STARTED = {"step": 0}


@pytest.fixture(autouse=True)
def _small_machine_that_takes_no_step(monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: machine.HostMemory(2 * GB))
    monkeypatch.setattr(prepare, "make_runtime", lambda *_: SimpleNamespace(name="no"))
    monkeypatch.setattr(prepare, "TrainingLoop", lambda *_: SimpleNamespace(run=lambda *_: STARTED))


@pytest.fixture
def train(tmp_path, tiny):
    base = tiny | {"data.max_input_len": 2048, "train.steps": 1, "runtime.name": "distribute"}
    return lambda rows, settings: pipeline.train(tmp_path / "run", rows, settings=base | settings)


def test_the_proposed_micro_batch_is_the_largest_that_draws_no_warning(train, caplog, tmp_path):
    with pytest.raises(InputError, match="keeps the batch of 256") as refusal:
        train(LONG, {"train.batch_size": 256})
    assert not (tmp_path / "run/seqsmith.json").exists()
    size = int(re.search(r"train.micro_batch_size=(\d+),", str(refusal.value))[1])
    for micro, warned in ((size, False), (size + 1, True)):
        assert train(LONG, {"train.batch_size": 256, "train.micro_batch_size": micro}) == STARTED
        assert ("may run out of memory" in caplog.text) == warned


def test_real_lengths_count_and_only_those_that_the_run_must_meet(train, caplog):
    assert train(PAIRS, {"train.batch_size": 256}) == STARTED
    assert "out of memory" not in caplog.text
    assert train(PAIRS * 4 + LONG, {"train.batch_size": 64}) == STARTED
    with pytest.raises(InputError, match=r"train\.micro_batch_size"):
        train(PAIRS * 4 + LONG, {"train.batch_size": 64, "train.steps": 3})


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"model.num_encoder_layers": 60}, "train.recompute=true"),
        ({"model.num_heads": 512, "model.head_size": 1}, r"true, data.max_input_len=\d+\.$"),
        ({"model.hidden_size": 65_536, "model.filter_size": 65_536}, "smaller model"),
        ({"train.batch_size": 10**9}, "Lower train.batch_size"),
        ({"model.hidden_size": 10**6}, "at most"),
        ({"model.num_encoder_layers": 10**7}, "at most"),
    ],
)
def test_other_remedies(train, settings, remedy):
    with pytest.raises(InputError, match=remedy):
        train(LONG, settings)


def test_slots_count_unless_their_weights_are_frozen(train):
    large = {"model.hidden_size": 4096, "optimizer.name": "adam"}
    with pytest.raises(InputError, match=r"optimizer\.name adafactor"):
        train(PAIRS, large)
    assert train(PAIRS, large | {"optimizer.freeze": "attention"}) == STARTED


def test_an_own_task_is_judged_by_its_features_and_only_on_a_cpu(tmp_path, monkeypatch):
    settings = {"train.batch_size": 10**9, "runtime.name": "distribute"}
    with pytest.raises(InputError, match=r"Lower train\.batch_size"):
        pipeline.train(tmp_path, POINTS, task=Line(), settings=settings)
    monkeypatch.setattr(machine, "runs_on_cpu", lambda _: False)
    assert pipeline.train(tmp_path, POINTS, task=Line(), settings=settings) == STARTED


def test_beams_count_in_prediction_but_not_in_scoring(trained, caplog):
    settings = {"decode.beam_size": 256, "decode.max_decode_len": 512, "eval.batch_size": 32}
    for purpose in ("score", "predict"):
        with Session.open(trained, PAIRS, None, settings).encoded(PAIRS, purpose):
            assert ("Give --batch_size" in caplog.text) == (purpose == "predict")


@pytest.mark.parametrize(
    ("group", "limits", "expected"),
    [
        ("0::/a/b", {"a/b/memory.max": "max"}, (8192, 1024)),
        ("0::/a/b", {"a/memory.max": 4000, "a/b/memory.swap.max": 0}, (4000, 0)),
        (
            "4:memory:/outside",
            {"memory/memory.limit_in_bytes": 3000, "memory/memory.memsw.limit_in_bytes": 3500},
            (3000, 500),
        ),
    ],
)
def test_control_groups_limit_the_machine(tmp_path, monkeypatch, group, limits, expected):
    monkeypatch.undo()
    files = {"proc/meminfo": "MemTotal:  8 kB\nSwapTotal:  1 kB", "proc/self/cgroup": group}
    for name, text in (files | {f"sys/fs/cgroup/{k}": x for k, x in limits.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert machine.memory(tmp_path) == expected
