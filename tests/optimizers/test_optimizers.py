import json

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import optimizers
from seqsmith.optimizers import AdafactorOptimizer, AdamWeightDecayOptimizer, OptimizerConfig
from seqsmith.optimizers.clipping import ClippingOptimizer
from seqsmith.optimizers.config import DEFAULT_RATES, with_defaults
from seqsmith.optimizers.schedules import learning_rate_at
from seqsmith.optimizers.selector import describe, select_rule
from tests.support import shared

pytestmark = pytest.mark.every_tensorflow

v1 = tf.compat.v1
REFERENCE = "reference/upstream/optimizers"


def in_graph(make_op, initial, gradients):
    """The weights after each step, and every variable at the end. `make_op(pairs, step)`."""
    with tf.Graph().as_default(), v1.Session() as session:
        step = v1.train.get_or_create_global_step()
        weights = {name: v1.get_variable(name, initializer=x) for name, x in initial.items()}
        fed = {name: v1.placeholder(x.dtype, x.shape) for name, x in initial.items()}
        update = make_op([(fed[name], weights[name]) for name in initial], step)
        session.run(v1.global_variables_initializer())
        history = []
        for given in gradients:
            session.run(update, {fed[name]: given[name] for name in initial})
            history.append(session.run(weights))
        return history, session.run({v.op.name: v for v in v1.global_variables()})


def applying(make_optimizer):
    return lambda pairs, step: make_optimizer().apply_gradients(pairs, global_step=step)


def reference(file):
    stored = np.load(shared(f"{REFERENCE}/{file}.npz"))
    initial = {k.removeprefix("initial/"): stored[k] for k in stored if k.startswith("initial/")}
    given = {name: stored[f"gradients/{name}"] for name in initial}
    return stored, initial, [{name: x[t] for name, x in given.items()} for t in range(10)]


