"""Rounds weights to int8, and names the arrays that a converted graph reads."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.model_fns.networks.layout import PER_TOKEN_WEIGHTS
from seqsmith.pipeline.jobs.loading import Model

KERNEL, SCALES = ":int8", ":scales"
"""What follows a weight's name in the names of the arrays that a product takes."""
ROWS, ROW_SCALES = ":int8_rows", ":row_scales"
"""Likewise for a lookup in a table."""
BALANCE = ":balance"
"""What follows the name of a norm's gain in that of the factors which `balance` gives."""
AFTER = "@"
"""In `TABLE@GAIN`, the table's columns are multiplied by the gain's balance."""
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


def balance(gain: np.ndarray) -> np.ndarray:
    """Returns the factors, [hidden], to move from a norm's output into the product after it.

    A few channels of T5's last norm have 60 times the usual gain, and would leave the others two
    bits. As in SmoothQuant (Xiao et al., 2022), the weights take over half of that range.
    """
    usual = np.median(np.abs(gain)) or 1
    return np.sqrt(np.maximum(np.abs(gain) / usual, 1)).astype(np.float32)


def needed_arrays(model: Model, names: Collection[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the arrays with these names, and holds only one weight at a time."""
    missing, export = set(names), model.job.export
    if not missing:
        return
    read = export.arrays if export else model.weights
    balances = {}
    if any(name.endswith(BALANCE) for name in names):
        balances = {name: balance(x) for name, x in read() if name + BALANCE in missing}
    for name, weight in read():
        arrays = {name: weight}
        if name in balances:
            arrays[name + BALANCE] = balances[name]
        if name + ROWS in missing:
            columns, arrays[name + ROW_SCALES] = quantize(weight.T)
            arrays[name + ROWS] = columns.T
        for stem, factors in [(name, 1), *((name + AFTER + k, x) for k, x in balances.items())]:
            if stem + KERNEL in missing:
                kernel = (weight * factors).T if is_table(name) else weight
                arrays[stem + KERNEL], arrays[stem + SCALES] = quantize(kernel)
        for found in sorted(missing & arrays.keys()):
            missing.remove(found)
            yield found, arrays[found]
    if missing:
        raise InputError(
            f"{model.name} lacks {re.split('[:@]', min(missing))[0]}, which its predictions do not "
            "need. Use the checkpoint that it was exported from, with --precision int8 if you like."
        )
