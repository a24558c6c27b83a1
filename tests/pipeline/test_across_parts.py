"""Cases in which readers, heads, teachers and exports must agree with one another."""

import json

import pytest

from seqsmith import pipeline
from seqsmith.data.readers import read_rows
from tests.pipeline.checkpoints.tiny_models import write_folder
from tests.support import results

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
ONE_STEP = EAGER | {"train.steps": 1, "train.batch_size": 2}
LABELLED = [{"inputs": "the cat", "targets": "a"}, {"inputs": "sat", "targets": "b"}]


@pytest.mark.parametrize("flags", [[], ["--skip_bad_rows", "--keep_columns", "targets"]])
def test_an_empty_row_and_a_repeated_header_keep_their_places(trained, tmp_path, flags):
    lines = ["inputs,targets", "red,a", ",", "inputs,targets", "", "cat dog,b", ",", ""]
    (data := tmp_path / "rows.csv").write_text("\r\n".join(lines))
    scored = results("score", "--checkpoint", trained, "--data", data, *flags, settings=EAGER)
    reasons = [f"{data}, line 3 has only empty cells.", f"{data}, line 4 repeats the header."]
    assert [row.get("skipped") for row in scored] == [None, *reasons, None]
    assert pipeline.evaluate(trained, data, settings=EAGER)["examples"] == 2


@pytest.mark.parametrize(
    "row",
    [
        {"text": "Ada left Oslo", "entities": [{"text": "Ada"}, {"text": "Oslo"}]},
        {"text": "a b", "references": ["x", "y"], "others": ["p", "q"]},
        {"tokens": []},
    ],
)
def test_a_json_file_of_one_example_is_one_row(tmp_path, row):
    (tmp_path / "one.json").write_text(json.dumps(row))
    assert [dict(found) for found in read_rows(tmp_path / "one.json")] == [row]


def test_a_student_with_one_logit_takes_its_teachers_classes(tmp_path):
    teacher = tmp_path / "teacher"
    start = write_folder(tmp_path / "base", "bert", "base")
    pipeline.train(
        teacher, LABELLED, init_checkpoint=start, task="classification", settings=ONE_STEP
    )
    student = write_folder(tmp_path / "reranker", "bert", "regressor")
    settings = ONE_STEP | {"distill.teacher": str(teacher)}
    pipeline.train(tmp_path / "run", LABELLED, init_checkpoint=student, settings=settings)
    heads = pipeline.load_task(tmp_path / "run")[0].heads
    assert (heads.labels, heads.one_logit) == (("a", "b"), True)


def test_a_saved_student_without_its_teachers_added_tokens_resumes(trained, tmp_path, caplog):
    teacher, student = tmp_path / "teacher", tmp_path / "student"
    rows = [{"inputs": "red", "targets": "cat"}]
    grown = ONE_STEP | {"vocab.add_tokens": ["<new>"]}
    pipeline.train(teacher, rows, init_checkpoint=trained, settings=grown)
    pipeline.train(student, rows, settings=ONE_STEP | {"distill.teacher": str(teacher)})
    manifest = json.loads((student / "seqsmith.json").read_text())
    del manifest["config"]["vocab"]["add_tokens"]  # As releases that did not read them saved it.
    (student / "seqsmith.json").write_text(json.dumps(manifest))
    assert pipeline.train(student, rows, settings=EAGER | {"train.steps": 2})["updates"] == 1
    assert "lacks the teacher's added tokens, such as <new>" in caplog.text


def test_an_exported_roberta_tagger_reads_each_word_after_a_space(tmp_path):
    source = write_folder(tmp_path / "tagger", "roberta", "tagger")
    results("export", "--checkpoint", source, "--format=huggingface", "--output", tmp_path / "out")
    options = json.loads((tmp_path / "out/tokenizer_config.json").read_text())
    assert (options["tokenizer_class"], options["add_prefix_space"]) == ("RobertaTokenizer", True)
    pipeline_file = json.loads((tmp_path / "out/tokenizer.json").read_text())
    assert pipeline_file["pre_tokenizer"]["add_prefix_space"] is True
    words = ["the", "cat", "sat"]
    ours = [
        pipeline.load_network(x).vocabulary.encode_words(words) for x in (source, tmp_path / "out")
    ]
    assert ours[0] == ours[1]
