"""Question answering: reading answers, windows, choosing a span, and whole runs."""

import json
import math
import random

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.training.samples import Sampler
from tests.model_fns.tasks.span_support import (
    EAGER,
    FILLERS,
    TRAINING,
    network,
    spelled,
    untrained,
    windows,
)
from tests.support import results, runtime_cases, write_jsonl

TASK = "question_answering"
CONTEXT = "we saw Zoë,  then Boris went to New York."
OSLO = {"question": "where?", "context": "Oslo and Oslo"}


def asked(context, *answers):
    listed = {"text": list(answers), "answer_start": [context.index(x) for x in answers]}
    return {"question": "where?", "context": context, "answers": listed}


def _random_row(generator, number):
    words, answers = generator.choices(FILLERS, k=1 + number % 17), [[], ["Oslo"], ["New York"]]
    place = generator.randint(0, len(words))
    words[place:place] = answers[number % 3]
    return asked(" ".join(words), *answers[number % 3])


_random = random.Random(0)
ROWS = [_random_row(_random, number) for number in range(120)]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return untrained(TASK, tmp_path_factory.mktemp("task"))


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    def paragraph(number, row):
        pairs = zip(*row["answers"].values(), strict=True)
        answers = [{"text": text, "answer_start": start} for text, start in pairs]
        question = {"id": str(number), "question": row["question"], "answers": answers}
        return {"context": row["context"], "qas": [question | {"is_impossible": not answers}]}

    folder = tmp_path_factory.mktemp("reader")
    article = {"title": "Places", "paragraphs": [paragraph(*x) for x in enumerate(ROWS)]}
    (data := folder / "train.json").write_text(json.dumps({"version": "v2.0", "data": [article]}))
    settings = network(folder) | TRAINING | {"train.steps": 400, "eval.metric": "f1"}
    pipeline.train(folder / "run", data, eval_data=ROWS[:9], task=TASK, settings=settings)
    return folder / "run"


def test_only_a_window_that_holds_the_whole_answer_points_at_it(task):
    examples = windows(task, asked(CONTEXT, "Boris went")).encode()
    assert [(spelled(example), example["answer"]) for example in examples] == [
        ("[CLS] where ? [SEP] we saw zoe , then bo ##ris [SEP]", (0, 0)),
        ("[CLS] where ? [SEP] then bo ##ris went to new york [SEP]", (5, 7)),
        ("[CLS] where ? [SEP] to new york . [SEP]", (0, 0)),
    ]
    assert examples[2]["segment_ids"] == [0] * 4 + [1] * 5


def test_a_long_question_leaves_half_of_a_window_to_the_context(task):
    (example,) = windows(task, OSLO | {"question": "who " * 20}, "predict").encode()
    assert spelled(example) == "[CLS] who who who who [SEP] os ##lo and os ##lo [SEP]"


@pytest.mark.parametrize(
    "answers, positions",
    [
        ({"text": ["Oslo", "and"], "answer_start": [9, 5]}, (7, 8)),
        ([{"text": " Oslo", "answer_start": 8}], (7, 8)),
        ({"text": "Oslo", "answer_start": "9"}, (7, 8)),
        ('{"text": ["Oslo"], "answer_start": [9]}', (7, 8)),
        ({"text": np.array(["Oslo"]), "answer_start": np.array([9])}, (7, 8)),
        ("Oslo", (4, 5)),
        (["slo a", "Oslo"], (4, 6)),
        ({"text": [], "answer_start": []}, (0, 0)),
        ([], (0, 0)),
        ("", (0, 0)),
    ],
)
def test_the_usual_forms_of_answers_are_read(task, answers, positions):
    (example,) = windows(task, OSLO | {"answers": answers}).encode()
    assert example["answer"] == positions


@pytest.mark.parametrize(
    "answers, problem",
    [
        ("Bergen", "not in the context"),
        ({"text": ["and"], "answer_start": [4]}, "answer_start is 4, .* at character 5"),
        ({"text": ["Oslo"], "answer_start": [-4]}, "answer_start is -4"),
        ({"text": ["Oslo"], "answer_start": []}, "Give one for each"),
        ({"answer_start": [0]}, "no 'text'"),
        (None, "null"),
    ],
)
def test_bad_answers_are_refused(task, answers, problem):
    with pytest.raises(InputError, match=f"row 1: .*{problem}"):
        windows(task, OSLO | {"answers": answers}).encode()


def logits(*given):
    """Returns the three windows' outputs, given each one's start and end logits by position."""
    return [
        {
            name: np.array([values.get(position, -50.0) for position in range(12)])
            for name, values in zip(("start_logits", "end_logits"), pair, strict=True)
        }
        for pair in given
    ]


