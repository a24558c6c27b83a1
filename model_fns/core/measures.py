"""Losses and metrics as (total, weight) pairs that are divided once, at the very end."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf


@dataclass(frozen=True)
class Mean:
    """Reports a metric: sum(total) / sum(weight) over all rows of a step or an evaluation.

    Seqsmith sums both parts over rows, micro-batches and devices and divides once, so the result
    does not depend on the batch size. Filler rows add nothing, and a total weight of 0 gives 0.

    Attributes:
        total: Each row's sum, [batch], such as its number of correct tokens. Do not sum over rows.
        weight: What each row counts for, [batch] or a scalar, such as its number of tokens.
            Compute it from the batch alone, for the reason that `Loss` gives.
        transform: A function to apply after the division, such as `tf.exp` for perplexity.
        higher_is_better: Which way the metric improves, for when it is a run's `eval.metric`.
            Without it, such a run guesses from the metric's name, and warns.
    """

    total: tf.Tensor
    weight: tf.Tensor | float = 1.0
    _: KW_ONLY
    transform: Callable[[tf.Tensor], tf.Tensor] | None = None
    higher_is_better: bool | None = None


@dataclass(frozen=True)
class Loss(Mean):
    """Reports a `Mean` that training minimises. Gradients flow through `total` only.

    Compute `weight` from the batch alone, as from a padding mask, and not from the model's output.
    Each micro-batch's gradient is divided by the weight of the whole batch, so that weight is
    needed first. If it depends on the model, each step costs an extra forward pass over the
    whole batch at once, which can take the memory that micro-batches are meant to save.

    Attributes:
        coefficient: A scalar that multiplies this loss in the sum that is minimised, `loss`. The
            value under this loss's own name is reported without it, and `transform` changes only
            that value.
    """

    _: KW_ONLY
    higher_is_better: bool | None = False
    coefficient: tf.Tensor | float = 1.0


class Measures:
    """Holds a task's losses and metrics for one batch, in a form that can be summed.

    Attributes:
        totals: Each mean's total, float32 [batch].
        weights: The means' weights, float32 [batch, means].
        next_state: The state that the task carries to the next batch, each [batch, ...].
    """

    def __init__(
        self,
        means: Mapping[str, Mean],
        row_weights: tf.Tensor,
        next_state: Mapping[str, tf.Tensor] | None = None,
    ) -> None:
        """Weights the rows by `row_weights`, [batch]. A row of weight 0 adds nothing, even NaN."""
        _check(means, row_weights)
        self._means = dict(means)
        self.next_state = dict(next_state or {})
        self.coefficients = [m.coefficient if isinstance(m, Loss) else 0.0 for m in means.values()]
        self.losses = [i for i, mean in enumerate(means.values()) if isinstance(mean, Loss)]

        def weighted(x: tf.Tensor | float) -> tf.Tensor:
            return tf.math.multiply_no_nan(tf.cast(x, tf.float32), row_weights)

        self.totals = [weighted(mean.total) for mean in means.values()]
        weights = [weighted(mean.weight) for mean in means.values()]
        self.weights = tf.stop_gradient(tf.stack(weights, 1))

    def directions(self) -> dict[str, bool | None]:
        """Returns whether higher is better, or None if undeclared, for each result of `finish`."""
        return {"loss": False} | {name: mean.higher_is_better for name, mean in self._means.items()}

    def by_row(self) -> tf.Tensor:
        """Returns the totals and then the weights, as float32 [batch, 2, means]."""
        return tf.stack([tf.stack(self.totals, 1), self.weights], 1)

    def finish(self, sums: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns each mean and the total `loss`, given `by_row` summed over rows, [2, means]."""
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
