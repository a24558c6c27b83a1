"""Metrics over all (target, prediction) pairs. Slow imports are put off until needed."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

CLASSIFICATION_METRICS = ("f1", "mcc")
MULTI_LABEL_METRICS = ("micro_f1", "macro_f1")
REGRESSION_METRICS = ("pearson", "spearman")
_OF_EACH_CLASS = ("precision", "recall", "f1")


def classification_metrics(pairs: Sequence[tuple[int, int]], classes: int) -> dict[str, float]:
    """Returns `mcc` and `f1`. With over two classes, `f1` is the mean over those that occur."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    targets, predicted = np.transpose(pairs)
    average = "binary" if classes == 2 else "macro"  # Binary F1 is that of the second class.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns if there is one class, where both are 0.
        f1 = f1_score(targets, predicted, average=average, zero_division=0)
        return {"f1": float(f1), "mcc": float(matthews_corrcoef(targets, predicted))}


def multi_label_metrics(targets: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """Returns both F1 scores of two arrays of 0 and 1, [rows, classes].

    `macro_f1` is the mean over all classes. One that is never true or predicted counts as 0.
    """
    from sklearn.metrics import f1_score

    return {
        f"{average}_f1": float(f1_score(targets, predicted, average=average, zero_division=0))
        for average in ("micro", "macro")
    }


def per_class_names(labels: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{metric}/{label}" for label in labels for metric in _OF_EACH_CLASS)


def per_class_metrics(
    targets: ArrayLike, predicted: ArrayLike, labels: Sequence[str]
) -> dict[str, float]:
    """Returns each class's precision, recall and F1, which are 0 where they are undefined.

    Both arrays hold indices of `labels`, [rows], or else 0 and 1, [rows, classes].
    """
    from sklearn.metrics import precision_recall_fscore_support

    *scores, _ = precision_recall_fscore_support(
        targets, predicted, labels=np.arange(len(labels)), zero_division=0
    )
    return dict(zip(per_class_names(labels), np.transpose(scores).ravel().tolist(), strict=True))


def regression_metrics(pairs: Sequence[tuple[float, float]]) -> dict[str, float]:
    """Returns both correlations, which are NaN if the targets or predictions are constant."""
    from scipy.stats import pearsonr, spearmanr

    columns = np.transpose(pairs)
    if not (np.isfinite(columns).all() and np.ptp(columns, 1).all()):
        return dict.fromkeys(REGRESSION_METRICS, math.nan)
    return {"pearson": float(pearsonr(*columns)[0]), "spearman": float(spearmanr(*columns)[0])}
