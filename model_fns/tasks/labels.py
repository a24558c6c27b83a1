"""The settings of the heads on an encoder, and the scale of a regression head's targets."""

import dataclasses
import functools
import math
from dataclasses import dataclass

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, map_rows
from seqsmith.data.row import column_in
from seqsmith.data.settings import Section, Settings, setting
from seqsmith.model_fns.tasks.classes import Classes, normalized_label

MAX_LABELS = 100_000
POOLER_SETTINGS = ("pooling", "pooler_activation", "pooler_stddev")
"""The keys of `HeadsConfig` that describe how a text becomes one vector."""


@dataclass(frozen=True, kw_only=True)
class HeadsConfig(Section):
    """The outputs of classification, regression and the other heads on an encoder."""

    section = "heads"

    labels: tuple[str, ...] = setting(
        (), "The classes, or names for the labels 0, 1 and so on. Default: the training data's."
    )
    regression_column: str | None = setting(None, "Column of numbers to predict beside a class.")
    classification_weight: float = setting(1.0, "Multiplies the cross-entropy.", least=0)
    regression_weight: float = setting(1.0, "Multiplies the squared error.", least=0)
    value_mean: float | None = setting(
        None, "Added to the regression head's output. Default: the training data's mean."
    )
    value_scale: float | None = setting(
        None,
        "Multiplies that head's output first. Default: the data's standard deviation.",
        least=1e-30,
    )
    pooling: str | None = setting(
        None,
        "How token vectors are pooled. decoder is BART's way: the decoder's state at the last "
        "token. Default: first if the text starts with [CLS], else mean.",
        choices=("first", "mean", "decoder"),
    )
    pooler_activation: str = setting(
        "tanh", "Follows the dense layer on the pooled vector.", choices=("tanh", "relu")
    )
    pooler_stddev: float | None = setting(
        None, "Standard deviation of that layer's kernel, if it is new. Default: Glorot's.", least=0
    )
    one_logit: bool = setting(
        False,
        "Classify into two classes by the sigmoid of one logit, which is the second class's. A "
        "checkpoint with such a head switches it on.",
    )
    decimal_commas: bool = setting(
        True,
        "Read the label 1,0 as the class 1, as older classifiers were trained. New runs and other "
        "projects' checkpoints switch it off.",
    )
    per_class: bool = setting(False, "Evaluate each class's precision, recall and F1 too.")
    threshold: float = setting(
        0.5, "multi_label: the least probability of a predicted label.", least=0, most=1
    )
    separator: str | None = setting(
        None, "multi_label: what joins the labels in a cell. Default: a comma, semicolon or bar."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.labels) == 1 or len(set(map(normalized_label, self.labels))) < len(self.labels):
            raise InputError('heads.labels needs two or more different names, as ["no","yes"].')

    @functools.cached_property
    def classes(self) -> Classes:
        return Classes(self.labels)

    def has_scale_like(self, mean: float, scale: float) -> bool:
        """Returns whether targets with this mean and standard deviation suit the regressor."""
        if self.value_scale is None:
            return False
        is_near = abs(mean - (self.value_mean or 0)) < self.value_scale
        return is_near and self.value_scale / 2 < scale < 2 * self.value_scale


def heads_keys_except(*names: str) -> tuple[str, ...]:
    """Returns the `refused_keys` of a task that reads only these keys of the section."""
    fields = dataclasses.fields(HeadsConfig)
    return tuple(f"heads.{field.name}" for field in fields if field.name not in names)


def target_statistics(data: Data, column: str, inherited: HeadsConfig) -> Settings:
    """Returns the targets' mean and standard deviation, as settings.

    They are left out if the checkpoint's are close, so that its regression head is kept.
    """
    # Welford's method stays accurate when the mean is large.
    count, mean, squares = 0, 0.0, 0.0
    for value in map_rows(lambda row: row.number(column_in(row, column, 1)), data):
        before = mean
        count += 1
        mean += (value - before) / count
        squares += (value - before) * (value - mean)
    scale = math.sqrt(squares / (count or 1)) or 1.0
    if inherited.has_scale_like(mean, scale):
        return {}
    return {"heads.value_mean": mean, "heads.value_scale": scale}
