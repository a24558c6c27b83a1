"""A TensorFlow 1 program that uses `tf.contrib`, and writes what it gets to a JSON file.

The tests run it through `seqsmith run`. To record the expected values, run this in Python 3.7 with
TensorFlow 1.15.5:

python tests/pipeline/programs/contrib_cases.py tests/pipeline/programs/contrib_recorded.json
"""

import collections
import functools
import glob
import json
import random
import sys
import tempfile
import traceback

import numpy as np
import tensorflow as tf
from tensorflow.contrib import crf, framework, layers, lookup, metrics, opt, rnn, summary, training
from tensorflow.contrib.layers.python.layers import initializers

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def numbers(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def unknown(array, axes=1):
    """The array as a tensor whose first axes have no static size."""
    return tf.placeholder_with_default(array, [None] * axes + list(array.shape[axes:]))


def run(fetches, steps=(), feeds=({},), fill=True):
    """Fills the trainable variables, runs `steps` on each feed, and describes the graph."""
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
        session.run(tf.tables_initializer())
        for variable in tf.trainable_variables() if fill else ():
            variable.load(numbers(*variable.shape.as_list()), session)
        for feed in feeds:
            session.run(steps, feed)
        values = session.run([fetches, tf.losses.get_regularization_losses()])
    return {
        "values": values,
        "variables": {each.op.name: each.shape.as_list() for each in tf.global_variables()},
        "trainable": sorted(each.op.name for each in tf.trainable_variables()),
        "model": [each.op.name for each in tf.model_variables()],
    }


def error_of(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except (KeyError, TypeError, ValueError) as error:
        return type(error).__name__
    return None


@case
def layer_norm():
    x = unknown(numbers(2, 3, 4))
    outputs = [
        layers.layer_norm(x),
        layers.layer_norm(x, begin_norm_axis=-1, activation_fn=tf.tanh, center=False),
        layers.layer_norm(x, begin_params_axis=1, scope="own", variables_collections=["kept"]),
        layers.layer_norm(x * 1e-5, begin_params_axis=1, scope="own", reuse=True),
        layers.layer_norm(x, trainable=False, outputs_collections="outputs"),
    ]
    sizes = [len(tf.get_collection(name)) for name in ("kept", "outputs")]
    return run(outputs), sizes, error_of(layers.layer_norm, x, begin_norm_axis=3)


@case
def contrib_layers():
    x, ids = unknown(numbers(2, 3, 4)), tf.constant([[0, 2], [1, 1]])
    penalties = {"weights_regularizer": layers.l2_regularizer(0.1)}
    outputs = [
        layers.fully_connected(x, 2, biases_regularizer=layers.l1_regularizer(0.2), **penalties),
        layers.fully_connected(x[:, 0], 3, None, layers.layer_norm),
        layers.linear(x, 2, biases_initializer=None, scope="plain"),
        layers.embed_sequence(ids, 3, 2),
        layers.dropout(x, 0.7, seed=3),
        layers.dropout(x, is_training=False),
        layers.dropout(x, is_training=tf.constant(False)),
        layers.flatten(x),
        layers.one_hot_encoding(ids, 3),
        layers.softmax(x),
        layers.apply_regularization(layers.l1_l2_regularizer(0.3, 0.5), [x, x[0]]),
    ]
    return run(outputs), [each.shape.as_list() for each in outputs], layers.l2_regularizer(0.0)(x)


@case
def seeded_initializers():
    choices = [
        initializers.xavier_initializer(seed=1),
        layers.xavier_initializer_conv2d(uniform=False, seed=1),
        layers.variance_scaling_initializer(seed=1),
        layers.variance_scaling_initializer(1.5, "FAN_OUT", True, 1),
    ]
    for index, choice in enumerate(choices):
        for shape in ([], [3], [2, 3], [2, 1, 3]):
            tf.get_variable(f"v{index}_{len(shape)}", shape, initializer=choice)
    return run(tf.global_variables(), fill=False)


@case
def core_layers():
    x = unknown(numbers(2, 3, 2))
    shared = tf.layers.Dense(2)
    with tf.variable_scope("block"):
        outputs = [tf.layers.dense(x, 2), tf.layers.dense(x, 1, tf.tanh), shared(x)]
    with tf.variable_scope("block", reuse=True):
        outputs += [tf.layers.dense(x, 2), shared(x)]
    with tf.variable_scope("other", reuse=tf.AUTO_REUSE, regularizer=layers.l2_regularizer(0.1)):
        outputs += [tf.layers.dense(x, 2, name="query"), tf.layers.dense(-x, 2, name="query")]
    outputs += [
        tf.layers.conv1d(x, 2, 2),
        tf.layers.batch_normalization(x, training=True),
        tf.layers.dropout(x, 0.5, seed=1, training=False),
        tf.layers.flatten(tf.layers.max_pooling1d(x, 2, 1)),
        tf.keras.layers.Dense(2)(x),
        tf.keras.layers.LayerNormalization(name="norm")(x),
    ]
    updates = tf.get_collection(tf.GraphKeys.UPDATE_OPS)
    return run([outputs, tf.global_variables()], updates), x.shape[-1].value


@case
def random_field():
    results = []
    for length, lengths in ((4, [4, 2, 1, 0]), (1, [1, 1, 1, 1])):
        x, lengths = unknown(numbers(4, length, 3) * 3, 2), tf.constant(lengths)
        tags = unknown(np.arange(4 * length, dtype=np.int32).reshape(4, length) ** 2 % 5 % 3, 2)
        with tf.variable_scope(f"length_{length}"):
            likelihood, moves = crf.crf_log_likelihood(x, tags, lengths)
        best, score = crf.crf_decode(x, moves, lengths)
        results += [likelihood, best, score, crf.crf_log_norm(x, lengths, moves)]
        results += [crf.crf_unary_score(tags, lengths, x), tf.gradients(likelihood, x)]
        if length > 1:
            results += [crf.crf_binary_score(tags, lengths, moves), tf.gradients(likelihood, moves)]
            results += [crf.crf_sequence_score(x, tags, lengths, moves)]
    return run(results), crf.viterbi_decode(numbers(6, 3), numbers(3, 3))


@case
def recurrent_stack():
    x, lengths = unknown(numbers(2, 3, 2)), tf.constant([3, 2])
    forward = [rnn.LSTMBlockCell(2), rnn.DropoutWrapper(rnn.GRUCell(1))]
    backward = [rnn.BasicLSTMCell(1), rnn.LSTMBlockCell(1, 0.5, 0.1, use_peephole=True)]
    return run(
        rnn.stack_bidirectional_dynamic_rnn(
            forward, backward, x, dtype=tf.float32, sequence_length=lengths
        )
    )


@case
def fused_lstm():
    x, lengths = unknown(numbers(3, 3, 2), 2), tf.constant([3, 2, 0])
    backward = rnn.TimeReversedFusedRNN(rnn.LSTMBlockFusedCell(2, 0.5, 0.2, use_peephole=True))
    start = (tf.ones([3, 2]), tf.constant(numbers(3, 2)))
    outputs = [
        rnn.LSTMBlockFusedCell(2)(x, dtype=tf.float32),
        rnn.LSTMBlockFusedCell(2)(x, initial_state=start, sequence_length=lengths),
        backward(x, dtype=tf.float32, sequence_length=lengths),
    ]
    return run([outputs, tf.gradients([each[0] for each in outputs], x)])


@case
def streaming_metrics():
    scores, truth = tf.placeholder(tf.float32, [None]), tf.placeholder(tf.float32, [None])
    weights, guess, label = scores + 0.5, scores > 0.4, truth > 0.5
    table, classes = tf.stack([scores, truth, 1 - scores], 1), tf.cast(truth * 2.9, tf.int64)
    arguments = [
        ("accuracy precision recall true_positives true_negatives", (guess, label, weights)),
        ("false_positives false_negatives", (guess, label, weights)),
        ("auc", (scores, label, weights, 20)),
        ("precision_at_thresholds recall_at_thresholds", (scores, label, [0.3, 0.6])),
        ("sensitivity_at_specificity specificity_at_sensitivity", (scores, label, 0.6)),
        ("mean_absolute_error mean_squared_error root_mean_squared_error", (scores, truth)),
        ("covariance pearson_correlation", (scores, truth, weights)),
        ("mean_relative_error", (scores, truth, weights)),
        ("mean_iou", (tf.cast(guess, tf.int64), classes, 3)),
        ("recall_at_k sparse_precision_at_k sparse_recall_at_k", (table, classes, 2)),
        ("sparse_average_precision_at_k", (table, classes, 2)),
        ("mean", (scores, weights)),
        ("percentage_less", (scores, 0.4)),
        ("concat", (table,)),
    ]
    pairs = {
        name: getattr(metrics, f"streaming_{name}")(*given)
        for names, given in arguments
        for name in names.split()
    }
    pairs["by_keyword"] = metrics.streaming_pearson_correlation(labels=truth, predictions=scores)
    pairs["limited"] = metrics.streaming_concat(tf.transpose(table), axis=1, max_size=7)
    pairs["f1"] = metrics.f1_score(label, scores, weights)
    values, updates = metrics.aggregate_metric_map(pairs)
    values["one_batch"] = metrics.accuracy(tf.constant([1, 2]), tf.constant([1, 0]), [0.2, 0.6])
    batches = [{scores: abs(numbers(n)), truth: abs(numbers(n, 2)[:, 0])} for n in (5, 9)]
    return run(values, updates, batches)


def train_twice(make_step):
    """Trains a dense and a sparse variable of both kinds, on other rows in each step."""
    rows, loss = tf.placeholder(tf.int32, [None]), 0.0
    tf.train.get_or_create_global_step()
    for kind, use_resource in (("reference", False), ("resource", True)):
        dense = tf.get_variable(f"{kind}/dense", [2], use_resource=use_resource)
        table = tf.get_variable(f"{kind}/table", [3, 2], use_resource=use_resource)
        # The gradient does not read the variables, which an update may be changing meanwhile.
        loss += tf.reduce_sum((tf.gather(table, rows) + dense) * [0.5, -2.0])
    step = make_step(loss)
    return run(tf.trainable_variables(), step, [{rows: [0, 1, 1]}, {rows: [2]}])


def decay_only_first(loss):
    optimizer = opt.extend_with_decoupled_weight_decay(tf.train.AdagradOptimizer)
    optimizer = optimizer(weight_decay=0.1, learning_rate=0.2)
    first = tf.trainable_variables()[:1]
    return optimizer.apply_gradients(optimizer.compute_gradients(loss), decay_var_list=first)


STEPS = {
    "adam_w": lambda loss: opt.AdamWOptimizer(0.1, 0.2).minimize(loss),
    "momentum_w": lambda loss: opt.MomentumWOptimizer(0.1, 0.2, 0.9).minimize(loss),
    "decay_only_first": decay_only_first,
    "lazy_adam": lambda loss: opt.LazyAdamOptimizer(0.2).minimize(loss),
    "nadam": lambda loss: opt.NadamOptimizer(0.2).minimize(loss),
    "clip_by_global_norm": lambda loss: tf.contrib.estimator.clip_gradients_by_norm(
        tf.train.MomentumOptimizer(0.2, 0.9), 0.5
    ).minimize(loss),
    "create_train_op": lambda loss: training.create_train_op(
        loss,
        tf.train.GradientDescentOptimizer(0.2),
        transform_grads_fn=training.clip_gradient_norms_fn(0.5),
    ),
    "optimize_loss": lambda loss: layers.optimize_loss(
        loss,
        None,
        0.2,
        "Momentum",
        gradient_multipliers={"resource/table:0": 3.0},
        clip_gradients=0.5,
        learning_rate_decay_fn=lambda rate, step: rate / 2,
    ),
}
CASES.update({name: functools.partial(train_twice, step) for name, step in STEPS.items()})


@case
def hparams():
    values = training.HParams(rate=0.1, size=2, name="a", on=True, sizes=[1], anything=None)
    values.parse("rate=1, size=3,name=b c,on=false,sizes=[4, 5]").add_hparam("more", "x")
    values.parse_json('{"anything": 2.5, "rate": 2}').del_hparam("more")
    texts = ["size=0.5", "other=1", "size=1,size=2", "sizes=1", "size=[1]", "size", "on=maybe"]
    errors = [error_of(values.parse, text) for text in texts]
    settings = [("size", 0.5), ("name", 1), ("on", 1), ("rate", True), ("rate", "1"), ("other", 1)]
    errors += [error_of(values.set_hparam, *setting) for setting in settings]
    errors += [error_of(values.add_hparam, "size", 1), error_of(values.add_hparam, "none", [])]
    return str(values), repr(values), values.to_json(), values.get("no", 7), "on" in values, errors


@case
def finding_and_restoring():
    for name in ("a/w", "a/bw", "b/w", "w"):
        tf.get_variable(name, initializer=float(len(name)), trainable=name != "b/w")
    found = [
        framework.get_variables("a"),
        framework.get_trainable_variables(suffix="w"),
        framework.get_variables_by_name("w"),
        framework.get_variables_by_suffix("bw"),
        framework.get_variables_to_restore(["a", "b"], ["a/b"]),
        framework.filter_variables(tf.global_variables(), ["w"], ["^a"]),
        framework.filter_variables(tf.global_variables(), ["w"], reg_search=False),
    ]
    with tempfile.TemporaryDirectory() as folder, tf.Session() as session:
        session.run(tf.global_variables_initializer())
        path = tf.train.Saver(found[0]).save(session, f"{folder}/model")
        session.run([each.assign(0.0) for each in tf.global_variables()])
        framework.assign_from_checkpoint_fn(path, tf.global_variables(), True)(session)
        restored = session.run(tf.global_variables())
        saved = framework.list_variables(checkpoint_dir=folder)
        value = framework.load_variable(folder, "a/bw")
        is_newest = next(training.checkpoints_iterator(folder, timeout=0)) == path
    return [[each.name for each in group] for group in found], restored, saved, value, is_newest


@case
def tables_and_datasets():
    words, ids = tf.constant(["b", "z"]), tf.constant([1, 5], tf.int64)
    five = tf.data.Dataset.range(5)
    datasets = [
        five.apply(tf.contrib.data.batch_and_drop_remainder(2)),
        five.map(tf.range).apply(tf.contrib.data.padded_batch_and_drop_remainder(3, [None])),
        five.apply(tf.contrib.data.sloppy_interleave(tf.data.Dataset.range, 1)),
        five.apply(tf.contrib.data.map_and_batch(tf.square, 2, drop_remainder=True)),
    ]
    return run(
        [
            lookup.index_table_from_tensor(mapping=["a", "b"], num_oov_buckets=3).lookup(words),
            lookup.string_to_index(words, ["a", "b"]),
            lookup.index_to_string(ids, ["a", "b"]),
            lookup.HashTable(lookup.KeyValueTensorInitializer(words, ids), -1).lookup(words),
            [each.batch(99).make_one_shot_iterator().get_next() for each in datasets],
        ]
    )


@case
def sequence_loss():
    weights = tf.constant([[1.0, 0.5, 0.0], [2.0, 0.0, 0.0]])
    given = (tf.constant(numbers(2, 3, 4)), tf.constant([[0, 3, 1], [2, 2, 0]]), weights)
    options = ["1100", "1000", "0100", "0000", "0011", "0010"]
    loss = tf.contrib.seq2seq.sequence_loss
    return run([loss(*given, *(digit == "1" for digit in each)) for each in options])


@case
def summaries():
    with tempfile.TemporaryDirectory() as folder, tf.Session() as session:
        step = tf.placeholder(tf.int64, [])
        writer = summary.create_file_writer(folder)
        with writer.as_default(), summary.record_summaries_every_n_global_steps(2, step):
            summary.scalar("loss", tf.cast(step, tf.float32) / 4, step=step)
            summary.initialize(session=session)
            for number in range(3):
                session.run(summary.all_summary_ops(), {step: number})
            session.run(summary.flush())
        events = tf.train.summary_iterator(glob.glob(f"{folder}/events*")[0])
        return [(e.step, v.tag, v.simple_value) for e in events for v in e.summary.value]


@case
def predictor():
    x = tf.placeholder(tf.float32, [None])
    with tempfile.TemporaryDirectory() as folder, tf.Session() as session:
        tf.saved_model.simple_save(session, f"{folder}/model", {"x": x}, {"y": x * 2})
        predict = tf.contrib.predictor.from_saved_model(f"{folder}/model")
        return predict({"x": [1.0, 2.0]}), error_of(predict, {"z": [1.0]})


@case
def moved_private_paths():
    from tensorflow.contrib.tpu.python.tpu import tpu_function
    from tensorflow.python.estimator.model_fn import EstimatorSpec
    from tensorflow.python.framework import ops
    from tensorflow.python.ops import array_ops, control_flow_ops
    from tensorflow.python.ops.metrics_impl import _streaming_confusion_matrix

    matrix, update = _streaming_confusion_matrix(tf.constant([0, 1]), tf.constant([1, 1]), 2)
    chosen = control_flow_ops.cond(tf.constant(True), lambda: array_ops.stack([1]), lambda: [2])
    strategy = tf.contrib.distribute.MirroredStrategy(num_gpus=0)
    return [
        run([matrix, chosen], update),
        EstimatorSpec is tf.estimator.EstimatorSpec,
        isinstance(chosen, ops.Tensor),
        tpu_function.get_tpu_context().number_of_shards,
        strategy.num_replicas_in_sync,
    ]


@case
def old_python():
    arrays = [np.array([1.5], getattr(np, name)) for name in ("int", "float", "bool", "object")]
    others = [getattr(np, name)(arrays[1]) for name in ("asscalar", "product", "alltrue")]
    return [each.dtype.name for each in arrays], others, isinstance([], collections.Iterable)


@case
def old_arguments():
    generator = random.Random(1)
    draws = [generator.sample({1, 2, 3}, 2), generator.randint(0, 18 / 2), random.sample({4}, 1)]
    return draws, json.loads("1", encoding="utf-8"), str([np.float32(0.5), np.int64(2)])


@case
def keras_recurrent_layers():
    keras = tf.keras.layers
    with tf.variable_scope("tagger"):
        outputs = keras.Bidirectional(keras.LSTM(2, return_sequences=True))(
            unknown(numbers(1, 2, 3))
        )
        outputs = keras.RNN([keras.GRUCell(2), keras.GRUCell(2)])(outputs)
    return run(keras.Dense(2).apply(outputs))


@case
def private_paths():
    from tensorflow.python.keras import backend, layers
    from tensorflow.python.keras.engine.base_layer import Layer
    from tensorflow.python.keras.preprocessing.sequence import pad_sequences
    from tensorflow.python.training import training_ops
    from tensorflow.python.util import nest

    model = tf.keras.Sequential([layers.Dense(2, input_shape=[3]), layers.LayerNormalization()])
    variable = tf.Variable([1.0], trainable=False)
    step = training_ops.apply_gradient_descent(variable, 0.5, [1.0])
    same = [Layer is tf.keras.layers.Layer, backend.get_session is tf.keras.backend.get_session]
    nested = [nest.is_sequence([1]), framework.nest.is_sequence("a")]
    return run([model(unknown(numbers(1, 3))), step]), same, nested, pad_sequences([[1]], 2)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, float):
        return float(f"{value:.7g}")
    if isinstance(value, bytes):
        return value.decode()
    return [plain(each) for each in value] if isinstance(value, (list, tuple)) else value


def main():
    lines = []
    for name, function in CASES.items():
        with tf.Graph().as_default():
            try:
                result = plain(function())
            except Exception:
                result = {"failure": traceback.format_exc()}
        lines.append(f'"{name}": {json.dumps(result)}')
    with open(sys.argv[1], "w") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