def assert_follows(stored, history):
    for name in history[0]:
        ours = np.stack([weights[name] for weights in history])
        np.testing.assert_allclose(ours, stored[f"weights/{name}"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "file",
    [
        *(f"adafactor_{kind}" for kind in ("defaults", "explicit_lr", "beta1", "unfactored")),
        "adafactor_no_parameter_scale",
        "adam_weight_decay",
        "bert_create_optimizer",
    ],
)
def test_follows_the_trajectory_of_the_original(file):
    stored, initial, gradients = reference(file)
    described = json.loads(shared(f"{REFERENCE}/config.json").read_text())[f"{file}.npz"]

    def make_op(pairs, step):
        arguments, make = dict(described["arguments"]), getattr(optimizers, described["optimizer"])
        if make is optimizers.create_optimizer:
            return make(sum(tf.reduce_sum(g * v) for g, v in pairs), **arguments)
        if "decay_rate" in arguments:
            arguments["decay_rate"] = optimizers.adafactor_decay_rate_pow(0.8)
        return make(**arguments).apply_gradients(pairs, global_step=step)

    history, final = in_graph(make_op, initial, gradients)
    assert_follows(stored, history)
    assert final["global_step"] == stored["global_step"]
    slots = {k.removeprefix("slots/"): stored[k] for k in stored if k.startswith("slots/")}
    assert slots.keys() == final.keys() - {"global_step", *initial}
    for name, value in slots.items():
        np.testing.assert_allclose(final[name], value, rtol=1e-4, atol=1e-8)


def test_adafactor_follows_its_trajectory_eagerly_with_sparse_gradients_and_a_callable_rate():
    stored, initial, gradients = reference("adafactor_explicit_lr")
    weights = {name: tf.Variable(x) for name, x in initial.items()}
    step, history = tf.Variable(0, dtype=tf.int64), []
    optimizer = AdafactorOptimizer(learning_rate=lambda: 0.03)

    def halves(x):
        rows = np.tile(np.arange(len(x)), 2)
        return tf.IndexedSlices(tf.constant(x[rows] / 2), tf.constant(rows), tf.shape(x))

    for given in gradients:
        optimizer.apply_gradients([(halves(given[n]), weights[n]) for n in weights], step)
        history.append({name: x.numpy() for name, x in weights.items()})
    assert_follows(stored, history)
    assert int(step) == 10


def test_the_unscaled_preset_follows_the_original():
    stored, *problem = reference("adafactor_no_parameter_scale")
    config = OptimizerConfig(name="adafactor_unscaled")
    assert_follows(stored, in_graph(applying(lambda: select_rule(config, None)), *problem)[0])
    assert describe(config) == "adafactor_unscaled, parameter scale False, momentum 0.0"


def test_the_t5_preset_follows_the_original_and_factors_only_large_matrices():
    factored, *problem = reference("adafactor_defaults")
    unfactored, config = reference("adafactor_unfactored")[0], OptimizerConfig(name="adafactor_t5")
    history = in_graph(applying(lambda: select_rule(config, None)), *problem)[0]
    large = {name: min(x.shape, default=0) >= 128 for name, x in history[0].items() if x.ndim > 1}
    assert set(large.values()) == {True, False}
    for name, is_large in large.items():
        assert_follows(factored if is_large else unfactored, [{name: w[name]} for w in history])


def random_problem(seed, steps=6):
    random = np.random.default_rng(seed)
    shapes = [tuple(random.integers(1, 9, rank)) for rank in (0, 1, 2, 2, 3, 4)]

    def draw():
        return {
            f"w{i}": np.asarray(random.normal(size=s) * 10 ** random.uniform(-3, 1), np.float32)
            for i, s in enumerate(shapes)
        }

    return draw(), [draw() for _ in range(steps)]


@pytest.mark.tensor2tensor
@pytest.mark.parametrize(
    ("seed", "arguments"),
    enumerate(
        [
            {},
            {"beta1": 0.8, "clipping_threshold": None, "learning_rate": 0.1},
            {"clipping_threshold": 0.3, "epsilon1": 1e-4, "epsilon2": 0.5, "decay_rate": 0.9},
            {"factored": False, "multiply_by_parameter_scale": False, "use_locking": True},
            {"decay_rate": "adam", "name": "Other"},
            {"simulated_quantize_bits": 6},
        ]
    ),
)
def test_adafactor_equals_tensor2tensor(seed, arguments):
    from tensor2tensor.utils import adafactor as original

    def final_state(module):
        def make():
            adam = {"decay_rate": module.adafactor_decay_rate_adam(0.98)}
            return module.AdafactorOptimizer(**arguments | (adam if "name" in arguments else {}))

        return in_graph(applying(make), *random_problem(seed))[1]

    ours, theirs = final_state(optimizers), final_state(original)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.tensor2tensor
def test_adafactor_equals_tensor2tensor_on_encoded_bfloat16_weights():
    from tensor2tensor.utils import adafactor, quantization

    initial, gradients = random_problem(0)
    initial = {"w2": initial["w2"].astype(tf.bfloat16.as_numpy_dtype)}
    encoding = quantization.EighthPowerEncoding()
    ours, theirs = (
        in_graph(applying(lambda k=kind: k(parameter_encoding=encoding)), initial, gradients)[1]
        for kind in (AdafactorOptimizer, adafactor.AdafactorOptimizer)
    )
    np.testing.assert_array_equal(ours["w2"], theirs["w2"])
    assert (ours["w2"] != initial["w2"]).any()


@pytest.mark.parametrize(
    ("shape", "slots"),
    [
        ((4, 5), {"vr": [4], "vc": [5]}),
        ((3, 50), {"v": [3, 50]}),
        ((6, 2, 5), {"vr": [6, 2], "vc": [2, 5]}),
    ],
)
def test_min_dim_size_factors_the_two_largest_axes_if_long_enough(shape, slots):
    weight = tf.Variable(tf.zeros(shape))
    gradient = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    optimizer = AdafactorOptimizer(
        False, 1.0, 0.0, clipping_threshold=None, min_dim_size_to_factor=4
    )
    optimizer.apply_gradients([(gradient, weight)])
    assert {n: optimizer.get_slot(weight, n).shape for n in optimizer.get_slot_names()} == slots
    moment = square = gradient**2
    if "vr" in slots:
        rows, columns = square.mean(-1, keepdims=True), square.mean(0, keepdims=True)
        moment = rows * columns / square.mean((0, -1), keepdims=True)
    np.testing.assert_allclose(weight.numpy(), -gradient / np.sqrt(moment), rtol=1e-5)


@pytest.mark.parametrize(("correct", "first_move"), [(False, 3.162), (True, 1.0)])
def test_bias_correction_is_explicit(correct, first_move):
    weight, step = tf.Variable(0.0), tf.Variable(0, dtype=tf.int64)
    AdamWeightDecayOptimizer(1.0, bias_correction=correct).apply_gradients([(1.0, weight)], step)
    assert -float(weight) == pytest.approx(first_move, abs=1e-3)
    assert int(step) == 0


@pytest.mark.parametrize(("resource", "dtype"), [(False, np.float32), (True, np.float64)])
def test_adam_weight_decay_updates_every_kind_of_variable_within_its_limits(resource, dtype):
    start, gradient = np.array([[2, -3, 0.5], [0.5, -1, -4]], dtype)
    with tf.Graph().as_default(), v1.Session() as session:
        weight = v1.get_variable("w", initializer=start, use_resource=resource)
        adam = AdamWeightDecayOptimizer(0.1, weight_decay_rate=0.5)
        update = ClippingOptimizer(adam, limits=[(weight, -2, 2)]).apply_gradients(
            [(gradient, weight)]
        )
        session.run(v1.global_variables_initializer())
        session.run(update)
        ours = session.run(weight)
    direction = 0.1 * gradient / (np.sqrt(0.001 * gradient**2) + 1e-6) + 0.5 * start
    np.testing.assert_allclose(ours, np.clip(start - 0.1 * direction, -2, 2), rtol=1e-5)


def test_adam_equals_tensorflows():
    config, problem = OptimizerConfig(name="adam", epsilon=1e-3), random_problem(1)
    ours = in_graph(applying(lambda: select_rule(config, 0.1)), *problem)[0][-1]
    theirs = in_graph(applying(lambda: v1.train.AdamOptimizer(0.1, epsilon=1e-3)), *problem)[0][-1]
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=2e-5)


