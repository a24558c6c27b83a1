"""SQuAD's exact match and F1 (Rajpurkar et al., 2016, arXiv:1606.05250; 2018, arXiv:1806.03822)."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

ANSWER_METRICS = ("exact_match", "f1")
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")


def answer_metrics(pairs: Iterable[tuple[Sequence[str], str]]) -> dict[str, float]:
    """Returns both metrics on 0-100, given each question's references and its prediction.

    A question without references is unanswerable. The official scripts differ on a reference such
    as "the", of which normalising leaves nothing. Data with any unanswerable question is scored as
    version 2.0 does, and other data as version 1.1 does.
    """
    version_1, version_2 = np.zeros(2), np.zeros(2)
    questions, has_unanswerable = 0, False
    for references, prediction in pairs:
        questions += 1
        has_unanswerable |= not references
        predicted = _normalized_words(prediction)
        expected = [_normalized_words(reference) for reference in references]
        version_1 += _best_match(expected, predicted)
        if any(expected):
            version_2 += _best_match([words for words in expected if words], predicted)
        else:
            version_2 += not predicted
    means = 100 * (version_2 if has_unanswerable else version_1) / max(questions, 1)
    return dict(zip(ANSWER_METRICS, means.tolist(), strict=True))


def _normalized_words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()


def _best_match(references: list[list[str]], predicted: list[str]) -> tuple[bool, float]:
    """Returns whether any reference equals the prediction, and the highest F1 of their words."""
    f1 = 0.0
    for words in references:
        if shared := (Counter(words) & Counter(predicted)).total():
            f1 = max(f1, 2 * shared / (len(words) + len(predicted)))
    return predicted in references, f1
