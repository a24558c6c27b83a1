"""Metrics over all (target, prediction) pairs. Slow imports are put off until needed."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

CLASSIFICATION_METRICS = ("f1", "mcc")
REGRESSION_METRICS = ("pearson", "spearman")


def classification_metrics(pairs: Sequence[tuple[int, int]], classes: int) -> dict[str, float]:
    """Returns `mcc` and `f1`. With over two classes, `f1` is the mean over those that occur."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    targets, predicted = np.transpose(pairs)
    average = "binary" if classes == 2 else "macro"  # Binary F1 is that of the second class.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns if there is one class, where both are 0.
        f1 = f1_score(targets, predicted, average=average, zero_division=0)
        return {"f1": float(f1), "mcc": float(matthews_corrcoef(targets, predicted))}


def regression_metrics(pairs: Sequence[tuple[float, float]]) -> dict[str, float]:
    """Returns both correlations, which are NaN if the targets or predictions are constant."""
    from scipy.stats import pearsonr, spearmanr

    columns = np.transpose(pairs)
    if not (np.isfinite(columns).all() and np.ptp(columns, 1).all()):
        return dict.fromkeys(REGRESSION_METRICS, math.nan)
    return {"pearson": float(pearsonr(*columns)[0]), "spearman": float(spearmanr(*columns)[0])}
