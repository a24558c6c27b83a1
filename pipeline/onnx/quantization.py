"""Rounds weights to int8, and names the arrays that a converted graph reads."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.model_fns.networks.layout import PER_TOKEN_WEIGHTS
from seqsmith.pipeline.jobs.loading import Model

KERNEL, ROWS, SCALES = ":int8", ":int8_rows", ":scales"
"""What follows a weight's name in the names of its arrays. The float32 array has its own name."""
_LAYER_KERNEL = re.compile(r"(en|de)coder/layer_\d+/.*/kernel")
_LARGEST = 127


def quantize(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 [inputs, outputs] and float32 scales, [outputs], whose product is `kernel`.

    An x86 processor without VNNI adds the products of two neighbouring inputs in 16 bits, and
    saturates. Inputs go up to 255, so two neighbours of one sign must not add up to more than 128.
    That costs less than half a bit, where the usual cure, 7-bit weights, costs a whole one.
    """
    even, odd = kernel[:-1:2], kernel[1::2]
    largest = np.maximum(np.abs(kernel).max(0), np.abs(even + odd).max(0, initial=0))
    scales = np.where(largest > 0, largest / _LARGEST, 1).astype(np.float32)
    return np.rint(kernel / scales).astype(np.int8), scales


def is_table(name: str) -> bool:
    """Returns whether a weight is [vocabulary, hidden], and not [inputs, outputs]."""
    return name in PER_TOKEN_WEIGHTS and name.endswith("/weights")


def is_quantized(name: str) -> bool:
    """Returns whether a weight is stored in int8. Heads, norms and positions are small."""
    return is_table(name) or bool(_LAYER_KERNEL.fullmatch(name))


def int8_arrays(name: str, weight: np.ndarray) -> dict[str, np.ndarray]:
    """Returns a weight as a product takes it, with its scales, and as a lookup takes it."""
    kernel, scales = quantize(weight.T if is_table(name) else weight)
    return {name + KERNEL: kernel, name + SCALES: scales, name + ROWS: kernel.T}


def needed_arrays(model: Model, names: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the arrays with these names, and holds only one weight at a time."""
    missing, export = set(names), model.job.export
    if not missing:
        return
    for name, weight in export.arrays() if export else model.weights():
        arrays = {name: weight}
        if missing & {name + KERNEL, name + ROWS}:
            arrays |= int8_arrays(name, weight)
        for found in sorted(missing & arrays.keys()):
            missing.remove(found)
            yield found, arrays[found]
    if missing:
        raise InputError(
            f"{model.name} lacks {min(missing).partition(':')[0]}, which its predictions do not "
            "need. Use the checkpoint that it was exported from, with --precision int8 if you like."
        )
