"""`seqsmith data check`."""

import shutil

import pytest
import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.examples import encode_in_order
from seqsmith.data.vocabularies.symbols import build_symbols
from seqsmith.pipeline.jobs.resolve import resolve_job
from tests.support import PAIRS, results, write_jsonl

pytestmark = pytest.mark.newest_tensorflow


def check(data, *words):
    (result,) = results("data", "check", "--data", data, *words)
    return result


def lines(finding):
    return [int(place.split(", line ")[1].split()[0].rstrip(":")) for place in finding["places"]]


def test_each_fault_is_counted_and_placed(tmp_path, caplog):
    pairs = [("a b", "c"), ("A  b", "c"), ("a b", "d"), (" ", "e"), ("f", "f"), ("g h i j", "")]
    rows = [{"inputs": a, "targets": b} for a, b in [*pairs, ("k", None), ("", "e")]]
    held_out = write_jsonl(tmp_path / "dev.jsonl", [{"inputs": x} for x in ("new", "", "F")])
    data = write_jsonl(tmp_path / "train.jsonl", rows)
    result = check(data, "--eval_data", held_out, "--max_input_len", 3)
    found = {k: lines(x) for k, x in result.items() if isinstance(x, dict) and "places" in x}
    assert found == {
        "unusable": [7],
        "inputs_truncated": [6],
        "targets_truncated": [],
        "inputs_empty": [4, 8],
        "targets_empty": [6, 7],
        "targets_equal_inputs": [5],
        "duplicates": [2],
        "conflicting_targets": [3],
        "overlap": [3],
    }
    assert (result["rows"], result["eval_rows"], result["overlap"]["rate"]) == (8, 3, 1 / 3)
    assert result["overlap"]["places"][0].endswith("train.jsonl, line 5")
    assert result["unknown_token_rate"] is None and "Lengths are in words" in caplog.text


def test_a_malformed_line_is_counted_and_shifts_no_place(tmp_path):
    (data := tmp_path / "a.jsonl").write_text('{"inputs": "a"}\n{oops\n{"inputs": "a"}\n')
    result = check(data)
    assert (result["rows"], lines(result["unusable"]), lines(result["duplicates"])) == (3, [2], [3])


@pytest.mark.parametrize("with_vocab", [False, True])
def test_whatever_training_would_refuse_is_unusable(tmp_path, vocab, with_vocab):
    good = {"inputs": "a", "targets": "no", "trust": 1, "stars": 2}
    rows = [{"inputs": "a"}, good, good | {"targets": "maybe"}, good | {"trust": "high"}]
    data = write_jsonl(tmp_path / "a.jsonl", [*rows, good | {"stars": None}])
    keys = [
        'heads.labels=["no","yes"]',
        "data.weight_column=trust",
        "heads.regression_column=stars",
    ]
    flags = [f"--set={key}" for key in keys] + ["--vocab", vocab] * with_vocab
    result = check(data, "--task", "classification", *flags)
    assert (result["unusable"]["rows"], result["labels"]) == (4, {"no": 1})


def test_percentiles_and_the_suggestion_pass_over_an_outlier(tmp_path):
    rows = [{"inputs": "x " * n} for n in [*range(1, 100), 5000]]
    result = check(write_jsonl(tmp_path / "prompts.jsonl", rows))
    figures = result["lengths"]["inputs"]
    assert [figures[key] for key in ("min", "p50", "p90", "p99", "max")] == [1, 50, 90, 99, 5000]
    assert result["suggested"] == {"max_input_len": 104}
    assert "no column 'targets'" in result["notes"][0] and not result["unusable"]["rows"]


@pytest.mark.parametrize(
    "task", ["seq2seq", "classification", "masked_lm", "causal_lm", "lm", "span_corruption"]
)
def test_rates_are_trainings_and_the_longest_row_just_fits(tmp_path, vocab, task):
    data = write_jsonl(tmp_path / "rows.jsonl", [*PAIRS, {"inputs": "red ☃", "targets": "cat"}])
    result = check(data, "--task", task, "--vocab", vocab, "--max_input_len", 6)

    def logged(limit):
        given = {"warm_start.preset": "tiny", "vocab.file": vocab, "data.max_input_len": limit}
        job = resolve_job(given, task, None, data, training=True)
        return encode_in_order(job.task, data, str(tmp_path), "train").rates

    assert result["training_rates"] == logged(6)
    assert lines(result["with_unknown_tokens"]) == [len(PAIRS) + 1]
    if task not in ("lm", "span_corruption"):
        longest = result["lengths"]["inputs"]["max"]
        assert logged(longest - 1)["inputs truncated"] > logged(longest)["inputs truncated"] == 0


