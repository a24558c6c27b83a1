"""Tagging: reading words and tags, windows, and whole runs."""

import random

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.model_fns.tasks.tagging import TaggingTask
from seqsmith.model_fns.tasks.tags import read_words
from seqsmith.model_fns.tasks.windows import WindowsConfig
from seqsmith.pipeline.config.parsing import build_config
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

TAGS = ("O", "B-LOC", "I-LOC", "B-PER")
TAG_OF = {"Zoë": "B-PER", "Boris": "B-PER", "Oslo": "B-LOC", "New": "B-LOC", "York": "I-LOC"}


def tagged(text):
    return {"words": text.split(), "tags": [TAG_OF.get(word, "O") for word in text.split()]}


_random = random.Random(0)
_PHRASES = [*FILLERS, "Zoë", "Boris", "Oslo", "New York"]
ROWS = [tagged(" ".join(_random.choices(_PHRASES, k=2 + number % 20))) for number in range(60)]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    settings = {"heads.labels": TAGS, "data.max_input_len": 8, "windows.overlap": 2}
    return untrained("tagging", tmp_path_factory.mktemp("task"), settings)


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    blocks = ("\n".join(map(" ".join, zip(*row.values(), strict=True))) for row in ROWS)
    (folder / "train.conll").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    settings = network(folder) | TRAINING | {"train.steps": 80, "eval.metric": "f1"}
    data = folder / "train.conll"
    pipeline.train(folder / "run", data, eval_data=ROWS[:9], task="tagging", settings=settings)
    return folder / "run"


def test_windows_cover_every_token_and_none_is_needless():
    for tokens in range(30):
        for room in range(1, 9):
            for overlap in (0, 1, 3, 128):
                found = WindowsConfig(overlap=overlap).cover(tokens, room)
                assert {token for window in found for token in window} == set(range(tokens))
                assert max(map(len, found)) <= room
                assert [window.stop for window in found].count(tokens) == 1


def test_each_word_is_learned_once_at_its_first_token(task):
    first, second = windows(task, tagged("we saw Boris in Oslo and New York")).encode()
    assert spelled(first) == "[CLS] we saw bo ##ris in os [SEP]"
    assert spelled(second) == "[CLS] in os ##lo and new york [SEP]"
    assert first["tags"] == [0, 1, 1, 4, 0, 1, 0, 0]
    assert second["tags"] == [0, 0, 2, 0, 1, 2, 3, 0]


def test_an_entity_is_joined_across_windows(task):
    text = "we saw, in  New\nYork and we."
    first, second = (np.tile([0.7, 0.1, 0.1, 0.1], (8, 1)) for _ in range(2))
    first[5], second[2] = [0.2, 0.8, 0, 0], [0.4, 0, 0.6, 0]
    outputs = [{"probabilities": first}, {"probabilities": second}]
    entity = {"label": "LOC", "start": 12, "end": 20, "text": "New\nYork"}
    joined = windows(task, {"text": text}, "predict").join(outputs)
    assert joined == {"entities": [entity | {"score": pytest.approx(0.7)}]}


def test_plain_text_is_split_at_punctuation_and_ideographs():
    words = read_words(Row({"text": " (Zoë's)  北京ok 😀"}, "row 1"), "text", tagged=False)
    assert words.spellings() == ["(", "Zoë", "'", "s", ")", "北", "京", "ok", "😀"]


@pytest.mark.parametrize(
    "row",
    [
        {"tokens": ["Zoë", "went"], "ner_tags": [3, 0], "text": "Zoë went"},
        {"inputs": "Zoë  went", "targets": "B-PER O"},
        {"words": '["Zoë", "went"]', "tags": "['B-PER', 'O']"},
        {"words": np.array(["Zoë", "went"]), "labels": np.array([3.0, 0.0])},
        Row({"words": ["Zoë", "went"], "tags": [0, 1]}, "row 1", classes={"tags": ("B-PER", "O")}),
    ],
)
def test_the_usual_forms_of_a_row_give_one_example(task, row):
    (example,) = windows(task, row).encode()
    assert (spelled(example), example["tags"]) == ("[CLS] zoe went [SEP]", [0, 4, 1, 0])


@pytest.mark.parametrize(
    "tags, problem",
    [
        (["O"], r"2 word\(s\), and 1 tag"),
        (["O", "B-DATE"], "'B-DATE' is none of the model's"),
        (["O", "I-PER"], "'I-PER' is none of the model's"),
        ([0, 4], "'4' is none of the model's"),
        ([0, -100], "which is no tag"),
        (["O", None], "null"),
        ("['O' 'O']", "not JSON"),
    ],
)
def test_bad_tags_are_refused(task, tags, problem):
    with pytest.raises(InputError, match=f"row 1: .*{problem}"):
        windows(task, {"words": ["we", "saw"], "tags": tags}).encode()


def test_a_named_column_is_never_replaced_by_a_usual_one(tmp_path):
    task = untrained("tagging", tmp_path, {"heads.labels": TAGS, "data.targets_column": "pos"})
    with pytest.raises(InputError, match="no column 'pos'"):
        windows(task, tagged("we saw")).encode()


def test_tags_are_found_in_the_data(caplog):
    def chosen(tags, inherited=(), **options):
        rows = [Row({"tokens": ["we"] * len(tags), "ner_tags": tags}, "row 1", **options)]
        config = build_config({"heads.labels": inherited})
        return TaggingTask.data_defaults(config, {}, rows, training=True)["heads.labels"]

    assert chosen(["B-PER", "O"], TAGS) == TAGS
    assert chosen(["O", "B-ORG"], TAGS) == ("B-ORG", "O")
    assert chosen([0, 3], classes={"ner_tags": TAGS[::-1]}) == TAGS[::-1]
    assert "are numbers" not in caplog.text
    assert chosen([0, 3], TAGS) == TAGS
    assert "the model's order: 0 is 'O', 1 is 'B-LOC'" in caplog.text
    assert chosen([1, 0]) == ("0", "1")
    assert "mark no entities" in caplog.text


