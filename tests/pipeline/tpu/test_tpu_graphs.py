"""The TPU path, as far as it can be followed without a TPU."""

import collections
import concurrent.futures
import threading

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.tpu.ops import tpu_ops

from seqsmith import pipeline
from seqsmith.data.batches import Feed, training_batches
from seqsmith.data.examples import encode_cached
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import Trainer
from seqsmith.model_fns.warm_start import all_shapes, plan_warm_start
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.runtimes import select
from seqsmith.pipeline.tpu.check import tpu_job
from seqsmith.pipeline.tpu.graphs import estimator_graph
from seqsmith.pipeline.tpu.lowering import lower
from tests.support import PAIRS, assert_same_tensors, tensors, write_jsonl
from tests.task_cases import CASES

V3 = parse_accelerator("v3-8")
EVERY_LOSS = {f"distill.{name}_weight": 1 for name in ("hidden", "relation", "on_policy")}
EVERY_LOSS |= {"distill.on_policy_share": 0.7, "distill.allow_unlabelled": True}
EVERY_LOSS |= {"model.hidden_size": 8, "model.num_decoder_layers": 1, "train.precision": "bfloat16"}


@pytest.fixture(params=["seq2seq", "bigbird", "packed distillation", "every loss", "own", *CASES])
def job(request, tiny, trained, tmp_path):
    """Every kind of task, set up for 8 cores."""
    if request.param in CASES:
        task, settings, rows = CASES[request.param]
        data = {"train.data": write_jsonl(tmp_path / "rows.jsonl", rows), "train.batch_size": 16}
        return tpu_job(settings | data, task, V3)[0]
    student = {"distill.teacher": str(trained), "warm_start.decoder_layers": 1}
    settings, task = {
        "seq2seq": (tiny | {"decode.beam_size": 2, "train.precision": "bfloat16"}, None),
        "bigbird": (tiny | {"warm_start.preset": "bigbird-tiny", "data.max_input_len": 640}, None),
        "packed distillation": (student | {"train.pack": True}, None),
        "every loss": (EVERY_LOSS | {"distill.teacher": str(trained)}, None),
        "own": ({}, "tests.support:NoisyLine"),
    }[request.param]
    return tpu_job(settings | {"train.batch_size": 16}, task, V3)[0]


def nodes(graph):
    definition = graph.as_graph_def()
    return [*definition.node, *(n for f in definition.library.function for n in f.node_def)]


@pytest.mark.estimator
def test_the_training_graph_sums_over_cores_reports_and_warm_starts(job, tmp_path):
    weights, prefix = job.task.weights(), str(tmp_path / "source")
    write_tensors(prefix, {name: np.ones(w.shape, np.float32) for name, w in weights.items()})
    plan = plan_warm_start(weights, prefix, stored=all_shapes(prefix))
    graph = estimator_graph(job, "train", plan)
    kinds = collections.Counter(node.op for node in nodes(graph))
    trained = graph.get_collection(tf.compat.v1.GraphKeys.TRAINABLE_VARIABLES)
    # One for each gradient; then the losses' weights, the measures and the tokens; any state.
    assert kinds["CrossReplicaSum"] == len(trained) + 3 + len(
        step_traits_of(job.task).carried_shapes
    )
    assert (kinds["InfeedEnqueueTuple"], kinds["OutfeedDequeueTuple"]) == (8, 8)
    assert kinds["OutfeedEnqueueTuple"] == 1
    assert kinds["WriteSummary"] >= 8
    # Text is tokenized beforehand, so a worker needs neither Python nor a library of text ops.
    assert not [kind for kind in kinds if "PyFunc" in kind or "piece" in kind.lower()]

    def sources(op):
        return {op.type}.union(*(sources(x.op) for x in op.inputs))

    assert all("RestoreV2" in sources(variable.initializer) for variable in trained)
    teachers = [v for v in graph.get_collection("local_variables") if "teacher/" in v.name]
    assert bool(teachers) == bool(job.config.distill.teacher)
    assert all("RestoreV2" in sources(variable.initializer) for variable in teachers)
    step = tf.compat.v1.train.get_global_step(graph)
    assert "RestoreV2" not in sources(step.initializer)


@pytest.mark.estimator
@pytest.mark.parametrize("mode", ["eval", "predict"])
def test_inference_graphs_feed_each_core_static_batches(job, mode):
    kinds = ("InfeedEnqueueTuple", "OutfeedDequeueTuple")
    feeds = [node for node in nodes(estimator_graph(job, mode)) if node.op in kinds]
    assert collections.Counter(node.op for node in feeds) == dict.fromkeys(kinds, 8)
    for shape in (tf.TensorShape(s) for node in feeds for s in node.attr["shapes"].list.shape):
        assert shape.is_fully_defined()
        assert shape[0] == 2


@pytest.mark.parametrize(
    "job", ["bigbird", "packed distillation", "every loss", *CASES], indirect=True
)
def test_steps_lower_through_xla_with_static_shapes(job):
    for mode in ["train"] if job.task_name == "seq2seq" else ["train", "predict"]:
        assert b"dot" in lower(job, mode, 2)


class Cores:
    """Stands in for a TPU's interconnect: eight threads that meet at every sum."""

    def __init__(self, monkeypatch):
        self.local, self.parts = threading.local(), [None] * 8
        self.barrier = threading.Barrier(8, timeout=120)
        monkeypatch.setattr(tpu_ops, "cross_replica_sum", self.sum)
        monkeypatch.setattr(tf.compat.v1.tpu, "cross_replica_sum", self.sum)
        monkeypatch.setattr(xla, "replica_id", self.number)

    def number(self):
        return self.local.number

    def sum(self, x, group_assignment=None):
        self.parts[self.number()] = x
        self.barrier.wait()
        total = tf.add_n(self.parts)
        self.barrier.wait()
        return total

    def run(self, function):
        def on_core(number):
            self.local.number = number
            return function(number)

        with concurrent.futures.ThreadPoolExecutor(8) as threads:
            return list(threads.map(on_core, range(8)))


