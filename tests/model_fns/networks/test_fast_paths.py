"""What is done for speed gives what the plain way gives."""

import concurrent.futures
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.python.eager.context import context as eager_context

from seqsmith import pipeline
from seqsmith.data import files
from seqsmith.data.ordering import by_length, in_order
from seqsmith.model_fns.core.context import Context, PassOptions, forward_pass
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.networks.token_layout import UnpaddedLayout
from seqsmith.model_fns.networks.transformer import Tokens, Transformer
from seqsmith.model_fns.objectives import losses
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import Recipe, Trainer, predict_batch
from seqsmith.optimizers import OptimizerConfig
from seqsmith.pipeline.config.sections import RuntimeConfig
from seqsmith.pipeline.runtimes import machine
from seqsmith.pipeline.runtimes.grappler import function_options
from seqsmith.pipeline.training import prepare
from tests.support import PAIRS, POINTS, Line

DEEP = {"model.num_encoder_layers": 2, "model.num_decoder_layers": 3}


def uneven(lengths, width):
    ids = np.random.default_rng(0).integers(2, 30, (len(lengths), width))
    return tf.constant(ids * (np.arange(width) < np.array(lengths)[:, None]), tf.int32)


def differentiated(task, batch, *, traced, **options):
    """Each row's loss, then each weight's gradient."""
    weights = {k: x.read_value() for k, x in create_variables(task.weights(), seed=0).items()}

    def run(batch):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss = task.measure(Context(weights, PassOptions(training=True, **options)), batch)
            total = loss["loss"].total
        return [total, *map(tf.convert_to_tensor, tape.gradient(total, weights).values())]

    specs = {name: tf.TensorSpec([None, None], tf.int32) for name in batch}
    return (tf.function(run, [specs], autograph=False) if traced else run)(batch)


