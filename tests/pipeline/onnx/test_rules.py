"""Single ops against TensorFlow, where the two formats differ in some corner."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

from seqsmith.model_fns.core.draws import philox_words
from seqsmith.pipeline.onnx.builder import Builder, Port
from seqsmith.pipeline.onnx.operation import onnx_dtype
from seqsmith.pipeline.onnx.rules import RULES
from seqsmith.pipeline.onnx.translation import Translator

pytestmark = pytest.mark.every_tensorflow

BLOCK = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
SIGNED = np.arange(-7, 8, dtype=np.int32)


def convert(function, *arrays):
    """Converts a function of tensors whose ranks are known, but not their sizes."""
    with tf.Graph().as_default():
        inputs = [tf.compat.v1.placeholder(x.dtype, [None] * x.ndim) for x in arrays]
        output = function(*inputs)
    graph = Builder()
    ports = [Port(graph.placeholder(), onnx_dtype(x.dtype), x.shape.as_list()) for x in inputs]
    [result] = Translator(graph, RULES).run(inputs, [port.value for port in ports], [output])
    outputs = {"result": Port(result, onnx_dtype(output.dtype), output.shape.as_list())}
    return graph.model(ports, outputs, [port.value.name for port in ports])[0]


def assert_as_in_tensorflow(function, *arrays):
    arrays = [np.asarray(x) for x in arrays]
    model = convert(function, *arrays)
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    pairs = zip(session.get_inputs(), arrays, strict=True)
    [found] = session.run(None, {port.name: x.astype(onnx_dtype(x.dtype)) for port, x in pairs})
    expected = function(*map(tf.constant, arrays)).numpy()
    assert found.shape == np.shape(expected)
    np.testing.assert_array_equal(found, expected)


SLICES = [
    *(np.s_[1], np.s_[-1], np.s_[:, 1:], np.s_[:, :-1], np.s_[:, 2:1], np.s_[:, -9:9]),
    *(np.s_[..., 0], np.s_[..., None], np.s_[None, ..., None, 1:3], np.s_[1, None, :, -2]),
    *(np.s_[0, ..., 2, None, -1], np.s_[1, 2, 3, 4], np.s_[:, :, :, :, ...], np.s_[None, 0, 1:2]),
]


@pytest.mark.parametrize("index", SLICES, ids=str)
def test_slices(index):
    assert_as_in_tensorflow(lambda x: x[index], BLOCK)


@pytest.mark.parametrize("at", [-2, 0, 2])
def test_slices_whose_bounds_are_computed(at):
    assert_as_in_tensorflow(lambda x, i: x[:, i, None, i:, : i + 1], BLOCK, np.int32(at))


@pytest.mark.parametrize("extra", [(), (6,), (6, 2)])
@pytest.mark.parametrize(("batch_axes", "axis"), [(0, 2), (1, 1), (1, 2), (1, -1), (2, 2), (2, 3)])
def test_gathers(batch_axes, axis, extra):
    shape = BLOCK.shape[:batch_axes] + extra
    indices = np.random.RandomState(0).randint(BLOCK.shape[axis], size=shape, dtype=np.int32)
    assert_as_in_tensorflow(
        lambda x, i: tf.gather(x, i, axis=axis, batch_dims=batch_axes), BLOCK, indices
    )


@pytest.mark.parametrize("divisor", [3, -3, 1])
@pytest.mark.parametrize("operator", [tf.math.floordiv, tf.math.floormod])
def test_division_rounds_down(operator, divisor):
    assert_as_in_tensorflow(operator, SIGNED, np.int32(divisor))


def test_a_shift_keeps_the_sign():
    assert_as_in_tensorflow(lambda x: tf.bitwise.right_shift(x, 2), SIGNED)


@pytest.mark.parametrize("key", [0, 2**63 - 1, 0x1234567_89ABCDEF])
@pytest.mark.parametrize(("counter", "first_row"), [(0, 0), (7, 3), (2**40 + 1, 2**31 - 1)])
def test_random_bits(key, counter, first_row):
    """With the last row, the number of a block passes 2 ** 32."""
    assert_as_in_tensorflow(
        lambda counter, first_row, rows: philox_words((key, counter, first_row), rows, 9),
        *(np.int64(counter), np.int32(first_row), np.int32(3)),
    )


@pytest.mark.parametrize("size", [2048, 2101])
@pytest.mark.parametrize("distinct", [1, 3, 500, 10**6])
def test_a_vocabulary_is_searched_by_blocks_with_ties_in_order(size, distinct):
    x = -np.random.RandomState(0).randint(distinct, size=[3, 2, size]).astype(np.float32) - 1
    x[0, 0, -1] = 0  # In the last block, which may be a short one.

    def search(x):
        x = tf.ensure_shape(x, [None, 2, size])
        values, indices = tf.math.top_k(x, 4)
        best = tf.argmax(x, -1, tf.int32)[..., None]
        return tf.concat([tf.cast(values, tf.int32), indices, best], -1)

    assert "ReduceMax" in [node.op_type for node in convert(search, x).graph.node]
    assert_as_in_tensorflow(search, x)


TIED = np.array([[1, 3, 3, 0, 3, 1], [2, 2, 2, 2, 2, 2]], np.float32)
CORNERS = {
    "the first of equal maxima": lambda x: tf.argmax(x, -1),
    "equal values in their order": lambda x: tf.math.top_k(x, 4).indices,
    "a reduction over no axis": lambda x: tf.reduce_sum(x, []),
    "all and any": lambda x: tf.reduce_all(x > 1, 1) & tf.reduce_any(x > 1),
    "a choice of booleans": lambda x: tf.where(x > 2, x > 5, x > 0),
    "a choice of rows": lambda x: tf.compat.v1.where(x[:, 0] > 1, x, -x),
    "no NaN": lambda x: tf.math.multiply_no_nan(1 / x, x) + tf.math.divide_no_nan(x, x),
    "a reshape to nothing": lambda x: tf.reshape(x[:0], [tf.shape(x)[1], 0]),
    "padding": lambda x: tf.pad(x, [[1, 0], [2, 3]], constant_values=-1),
    "an index outside the classes": lambda x: tf.one_hot(tf.cast(x, tf.int32) - 1, 2),
    "an exclusive sum": lambda x: tf.cumsum(x, 1, exclusive=True, reverse=True),
    "a repeated index": lambda x: tf.tensor_scatter_nd_min(x, [[0, 1], [0, 1]], [-1.0, 9.0]),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corners(name):
    assert_as_in_tensorflow(CORNERS[name], TIED)


@pytest.mark.parametrize("times", [0, 3])
def test_nested_loops_that_swap_and_keep_their_variables(times):
    def function(x, times):
        def inner(i, a, b, kept):
            _, a, b = tf.while_loop(lambda j, *_: j < i, lambda j, a, b: (j + 1, b, a), (0, a, b))
            return i + 1, a + kept * 2, b, kept

        _, a, b, kept = tf.while_loop(lambda i, *_: i < times, inner, (0, x, -x, x + 1))
        return tf.stack([a, b, kept])

    assert_as_in_tensorflow(function, TIED, np.int32(times))


@pytest.mark.parametrize(
    "function", [tf.math.lgamma, lambda x: x[::2], lambda x: tf.one_hot([1], 2, axis=0)]
)
def test_what_has_no_rule_is_not_converted_wrongly(function):
    with pytest.raises(NotImplementedError):
        convert(function, TIED)