def test_plain_tags_get_an_accuracy_and_an_entry_for_each_word(tmp_path):
    task = untrained("tagging", tmp_path, {"heads.labels": ("NOUN", "VERB")})
    row = Row({"words": ["New", "York"], "tags": ["NOUN", "VERB"]}, "row 1")
    result = windows(task, row, "evaluate").join([{"probabilities": np.tile([1.0, 0], (4, 1))}])
    assert [entity["text"] for entity in result["entities"]] == ["New", "York"]
    assert task.compare([(row, result)]) == {"accuracy": 0.5}


@pytest.mark.parametrize("runtime", runtime_cases())
def test_an_evaluation_counts_rows_and_each_word_once(tagger, runtime):
    # The model finds Zoë, Oslo and New York. The tags, some in IOBES, have Zoë, New and two more.
    words = ("Zoë went to Oslo and New York , we saw" + " and" * 10).split()
    tags = ["S-PER", "O", "O", "O", "B-PER", "B-LOC", "O", "O", "B-LOC", "O", *["O"] * 10]
    rows = [{"tokens": words, "ner_tags": tags}, {"tokens": [], "ner_tags": []}]
    found = pipeline.evaluate(tagger, rows, settings={"runtime.name": runtime})
    expected = {
        "examples": 2,
        "accuracy": 15 / 20,
        "precision": 1 / 3,
        "recall": 1 / 4,
        "f1": 2 / 7,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_long_text_loses_no_word(tagger):
    predictor = pipeline.Predictor(tagger)
    text = "\u200b  Zoë went to New  York, and then\tBoris saw Oslo. " * 30
    words = ["Zoë", "\u200b", "", "Oslo"] * 9
    long, empty, listed = predictor.predict([text, "", {"words": words}])
    expected = [("PER", "Zoë"), ("LOC", "New  York"), ("PER", "Boris"), ("LOC", "Oslo")] * 30
    assert [(x["label"], text[x["start"] : x["end"]]) for x in long["entities"]] == expected
    assert empty == {"entities": []}
    assert len(listed["prediction"]) == len(words)
    assert listed["prediction"][::4] == ["B-PER"] * 9


def test_scores_add_up_to_the_loss(tagger):
    rows = [row | {"tags": row["tags"][::-1]} for row in ROWS[15:20]]
    scores = list(pipeline.score(tagger, rows, settings=EAGER))
    assert [score["target_tokens"] for score in scores] == [len(row["words"]) for row in rows]
    loss = -sum(x["log_prob"] for x in scores) / sum(x["target_tokens"] for x in scores)
    assert loss == pytest.approx(pipeline.evaluate(tagger, rows, settings=EAGER)["loss"], rel=1e-4)


def test_skipped_rows_keep_their_places_among_rows_of_many_windows(tagger, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [ROWS[19], {"words": None}, ROWS[0], ROWS[18]])
    found = results(
        "predict", "--checkpoint", tagger, "--data", data, "--skip_bad_rows", settings=EAGER
    )
    expected = [ROWS[19]["tags"], None, ROWS[0]["tags"], ROWS[18]["tags"]]
    assert [result.get("prediction") for result in found] == expected


def test_a_student_learns_the_tags_from_its_teacher_alone(tagger, tmp_path):
    settings = TRAINING | {"distill.teacher": str(tagger), "distill.task_balance": 0.0}
    settings |= {"model.hidden_size": 8, "train.steps": 80}
    untagged = [row | {"tags": ["O"] * len(row["tags"])} for row in ROWS]
    pipeline.train(tmp_path, untagged, settings=settings)
    assert pipeline.evaluate(tmp_path, ROWS[:20], settings=EAGER)["f1"] > 0.9


def test_a_saved_model_tags_each_token(tagger, task, tmp_path):
    results("export", "--checkpoint", tagger, "--output", tmp_path / "saved")
    (example,) = windows(task, {"text": "Zoë saw New York"}, "predict").encode()
    serve = tf.saved_model.load(str(tmp_path / "saved")).signatures["serving_default"]
    labels = serve(**{name: tf.constant([ids]) for name, ids in example.items()})["label"]
    names = sorted(TAGS)
    assert [names[label] for label in labels[0, 1:-1]] == ["B-PER", "O", "B-LOC", "I-LOC"]


def test_the_report_shows_entities_and_marks_mistakes(tagger):
    session, right = Session.open(tagger, ROWS, None, EAGER), tagged("Zoë saw New York")
    sampler = Sampler(session.model.job.task)
    session.evaluate([right, right | {"tags": ["O"] * 4}], sampler.observe)
    shown = {"input": ["Zoë saw New York"], "prediction": ["Zoë (PER), New York (LOC)"]}
    assert sampler.samples == [
        shown | {"references": shown["prediction"], "correct": True},
        shown | {"references": ["(no entities)"], "correct": False},
    ]
    assert len(sampler.record()["mistakes"]) == 1


def test_data_check_counts_the_tags_and_finds_bad_rows(tagger, tmp_path):
    rows = [tagged("Zoë saw Oslo" + " and" * 20), {"words": ["we"], "tags": ["O", "O"]}]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    for model in (("--task", "tagging"), ("--checkpoint", tagger)):
        (found,) = results("data", "check", "--data", data, *model)
        assert found["labels"] == {"O": 21, "B-PER": 1, "B-LOC": 1}
        assert found["unusable"]["rows"] == 1
        assert "inputs_truncated" not in found