@pytest.mark.parametrize("preset", ["tiny", "bigbird-base"])
@pytest.mark.parametrize(
    "lengths", [(24, 3, 5), (16, 16, 0), (7, 0, 3), (24, 24, 24), (24, 24, 23)], ids=str
)
def test_leaving_padding_out_changes_no_loss_or_gradient(tiny, preset, lengths):
    more = {"warm_start.preset": preset, "model.dropout": 0, "vocab.layout": "t5"}
    task, _ = pipeline.load_task(settings=tiny | DEEP | more)
    batch = {"inputs": uneven(lengths, 24), "targets": uneven([2 + n // 2 for n in lengths], 16)}
    compact, padded = (differentiated(task, batch, traced=False, on_tpu=x) for x in (False, True))
    for ours, plain in zip(compact, padded, strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("on_tpu", [False, True])
def test_a_row_of_padding_among_real_ones_adds_nothing(tiny, on_tpu):
    task, _ = pipeline.load_task(settings=tiny | {"model.dropout": 0})
    batch = dict.fromkeys(("inputs", "targets"), uneven([5, 0], 8))
    (losses, *padded), (_, *alone) = (
        differentiated(task, {k: x[:rows] for k, x in batch.items()}, traced=False, on_tpu=on_tpu)
        for rows in (2, 1)
    )
    assert losses[0] > losses[1] == 0
    for ours, plain in zip(padded, alone, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-4, equal_nan=False)


def test_an_empty_input_gets_nothing_from_other_rows(tiny):
    task, _ = pipeline.load_task(settings=tiny | {"decode.max_decode_len": 3})
    context = Context(create_variables(task.weights(), seed=0), PassOptions())
    scores = []
    for lengths in ([0, 9], [0, 24]):
        batch = {"inputs": uneven(lengths, 24), "targets": uneven([4, 4], 8)}
        outputs = task.predict(context, batch)["scores"], task.score(context, batch)["log_prob"]
        scores.append([x[0] for x in outputs])
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_a_program_with_tensorflow_1s_behaviour_can_train_and_decode(tiny):
    task, _ = pipeline.load_task(settings=tiny | DEEP | {"decode.beam_size": 2})
    recipe = Recipe(optimizer=OptimizerConfig(learning_rate=0.1, warmup_steps=0))
    tf.compat.v1.disable_v2_tensorshape()
    try:
        with tf.Graph().as_default():
            batch = dict.fromkeys(("inputs", "targets"), uneven([3, 8], 8))
            variables = create_variables(task.weights(), seed=0)
            trainer = Trainer(task, variables, tf.compat.v1.train.create_global_step(), recipe)
            loss = trainer.train(batch, Shard.of_strategy()).scalars["loss"]
            ids = predict_batch(task, variables, batch, recipe, score=False)["ids"]
    finally:
        tf.compat.v1.enable_v2_tensorshape()
    assert (loss.shape.as_list(), ids.shape.as_list()) == ([], [2, 24])


def test_graph_options_hold_for_one_thread_and_one_block():
    def is_off():
        stored = eager_context().function_call_options.config_proto_serialized
        rewrites = tf.compat.v1.ConfigProto.FromString(stored).graph_options.rewrite_options
        return rewrites.arithmetic_optimization == rewrites.OFF

    with function_options(RuntimeConfig()), concurrent.futures.ThreadPoolExecutor(1) as other:
        assert (is_off(), other.submit(is_off).result()) == (True, False)
    assert not is_off()


def test_logits_are_computed_for_little_more_than_the_real_tokens(tiny):
    task, _ = pipeline.load_task(settings=tiny)
    batch = dict.fromkeys(("inputs", "targets"), uneven([24, 2, 2, 2], 24))
    context = Context(create_variables(task.weights(), seed=0), PassOptions())
    assert task._logits(context, batch).values.shape == (32, task.model.vocab_size)


def test_the_flat_cross_entropy_is_tensorflows_even_for_a_hopeless_label():
    random = np.random.default_rng(0)
    logits = tf.constant(
        random.normal(size=(6, 50)) * [[1], [1], [10], [10], [500], [500]], "float32"
    )
    labels, upstream = tf.range(6), tf.constant(random.normal(size=6), "float32")
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        ours = losses.negative_log_likelihood(logits, labels)
        theirs = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
    assert max(theirs) > 200
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(
        *(tape.gradient(x, logits, upstream) for x in (ours, theirs)), atol=1e-6
    )


@pytest.mark.parametrize("recompute", [False, True])
def test_layers_that_share_a_graph_compute_what_separate_ones_do(tiny, recompute):
    task, _ = pipeline.load_task(settings=tiny | DEEP)
    batch = {"inputs": uneven([24, 3, 9], 24), "targets": uneven([2, 16, 5], 16)}
    shared = differentiated(task, batch, traced=True, recompute=recompute)
    for ours, plain in zip(shared, differentiated(task, batch, traced=False), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("norm_place", "lengths"), [("post", (24, 3, 1)), ("pre", (5, 0, 9)), ("post", (1, 1))], ids=str
)
def test_the_first_token_alone_has_the_state_and_gradients_that_it_has_among_all(
    tiny, norm_place, lengths
):
    task, _ = pipeline.load_task(settings=tiny | DEEP | {"model.norm_place": norm_place})
    weights = {k: x.read_value() for k, x in create_variables(task.weights(), seed=0).items()}
    tokens = Tokens.padded(uneven(lengths, max(lengths)))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(weights)
        network = Transformer(Context(weights, PassOptions(training=True)), task.model)
        states = network.encode_first(tokens), network.encode(tokens).by_row()[:, :1]
        states = [tf.boolean_mask(x, np.array(lengths) > 0) for x in states]
    np.testing.assert_allclose(*states, atol=1e-5)
    ours, plain = (tape.gradient(x, weights, states[0], "zero") for x in states)
    for name in weights:
        gradients = (tf.convert_to_tensor(x[name]) for x in (ours, plain))
        np.testing.assert_allclose(*gradients, rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("on_tpu", [False, True])
def test_layers_that_share_a_graph_drop_out_independently(on_tpu):
    def layer(context, x):
        return context.dropout(x * context.weight("a/w"), 0.5, "site")

    context = Context({"a/w": 1.0, "b/w": 3.0}, PassOptions(training=True, on_tpu=on_tpu))
    x = tf.function(forward_pass(context).run_layer_stack, autograph=False)(
        ("a", "b"), layer, tf.ones([40, 500])
    ).numpy()
    assert np.unique(x).tolist() == [0, 12]
    assert (x > 0).mean() == pytest.approx(0.25, abs=0.015)


def test_a_tokens_mask_is_independent_of_others_and_of_the_padding_around_it():
    def masks(lengths, over_time=False, **options):
        ones, context = (
            tf.ones([len(lengths), 200, 300]),
            Context({}, PassOptions(training=True, **options)),
        )
        layout = UnpaddedLayout(context, 1, uneven(lengths, 200))
        x = layout.dropout(context, layout.from_batch(ones), 0.5, "a", over_time=over_time)
        return layout.to_batch(x).numpy() - 1

    x = masks([200, 200, 200])
    assert abs(x.mean()) < 0.01
    for axis, shift in ((0, 1), (1, 1), (2, 1), (2, 64)):
        assert abs((x * np.roll(x, shift, axis)).mean()) < 0.015
    assert len(np.unique(x.reshape(600, 300), axis=0)) == 600
    np.testing.assert_array_equal(masks([7, 90], first_row=1)[1, :90], x[2, :90])
    shared = masks([200, 200], over_time=True)
    assert (shared == shared[:, :1]).all() and (shared[0] != shared[1]).any()


@given(st.lists(st.integers(0, 40), max_size=300), st.integers(1, 5))
def test_sorted_rows_come_back_in_order_and_the_first_comes_first(lengths, size):
    records = [bytes([number % 256]) * length for number, length in enumerate(lengths)]
    pairs = list(by_length(records, size))
    assert list(in_order([i for i, _ in pairs], [record for _, record in pairs])) == records
    if lengths and len(lengths) % size == 0:
        assert 0 in [index for index, _ in pairs[:size]]


def test_rows_of_like_length_share_a_batch():
    records = [b"x" * length for length in (1, 9, 2, 8, 5)]
    assert [index for index, _ in by_length(records, 2)] == [1, 3, 2, 4, 0]


def test_bfloat16_is_chosen_where_it_is_faster_and_kept(tmp_path, tiny, monkeypatch, caplog):
    def precision(name, native, data=PAIRS, task=None, **settings):
        monkeypatch.setattr(machine, "cpu_has_bfloat16", lambda: native)
        settings = {
            "train.steps": 1,
            "runtime.name": "distribute",
            "runtime.eager": True,
            **settings,
        }
        pipeline.train(tmp_path / name, data, task=task, settings=settings)
        stored = json.loads((tmp_path / name / "seqsmith.json").read_text())
        return stored["config"]["train"]["precision"]

    assert precision("narrow", True, **tiny) == "float32"
    monkeypatch.setattr(prepare, "_NARROWEST_FASTER_IN_BFLOAT16", 16)
    assert precision("plain", False, **tiny) == "float32"
    assert precision("own", True, POINTS, Line()) == "float32"
    assert precision("fast", True, **tiny) == "bfloat16"
    assert "no fast bfloat16" not in caplog.text
    assert precision("fast", False, train={"steps": 2}) == "bfloat16"
    assert "no fast bfloat16" in caplog.text


def test_importing_the_pipeline_turns_onednn_on():
    program = "import os, seqsmith.pipeline; print(os.environ['TF_ENABLE_ONEDNN_OPTS'])"
    plain = {name: x for name, x in os.environ.items() if name != "TF_ENABLE_ONEDNN_OPTS"}
    assert subprocess.check_output([sys.executable, "-c", program], env=plain).strip() == b"1"


def test_a_digest_is_remembered_until_the_file_is_written_to(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_COARSEST_TICK_SECONDS", -1)
    path = tmp_path / "weights"
    path.write_bytes(b"one")
    first, before = files.remembered_digest(str(path)), path.stat()
    with monkeypatch.context() as refused_keys:
        refused_keys.setattr(files, "digest", None)
        assert files.remembered_digest(str(path)) == first
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_bytes(b"two")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files.remembered_digest(str(path)) == files.digest(str(path)) != first