def test_the_best_span_of_any_window_is_chosen(tmp_path):
    # The question, the last [SEP] and an end before the start score higher, but are no answers.
    outputs = logits(
        ({0: 4, 1: 20, 6: 3}, {0: 4, 2: 20, 6: 2}),
        ({0: 3, 5: 4, 10: 5}, {0: 4, 6: 2, 7: 2.5, 11: 20}),
        ({0: 9}, {0: 9}),
    )

    def joined(**answers):
        task = untrained(TASK, tmp_path, {f"answers.{key}": x for key, x in answers.items()})
        return windows(task, asked(CONTEXT), "predict").join(outputs)

    normalizer = sum(map(math.exp, (3, 4, 5))) * sum(map(math.exp, (4, 2, 2.5)))
    expected = {"prediction": "Boris went", "start": 18, "end": 28}
    assert joined() == pytest.approx(expected | {"score": math.exp(6.5) / normalizer})
    assert joined(max_len=2)["prediction"] == "Boris"
    empty = {"prediction": "", "start": 0, "end": 0, "score": math.exp(7) / normalizer}
    assert joined(allow_empty=True) == pytest.approx(empty)
    assert joined(allow_empty=True, empty_margin=0.6)["prediction"] == "Boris went"


@pytest.mark.parametrize("runtime", runtime_cases())
def test_an_evaluation_counts_questions(reader, runtime):
    long = "we saw , " * 9
    rows = [
        asked(f"{long}Oslo {long}", "we", "Oslo"),
        asked(long),
        asked(f"{long}to New York", "to New York"),
        asked("in Oslo") | {"answers": "Bergen"},
    ]
    found = pipeline.evaluate(reader, rows, settings={"runtime.name": runtime})
    expected = {"examples": 4, "exact_match": 50, "f1": 100 * (1 + 1 + 0.8 + 0) / 4}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_predictor_finds_the_answer_wherever_it_lies(reader):
    contexts = [f"{'we  saw ' * n}New\nYork{' and then' * (9 - n)}" for n in range(10)]
    predictor = pipeline.Predictor(reader)
    *found, empty = predictor.predict(
        [{"question": "where?", "context": x} for x in [*contexts, ""]]
    )
    places = [(result["prediction"], result["start"], result["end"]) for result in found]
    assert places == [("New\nYork", 8 * n, 8 * n + 8) for n in range(10)]
    assert empty["prediction"] == ""
    with pytest.raises(InputError, match="no column 'context'"):
        predictor.predict(["where?"])


def test_the_loss_is_half_the_score_and_ignores_padding(reader):
    rows = [asked("in Oslo", "in"), asked("we saw New York and then", "saw"), asked("Oslo")]
    alone = EAGER | {"eval.batch_size": 1}
    scores = [result["log_prob"] for result in pipeline.score(reader, rows, settings=alone)]
    loss = pipeline.evaluate(reader, rows, settings=EAGER)["loss"]
    assert loss == pytest.approx(-np.mean(scores) / 2, rel=1e-4)
    with pytest.raises(InputError, match="no window holds all of its answer"):
        list(pipeline.score(reader, [asked(CONTEXT, CONTEXT)], settings=EAGER))


def test_a_student_learns_the_answers_from_its_teacher_alone(reader, tmp_path):
    settings = TRAINING | {"distill.teacher": str(reader), "distill.task_balance": 0.0}
    settings |= {"model.filter_size": 16, "train.steps": 200}
    pipeline.train(tmp_path, [row | {"answers": []} for row in ROWS], settings=settings)
    assert pipeline.evaluate(tmp_path, ROWS[:20], settings=EAGER)["f1"] > 90


def test_the_report_marks_an_answer_right_if_it_matches_any_reference(reader):
    session = Session.open(reader, ROWS, None, EAGER)
    sampler = Sampler(session.model.job.task)
    session.evaluate([asked("in Oslo .", "in", "Oslo ."), asked("in Oslo")], sampler.observe)
    shown = [(x["references"], x["prediction"], x["correct"]) for x in sampler.samples]
    assert shown == [(["in", "Oslo ."], ["Oslo"], True), (["(no answer)"], ["Oslo"], False)]


def test_data_check_finds_misplaced_answers_and_accepts_missing_ones(reader, tmp_path):
    misplaced = OSLO | {"answers": {"text": ["Oslo"], "answer_start": [1]}}
    data = write_jsonl(tmp_path / "rows.jsonl", [asked(CONTEXT, "Zoë"), asked("we"), misplaced])
    for model in (("--task", TASK), ("--checkpoint", reader)):
        (found,) = results("data", "check", "--data", data, *model)
        assert (found["rows"], found["unusable"]["rows"]) == (3, 1)
        assert not found.get("targets_empty", {}).get("rows")
