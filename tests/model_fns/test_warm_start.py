import json
import re

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns import Weight, get_assignment_map_from_checkpoint
from seqsmith.model_fns.warm_start import plan_warm_start
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.support import POINTS, Line, read_jsonl, tensors

STORED = {"bert/a/kernel": (2, 3), "bert/b/kernel": (3, 4), "bert/b/gamma": (4,), "pooler": (2,)}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    prefix = str(tmp_path_factory.mktemp("source") / "model.ckpt")
    state = {"global_step": np.int64(9), "bert/a/kernel/adam_m": np.zeros((2, 3), np.float32)}
    write_tensors(prefix, {k: np.ones(shape, np.float32) for k, shape in STORED.items()} | state)
    return prefix


def weights(shapes):
    return {name: Weight(shape) for name, shape in shapes.items()}


def test_the_plan_reports_loaded_new_and_unused(checkpoint, caplog):
    model = weights({"x/a/kernel": (2, 3), "x/b/kernel": (3, 4), "head": (6,)})
    plan = plan_warm_start(model, checkpoint, rename=["^bert/=>x/"], new=["^head"])
    assert plan.assignment_map == {"bert/a/kernel": "x/a/kernel", "bert/b/kernel": "x/b/kernel"}
    assert (plan.new, plan.unused, plan.share) == (["head"], ["bert/b/gamma", "pooler"], 0.75)
    plan.announce("source")
    assert "2 variables loaded (75% of the parameters), 1 new, 2 unused" in caplog.text
    assert "new: head" in caplog.text and "unused: bert/b/gamma, pooler" in caplog.text


def test_a_single_match_is_not_enough(checkpoint):
    model = weights({"pooler": (2,)} | {f"layer_{n}/kernel": (5, 5) for n in range(199)})
    with pytest.raises(InputError, match="199 of 200 variables"):
        plan_warm_start(model, checkpoint)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("bert/", "student/bert/"),
        ("bert/", ""),
        ("gamma", "scale"),
        ("/b/", "/c/"),
        ("/b/", "/in/b/"),
    ],
)
def test_the_suggested_rule_mends_the_miss(checkpoint, old, new):
    model = weights({name.replace(old, new): shape for name, shape in STORED.items()})
    with pytest.raises(InputError) as raised:
        plan_warm_start(model, checkpoint)
    (rule,) = re.findall("'warm_start.rename=(.*)'", str(raised.value))
    assert plan_warm_start(model, checkpoint, rename=[rule]).share == 1


def test_every_miss_and_conflict_is_listed_with_the_declaration_that_allows_it(checkpoint):
    model = weights(STORED | {"bert/a/kernel": (5, 3), "pooler": (9,), "head": (7, 7)})
    with pytest.raises(InputError, match="3 of 5 variables") as raised:
        plan_warm_start(model, checkpoint)
    message = str(raised.value)
    assert "bert/a/kernel [5, 3]: the checkpoint has [2, 3]" in message
    assert "head [7, 7]: not in the checkpoint" in message
    patterns = json.loads(re.findall("'warm_start.new=(.*)'", message)[0])
    assert plan_warm_start(model, checkpoint, new=patterns).new == [
        "bert/a/kernel",
        "head",
        "pooler",
    ]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"rename": ["^gpt/=>x/"]}, "matches no variable"),
        ({"rename": ["bert"]}, "REGEX=>REPLACEMENT"),
        ({"rename": ["/[ab]/=>/"]}, "gives both"),
        ({"new": ["("]}, "not a regular expression"),
        ({"new": ["."]}, "matches every variable"),
    ],
)
def test_rules_that_do_nothing_or_too_much_are_refused(checkpoint, rules, message):
    with pytest.raises(InputError, match=message):
        plan_warm_start(weights(STORED), checkpoint, **rules)


def test_berts_assignment_map(checkpoint, caplog):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variables = [tf.compat.v1.get_variable(n, [2]) for n in ("pooler", "head")]
        assignment_map, names = get_assignment_map_from_checkpoint(variables, checkpoint)
        tf.compat.v1.train.init_from_checkpoint(checkpoint, assignment_map)
        session.run(tf.compat.v1.global_variables_initializer())
        assert session.run(variables[0]).tolist() == [1, 1]
    assert (assignment_map, names) == ({"pooler": "pooler"}, {"pooler": 1, "pooler:0": 1})
    assert "not initialised from it: head" in caplog.text


def test_step_and_slots_start_fresh_and_a_resume_outlives_its_source(tmp_path, runtime, caplog):
    source, run = tmp_path / "source" / "model.ckpt", tmp_path / "run"
    stored = {"old/slope": np.full((2, 1), 7, np.float32), "global_step": np.int64(1_500_000)}
    write_tensors(str(source), stored | {"old/slope/adam_m": np.full((2, 1), 1e6, np.float32)})
    settings = {
        "runtime.name": runtime,
        "warm_start": {"rename": "^old/=>", "new": "offset"},
        "optimizer": {"name": "adam_weight_decay", "learning_rate": 0.01, "warmup_steps": 2},
    }

    def train(steps, start):
        more = settings | {"train.steps": steps}
        return pipeline.train(run, POINTS, task=Line(), init_checkpoint=start, settings=more)

    with pytest.raises(InputError, match=r"warm_start\.rename=\^old/=>"):
        pipeline.train(run, POINTS, task=Line(), init_checkpoint=source)
    assert not run.exists()
    assert train(3, source)["updates"] == 3
    rates = [row["learning_rate"] for row in read_jsonl(run / "metrics.jsonl")]
    assert rates == pytest.approx([0, 0.005, 0.01])
    np.testing.assert_allclose(tensors(run / "model.ckpt-3")["slope"], 7, atol=0.1)
    report = json.loads((run / "warm_start.json").read_text())
    assert (report["loaded"], report["new"]) == ({"old/slope": "slope"}, ["offset"])
    assert (report["unused"], report["share_of_parameters_loaded"]) == ([], 2 / 3)

    tf.io.gfile.rmtree(source.parent)
    with pytest.raises(InputError, match=f"started from {source}, not from /elsewhere"):
        train(5, "/elsewhere")
    assert train(5, source)["updates"] == 2
    assert f"Resuming {run} at step 3" in caplog.text


def test_a_released_checkpoint_in_the_model_directory_is_explained(checkpoint):
    with pytest.raises(InputError, match=f"Pass `init_checkpoint` {checkpoint}"):
        pipeline.train(checkpoint.removesuffix("/model.ckpt"), POINTS, task=Line())