@pytest.mark.parametrize("name", [*DEFAULT_RATES, "Adafactor", "AdamWeightDecay", "Adam", "SGD"])
def test_every_optimizer_converges_and_advances_the_step_once(name):
    target = np.linspace(1, 2, 6, dtype=np.float32).reshape(2, 3)

    def make_op(pairs, step):
        rate = 0.2 / (1 + tf.cast(step, tf.float32) / 30)
        loss = tf.reduce_sum(tf.square(pairs[0][1] - target))
        return optimizers.get_optimizer({"optimizer": name}, rate).minimize(loss, step)

    final = in_graph(make_op, {"w": target * 0 + 0.5}, [{"w": target}] * 300)[1]
    np.testing.assert_allclose(final["w"], target, atol=0.05)
    assert final["global_step"] == 300


def test_no_optimizer_is_substituted():
    with pytest.raises(ValueError, match="Unknown optimizer 'Lamb'"):
        optimizers.get_optimizer({"optimizer": "Lamb"}, 0.1)


def test_get_optimizer_sums_across_shards_on_a_tpu():
    optimizer = optimizers.get_optimizer({"optimizer": "Adafactor", "use_tpu": True}, 0.1)
    assert isinstance(optimizer, v1.tpu.CrossShardOptimizer)


def test_create_optimizer_can_use_adafactor_at_a_constant_rate():
    stored, initial, gradients = reference("adafactor_explicit_lr")

    def make_op(pairs, step):
        loss = sum(tf.reduce_sum(g * v) for g, v in pairs)
        return optimizers.create_optimizer(loss, 0.03, 12, 3, False, optimizer="adafactor")

    assert_follows(stored, in_graph(make_op, initial, gradients)[0])


@pytest.mark.parametrize(
    ("limits", "moved", "clipped_norm"),
    [
        ({"clip_norm": 1.0}, [0.6, 0.8], 1),
        ({"clip_norm": 9.0}, [3, 4], 5),
        ({"clip_value": 3.0}, [3, 3], 18**0.5),
    ],
)
def test_clipping(limits, moved, clipped_norm):
    weights = [tf.Variable(0.0), tf.Variable(0.0)]
    optimizer = ClippingOptimizer(select_rule(OptimizerConfig(name="sgd"), 1.0), **limits)
    optimizer.apply_gradients(zip([3.0, 4.0], weights, strict=True), tf.Variable(0))
    assert [-float(w) for w in weights] == pytest.approx(moved)
    assert {name: float(x) for name, x in optimizer.norms.items()} == pytest.approx(
        {
            "gradient_norm": 5,
            "gradient_norm_max": 4,
            "clipped_gradient_norm": clipped_norm,
            "clipped_gradient_norm_max": moved[1],
        }
    )


@pytest.mark.parametrize(
    ("settings", "warm_started", "rates"),
    [
        ({}, False, {0: 2, 999: 2}),
        ({"warmup_steps": 4}, False, {0: 0, 1: 0.5, 9: 2}),
        ({"schedule": "pegasus"}, False, {0: 2, 10_000: 2, 40_000: 1}),
        ({"schedule": "pegasus"}, True, {0: 2e-4, 4_999: 1, 40_000: 1}),
        (
            {"schedule": "bigbird", "hidden_size": 4, "warmup_steps": 16},
            False,
            {0: 0, 8: 0.125, 64: 0.125},
        ),
        ({"schedule": "inverse_sqrt", "warmup_steps": 16}, False, {0: 0.5, 16: 0.5, 100: 0.2}),
        ({"schedule": "linear"}, False, {0: 0, 5: 1, 10: 1.8, 50: 1, 100: 0, 200: 0}),
        ({"schedule": "cosine"}, False, {5: 1, 10: 2, 40: 1.5, 55: 1, 100: 0, 200: 0}),
    ],
)
def test_schedules(settings, warm_started, rates):
    config = OptimizerConfig(learning_rate=2.0, **settings)
    config = with_defaults(config, train_steps=100, warm_started=warm_started)
    ours = {step: float(learning_rate_at(step, config, 100)) for step in rates}
    assert ours == pytest.approx(rates, abs=1e-6)
