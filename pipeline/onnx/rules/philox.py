"""Converts TensorFlow's random bits, so that a converted model draws the same numbers.

The generator is Philox-4x32-10 (Salmon et al., 2011). Each 32-bit word is held in a uint64.
"""

import numpy as np

from seqsmith.pipeline.onnx.builder import Builder, Value, element_type
from seqsmith.pipeline.onnx.operation import Operation, Rule

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10
_WORD = 2**32


def _halves(graph: Builder, x: Value) -> list[Value]:
    """Returns the low and the high word."""
    low = graph.BitwiseAnd(x, np.uint64(_WORD - 1))
    return [low, graph.BitShift(x, np.uint64(32), direction="RIGHT")]


def _random_words(graph: Builder, op: Operation) -> Value:
    """Returns signed words. The counter's first half numbers the blocks of 4, and cannot wrap."""
    shape, _, counter, _ = op.inputs
    blocks = graph.Range(0, graph.Div(graph.ReduceProd(shape, keepdims=0), 4), 1)
    halves = graph.Add(blocks, graph.Gather(counter, 0)), graph.Gather(counter, 1)
    unsigned = [graph.Cast(half, to=element_type(np.uint64)) for half in halves]
    words = [*_halves(graph, unsigned[0]), *_halves(graph, unsigned[1])]
    key = divmod(op.constant(1)[0], _WORD)[::-1]
    for number in range(_ROUNDS):
        keys = [np.uint64((k + number * s) % _WORD) for k, s in zip(key, _KEY_STEPS, strict=True)]
        first = _halves(graph, graph.Mul(words[0], np.uint64(_MULTIPLIERS[0])))
        second = _halves(graph, graph.Mul(words[2], np.uint64(_MULTIPLIERS[1])))
        words = [
            graph.BitwiseXor(graph.BitwiseXor(second[1], words[1]), keys[0]),
            second[0],
            graph.BitwiseXor(graph.BitwiseXor(first[1], words[3]), keys[1]),
            first[0],
        ]
    signed = [graph.Cast(word, to=element_type(np.int32)) for word in words]
    by_block = graph.Transpose(graph.Reshape(graph.Concat(*signed, axis=0), [4, -1]))
    return graph.Cast(graph.Reshape(by_block, shape), to=element_type(np.int64))


RULES: dict[str, Rule] = {"StatelessRandomUniformFullIntV2": _random_words}
