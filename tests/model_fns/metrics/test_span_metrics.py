"""The metrics of entities and of answers, against seqeval's and SQuAD's scripts."""

import json

import pytest

from seqsmith.model_fns.metrics.answers import answer_metrics
from seqsmith.model_fns.metrics.entities import find_entities, marks_entities, tag_metrics
from tests.model_fns.metrics.span_cases import RECORDED, TAG_SETS, answer_pairs, tag_pairs

EXPECTED = json.loads(RECORDED.read_text())


@pytest.mark.parametrize("scheme", TAG_SETS)
def test_entity_metrics_are_those_of_seqeval(scheme):
    assert tag_metrics(tag_pairs(scheme)) == pytest.approx(EXPECTED[scheme], abs=1e-12)


def test_no_entities_give_zero():
    expected = {"accuracy": 1, "precision": 0, "recall": 0, "f1": 0}
    assert tag_metrics([(["O"], ["O"]), ([], [])]) == expected


def test_bilou_is_read_as_iobes():
    found = find_entities(["U-PER", "U-PER", "B-LOC", "I-LOC", "L-LOC", "O"])
    assert found == [("PER", 0, 1), ("PER", 1, 2), ("LOC", 2, 5)]


def test_parts_of_speech_mark_no_entities():
    assert not marks_entities(["NOUN", "INTJ", "-LRB-", "SYM"])
    assert marks_entities(["B-NP", "I-NP"])


def test_answer_metrics_are_those_of_squad_2():
    assert answer_metrics(answer_pairs()) == pytest.approx(EXPECTED["squad"], abs=1e-9)


def test_data_without_unanswerable_questions_is_scored_as_squad_1():
    # By hand: precision 2/3 and recall 1; then equal after normalising, but with no word shared.
    pairs = [(["a cat", "The black dog"], "big, black dog"), (["The", "cat"], "a")]
    assert answer_metrics(pairs) == pytest.approx({"exact_match": 50, "f1": 40})
