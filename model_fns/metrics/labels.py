"""Metrics that need every (wanted, predicted) pair. The libraries are slow to import."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

CLASSIFICATION_METRICS = ("f1", "mcc")
REGRESSION_METRICS = ("pearson", "spearman")


def classification_metrics(pairs: Sequence[tuple[int, int]], classes: int) -> dict[str, float]:
    """`f1` is that of the second class of two; of more, the mean over those that occur."""
    from sklearn.metrics import f1_score, matthews_corrcoef

    wanted, predicted = np.transpose(pairs)
    average = "binary" if classes == 2 else "macro"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About a single class, for which both are 0.
        f1 = f1_score(wanted, predicted, average=average, zero_division=0)
        return {"f1": float(f1), "mcc": float(matthews_corrcoef(wanted, predicted))}


def regression_metrics(pairs: Sequence[tuple[float, float]]) -> dict[str, float]:
    """Both are NaN if either side is constant."""
    from scipy.stats import pearsonr, spearmanr

    sides = np.transpose(pairs)
    if not (np.isfinite(sides).all() and np.ptp(sides, 1).all()):
        return dict.fromkeys(REGRESSION_METRICS, math.nan)
    return {"pearson": float(pearsonr(*sides)[0]), "spearman": float(spearmanr(*sides)[0])}
