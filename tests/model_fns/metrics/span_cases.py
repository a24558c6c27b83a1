"""Random tags and answers, and the script that records other scorers' values for them.

    python tests/model_fns/metrics/span_cases.py

needs seqeval, and transformers 4 for its `squad_metrics`, which is SQuAD 2.0's official script.
"""

import json
import pathlib
import random
import types

RECORDED = pathlib.Path(__file__).with_name("span_recorded.json")
_TYPES = ("PER", "LOC", "WORK-OF-ART")
_WORDS = ["The", "a", "an", "Cat", "cat,", "dog's", "(dogs)", "1,000", "1000", "café", "CAFÉ", "—"]
_WORDS += ["the-end", "北京", "。", "!", "a.m.", "thé"]
TAG_SETS = {
    "IOB": [f"{letter}-{kind}" for letter in "BI" for kind in _TYPES],
    "IO": [f"I-{kind}" for kind in _TYPES],
    "IOBES": [f"{letter}-{kind}" for letter in "BIES" for kind in _TYPES],
    "untyped": ["B", "I"],
    "bare types": ["PER", "LOC"],
}


def _pick(generator, items):
    # Only `random()` is promised to give the same numbers in every version of Python.
    return items[int(generator.random() * len(items))]


def tag_pairs(name):
    """Returns (tags, predictions) of 200 sentences, with every order of tags, legal or not."""
    generator, choices = random.Random(0), [*TAG_SETS[name], "O", "O"]
    pairs = []
    for number in range(200):
        tags = [_pick(generator, choices) for _ in range(1 + number % 9)]
        pairs.append((tags, [_pick(generator, [x, x, x, _pick(generator, choices)]) for x in tags]))
    return pairs


def answer_pairs():
    """Returns (references, prediction) of 400 questions, a quarter of them unanswerable."""
    generator = random.Random(0)

    def text(lengths):
        return "  ".join(_pick(generator, _WORDS) for _ in range(_pick(generator, lengths)))

    return [([text([1, 1, 2, 4]) for _ in range(n % 4)], text([0, 1, 1, 3])) for n in range(400)]


def record():
    from seqeval import metrics
    from transformers.data.metrics.squad_metrics import squad_evaluate

    found = {}
    for name in TAG_SETS:
        columns = [list(column) for column in zip(*tag_pairs(name), strict=True)]
        names = ("accuracy", "precision", "recall", "f1")
        found[name] = {x: float(getattr(metrics, f"{x}_score")(*columns)) for x in names}
    questions = [
        types.SimpleNamespace(qas_id=number, answers=[{"text": text} for text in references])
        for number, (references, _) in enumerate(answer_pairs())
    ]
    scores = squad_evaluate(questions, dict(enumerate(text for _, text in answer_pairs())))
    found["squad"] = {"exact_match": scores["exact"], "f1": scores["f1"]}
    RECORDED.write_text(json.dumps(found, indent=2) + "\n")


if __name__ == "__main__":
    record()