@pytest.mark.parametrize(
    ("name", "rate"), [("sgd", 0.1), ("adam_weight_decay", 0.003), ("adafactor", 0.02)]
)
def test_eight_uneven_shards_make_the_update_of_one_batch(tiny, monkeypatch, name, rate):
    optimizer = {
        "optimizer.name": name,
        "optimizer.learning_rate": rate,
        "optimizer.clip_norm": 0.5,
    }
    job = tpu_job(tiny | optimizer | {"model.dropout": 0.0}, None, V3)[0]
    examples = encode_cached(job.task, PAIRS, training=True)
    batches = list(training_batches(examples, Feed(16, static=True), seed=0, step=0).take(2))
    assert len(set(np.count_nonzero(batches[0]["targets"], 1).reshape(8, 2).sum(1))) > 2

    def train(rows, shard):
        variables = create_variables(job.task.weights(), seed=0)
        trainer = Trainer(job.task, variables, tf.Variable(0, dtype=tf.int64), job.recipe())
        for batch in batches:
            scalars = trainer.train({k: x[rows] for k, x in batch.items()}, shard).scalars
        return {k: x.numpy() for k, x in (trainer.saved_variables() | scalars).items()}

    whole = train(slice(None), Shard.of_strategy())
    assert whole["gradient_norm"] > whole["clipped_gradient_norm"] == pytest.approx(0.5)
    shards = Cores(monkeypatch).run(
        lambda n: train(slice(2 * n, 2 * n + 2), Shard.of_tpu_estimator())
    )
    for key, value in whole.items():
        np.testing.assert_allclose(shards[5][key], value, atol=1e-5, rtol=1e-4, err_msg=key)


def test_eight_shards_draw_the_samples_and_make_the_update_of_one_batch(trained, monkeypatch):
    settings = EVERY_LOSS | {"distill.teacher": str(trained), "train.precision": "float32"}
    settings |= {"distill.on_policy_share": 0.9, "model.dropout": 0.1, "optimizer.name": "sgd"}
    job = tpu_job(settings | {"decode.max_decode_len": 3}, None, V3)[0]
    rows = [row if n % 3 else {"inputs": row["inputs"]} for n, row in enumerate(PAIRS)]
    examples = encode_cached(job.task, rows, training=True)
    (batch,) = training_batches(examples, Feed(8, static=True), seed=0, step=0).take(1)
    teacher = {
        f"teacher/{name}": tf.Variable(value, trainable=False)
        for name, value in tensors(trained / "model.ckpt-60").items()
        if name in job.teacher.weights()
    }

    def train(rows, shard):
        variables = create_variables(job.task.weights(), seed=0) | teacher
        trainer = Trainer(job.task, variables, tf.Variable(0, dtype=tf.int64), job.recipe())
        scalars = trainer.train({k: x[rows] for k, x in batch.items()}, shard).scalars
        return {k: x.numpy() for k, x in (trainer.saved_variables() | scalars).items()}

    whole = train(slice(None), Shard.of_strategy())
    assert whole["on_policy_loss"] > 0
    shards = Cores(monkeypatch).run(lambda n: train(slice(n, n + 1), Shard.of_tpu_estimator()))
    for key, value in whole.items():
        np.testing.assert_allclose(shards[5][key], value, atol=1e-5, rtol=1e-4, err_msg=key)


def test_distribute_runs_static_shapes_and_long_loops_as_on_a_tpu(tmp_path, tiny, monkeypatch):
    def stand_in(tpu, shards):
        return tf.distribute.get_strategy()

    monkeypatch.setattr(select, "_tpu_strategy", stand_in)
    settings = tiny | {"model.dropout": 0, "train.steps": 5, "runtime.name": "distribute"}
    settings |= {"decode.max_decode_len": 4}
    plain, static = (
        pipeline.train(
            tmp_path / str(tpu),
            PAIRS,
            eval_data=PAIRS[:13],
            settings=settings | {"runtime.use_tpu": tpu},
        )
        for tpu in (False, True)
    )
    assert_same_tensors(plain["checkpoint"], static["checkpoint"], atol=1e-5)
    assert static["best"] == pytest.approx(plain["best"], rel=1e-4)


def test_a_tpus_draws_are_uniform_independent_and_tied_to_the_global_row():
    def draw(site="a", rows=8, **options):
        context = Context({}, PassOptions(on_tpu=True, training=True, **options))
        return context.uniform([rows, 64, 128], site).numpy()

    x = draw()
    np.testing.assert_array_equal(draw(rows=3, first_row=5), x[5:])
    np.testing.assert_allclose(np.histogram(x, 10, (0, 1))[0] / x.size, 0.1, atol=0.005)
    others = [draw("b"), draw(step=1), draw(seed=1), *(np.roll(x, 1, axis) for axis in range(3))]
    for other in others:
        assert abs(np.corrcoef(x.ravel(), other.ravel())[0, 1]) < 0.02
    # The corners of a rectangle share their lines and columns, and must still be unrelated.
    signs = np.sign(x - 0.5)
    assert (
        abs(np.mean(signs[:, 1:, 1:] * signs[:, :-1, 1:] * signs[:, 1:, :-1] * signs[:, :-1, :-1]))
        < 0.02
    )
    kept = Context({}, PassOptions(on_tpu=True, training=True)).dropout(tf.ones(x.shape), 0.25, "a")
    np.testing.assert_allclose(kept, (x >= 0.25) / 0.75, rtol=1e-6)