def test_a_checkpoint_gives_its_settings_without_its_weights(tmp_path, trained, pairs, vocab):
    folder = shutil.copytree(trained, tmp_path / "model")
    for path in folder.rglob("*.data-*"):
        path.write_bytes(bytes(path.stat().st_size))
    same = check(pairs, "--vocab", vocab, "--prefix", "here ", "--max_input_len", 32)
    assert check(pairs, "--checkpoint", folder)["lengths"]["inputs"] == same["lengths"]["inputs"]


def test_labels_are_counted_and_cannot_steer_a_terminal(tmp_path, caplog):
    labels = ["no", "no", "\x1b[2J\x9b\u202eyes"]
    rows = [{"inputs": str(n), "targets": label} for n, label in enumerate(labels)]
    result = check(write_jsonl(tmp_path / "\x1b[1m.jsonl", rows), "--task", "classification")
    assert result["labels"] == {"no": 2, r"\x1b[2J\x9b\u202eyes": 1}
    assert caplog.messages[-1].replace("\n", "").isprintable()


def test_fasta_is_measured_in_residues_and_records_in_ids(tmp_path):
    (tmp_path / "a.fasta").write_text(">one\nMKV\nLA*\n>two\nMK\n")
    result = check(tmp_path / "a.fasta", "--task", "masked_lm")
    assert (result["unit"], result["lengths"]["inputs"]["max"]) == ("residues", 5)

    record = tf.train.Example()
    record.features.feature["inputs"].int64_list.value.extend([7, 8, 9, 1, 0])
    record.features.feature["targets"].int64_list.value.append(7)
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        writer.write(record.SerializeToString())
    result = check(tmp_path / "a.tfrecord")
    assert (result["unit"], [x["max"] for x in result["lengths"].values()]) == ("ids", [3, 1])


@pytest.mark.parametrize("flag", ["--inputs_column", "--targets_column"])
def test_a_wrong_column_lists_those_found(pairs, flag):
    with pytest.raises(InputError, match=r"no column 'text'.*'inputs', 'targets'"):
        check(pairs, flag, "text")


def test_rows_to_embed_need_nothing_to_learn(pairs, vocab):
    assert check(pairs, "--task", "embedding", "--vocab", vocab)["unusable"]["rows"] == 0


def test_a_vocabulary_of_words_lacks_no_letter_of_its_words(tmp_path, pairs):
    (tmp_path / "words.json").write_bytes(build_symbols(["red cat"], "words", 10))
    result = check(pairs, "--vocab", tmp_path / "words.json")
    assert result["with_unknown_tokens"]["rows"] and not result["notes"]


def test_the_characters_that_the_vocabulary_lacks_are_named(tmp_path, vocab):
    rows = [{"inputs": "red\n☃", "targets": "{cat"}, {"inputs": "red", "targets": "{ <\ndog\n"}]
    result = check(write_jsonl(tmp_path / "a.jsonl", rows), "--vocab", vocab)
    lacking = {"inputs": {"☃": 1}, "targets": {"{": 2, "<": 1, r"\n": 1}}
    assert result["unknown_characters"] == lacking
    assert "'{', '<', a line break. The model can never write them" in result["notes"][1]
    assert r"""--set 'vocab.add_tokens=["{", "<", "\n"]'""" in result["notes"][1]


@pytest.mark.parametrize("with_vocab", [False, True])
class TestTasksWithOtherTargets:
    @pytest.fixture
    def checked(self, with_vocab, vocab):
        return lambda data, task: check(data, "--task", task, *["--vocab", vocab] * with_vocab)

    def test_tags_are_counted_word_by_word(self, tmp_path, checked):
        (data := tmp_path / "a.conll").write_text(
            "red O\ncat B-X\n\ndog\n\nbird B-X\nruns O\nhere O"
        )
        result = checked(data, "tagging")
        assert (result["rows"], result["labels"]) == (3, {"O": 3, "B-X": 2})
        assert (lines(result["unusable"]), result["suggested"]) == ([4], {})

    def test_a_row_may_have_several_labels_or_none(self, tmp_path, checked):
        rows = [{"inputs": str(n), "targets": x} for n, x in enumerate([["a", "b"], ["a"], []])]
        result = checked(write_jsonl(tmp_path / "a.jsonl", rows), "multi_label")
        assert result["labels"] == {"a": 2, "b": 1}
        assert not result["unusable"]["rows"] and "targets_empty" not in result

    def test_an_answer_may_be_absent_but_not_misplaced(self, tmp_path, checked):
        rows = [
            {"question": "red", "context": "cat runs", "answers": {"text": x, "answer_start": at}}
            for x, at in [(["runs"], [4]), ([], []), (["dog"], [0])]
        ]
        result = checked(write_jsonl(tmp_path / "a.jsonl", rows), "question_answering")
        assert lines(result["unusable"]) == [3] and "targets_empty" not in result
