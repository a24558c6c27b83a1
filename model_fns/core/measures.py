"""Losses and metrics as (total, weight) pairs that are divided once, at the very end."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass

import tensorflow as tf

from seqsmith.data.errors import InputError


@dataclass(frozen=True)
class Mean:
    """sum(total) / sum(weight) over every row of a step or an evaluation; 0 if the weight is 0.

    Attributes:
        total: [batch], each row's sum.
        weight: [batch] or a scalar: what each row counts for, such as its number of tokens.
        transform: Applied to the quotient, as `tf.exp` is for perplexity.
    """

    total: tf.Tensor
    weight: tf.Tensor | float = 1.0
    _: KW_ONLY
    transform: Callable[[tf.Tensor], tf.Tensor] | None = None


@dataclass(frozen=True)
class Loss(Mean):
    """A mean that training minimises, times `coefficient`.

    Compute its weight from the batch alone: micro-batches need it before their forward passes.
    """

    _: KW_ONLY
    coefficient: tf.Tensor | float = 1.0


class Measures:
    """What a task measured on one batch, in a form that can be summed over anything."""

    def __init__(
        self,
        means: Mapping[str, Mean],
        row_weights: tf.Tensor,
        kept: Mapping[str, tf.Tensor] | None = None,
    ) -> None:
        """`row_weights` is float32 [batch]; a row of weight 0 adds nothing, even if it is NaN."""
        _check(means, row_weights)
        self._means = dict(means)
        self.kept = dict(kept or {})
        """The state that the task carries to the next batch, each [batch, ...]."""
        self.coefficients = [m.coefficient if isinstance(m, Loss) else 0.0 for m in means.values()]
        self.losses = [i for i, mean in enumerate(means.values()) if isinstance(mean, Loss)]

        def weighted(x: tf.Tensor | float) -> tf.Tensor:
            return tf.math.multiply_no_nan(tf.cast(x, tf.float32), row_weights)

        self.totals = [weighted(mean.total) for mean in means.values()]
        """For each mean, float32 [batch]."""
        weights = [weighted(mean.weight) for mean in means.values()]
        self.weights = tf.stop_gradient(tf.stack(weights, 1))
        """float32 [batch, means]."""

    def by_row(self) -> tf.Tensor:
        """float32 [batch, 2, means]: totals, then weights."""
        return tf.stack([tf.stack(self.totals, 1), self.weights], 1)

    def finish(self, sums: tf.Tensor) -> dict[str, tf.Tensor]:
        """From `by_row` summed over all rows, [2, means], to each result and the total `loss`."""
        quotients = tf.unstack(tf.math.divide_no_nan(sums[0], sums[1]), len(self._means))
        results = {
            name: mean.transform(value) if mean.transform else value
            for (name, mean), value in zip(self._means.items(), quotients, strict=True)
        }
        results.pop("loss", None)
        return {"loss": sum(self.coefficients[i] * quotients[i] for i in self.losses), **results}


def _check(means: Mapping[str, Mean], row_weights: tf.Tensor) -> None:
    for name, mean in means.items():
        if not isinstance(mean, Mean):
            raise InputError(f"measure() gave {name!r} as {type(mean).__name__}: use Mean or Loss.")
        for part, value in (("total", mean.total), ("weight", mean.weight)):
            shape = tf.convert_to_tensor(value).shape
            is_scalar_weight = part == "weight" and shape.rank == 0
            if not is_scalar_weight and not shape.is_compatible_with(row_weights.shape):
                raise InputError(
                    f"The {part} of {name!r} has the shape {shape}, but needs a batch axis and no "
                    "other. Sum within each row, and leave the sum over rows to Seqsmith."
                )
    losses = [name for name, mean in means.items() if isinstance(mean, Loss)]
    if not losses:
        raise InputError("measure() gave no Loss, so there is nothing to minimise.")
    if "loss" in means and losses != ["loss"]:
        raise InputError('"loss" is the name of the sum of all losses. Rename that entry.')
