import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, examples, make_input_fn
from seqsmith.data.batches import Feed, ordered_batches, training_batches
from seqsmith.data.readers import FilesConfig
from seqsmith.data.vocabulary import VocabConfig, Vocabulary, train_pieces
from tests.support import PAIRS, Line, shared, write_jsonl

NUMBERED = [{"x": [0, 0], "y": number} for number in range(50)]


@pytest.fixture
def sharded(monkeypatch):
    monkeypatch.setattr(examples, "SHARD_BYTES", 400)
    monkeypatch.setattr(examples, "_MAX_OPEN_SHARDS", 4)
    encoded = examples.encode_cached(Line(), NUMBERED, training=True)
    assert len(encoded.shard_sizes) > 4
    return encoded


def numbers(dataset, batches):
    return [int(y) for batch in dataset.take(batches) for y in batch["y"]]


def test_each_epoch_has_every_row_once_in_an_order_of_its_own(sharded):
    order = numbers(training_batches(sharded, Feed(4), seed=0, step=0), 25)
    assert sorted(order[:50]) == sorted(order[50:]) == list(range(50))
    assert order[:50] != order[50:]
    assert max(order[:8]) - min(order[:8]) > 25
    assert order != numbers(training_batches(sharded, Feed(4), seed=1, step=0), 25)


@pytest.mark.parametrize("step", [1, 7, 12, 25, 10**9 + 3])
def test_training_can_be_entered_at_any_step_in_a_graph_too(sharded, step):
    unbroken = numbers(training_batches(sharded, Feed(4), seed=0, step=step - 1), 16)[4:]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = training_batches(sharded, Feed(4), seed=0, step=step)
        batch = tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()
        assert [int(y) for _ in range(15) for y in session.run(batch["y"])] == unbroken


def test_hosts_share_each_global_batch_in_order(sharded):
    whole = np.reshape(numbers(training_batches(sharded, Feed(8), seed=0, step=2), 3), (3, 2, 4))
    for host in (0, 1):
        dataset = training_batches(sharded, Feed(8, 4, 2, host, static=True), seed=0, step=2)
        assert dataset.element_spec["x"].shape == (2, 2)
        assert numbers(dataset, 6) == whole[:, host].ravel().tolist()


def test_the_last_batch_is_completed_by_rows_of_no_weight(tmp_path):
    encoded = examples.encode_in_order(Line(), NUMBERED[:5], str(tmp_path), "evaluate")
    last = list(ordered_batches(encoded, Feed(4)))[-1]
    assert last["example_weight"].numpy().tolist() == [1, 0, 0, 0]
    assert last["y"][0] == 4


def test_truncation_keeps_the_end_and_is_reported(tiny, caplog):
    task, _ = pipeline.load_task(settings=tiny | {"data.max_input_len": 8})
    rows = [
        {"inputs": "red cat " * 20, "targets": "red cat " * 30},
        *[{"inputs": "cat", "targets": "cat"}] * 3,
    ]
    (batch,) = make_input_fn(task, rows, "eval", batch_size=4)({})
    assert batch["inputs"][0].numpy().tolist() == [*task.vocabulary.encode("red cat " * 20)[:7], 1]
    assert "inputs truncated 25%" in caplog.text and "targets truncated 25%" in caplog.text
    assert "Most targets equal their inputs" in caplog.text


def test_the_named_columns_are_read_and_unknown_tokens_are_reported(tiny, caplog):
    columns = {"data.inputs_column": "question", "data.targets_column": "answer"}
    task, _ = pipeline.load_task(settings=tiny | columns)
    (batch,) = make_input_fn(task, [{"answer": "dog", "question": "red ☃"}], "eval", batch_size=1)(
        {}
    )
    inputs, targets = map(task.vocabulary.encode, ("red ☃", "dog"))
    assert np.trim_zeros(batch["inputs"][0].numpy()).tolist() == [*inputs, 1]
    assert np.trim_zeros(batch["targets"][0].numpy()).tolist() == [*targets, 1]
    assert f"unknown tokens {100 / len(inputs + targets):.3g}%" in caplog.text
    assert "Most targets equal their inputs" not in caplog.text


def test_the_cache_is_reused_only_for_the_same_content_and_encoding(tmp_path, tiny, monkeypatch):
    def encoded(rows, **settings):
        task, _ = pipeline.load_task(settings=tiny | settings)
        return examples.encode_cached(task, write_jsonl(tmp_path / "a.jsonl", rows), training=True)

    first = encoded(PAIRS)
    assert encoded(PAIRS[::-1]).digest != first.digest
    assert encoded(PAIRS, **{"data.prefix": "cat "}).digest != first.digest
    monkeypatch.setattr(examples, "encode_in_order", None)
    assert encoded(PAIRS) == first


def test_the_cache_tells_encodings_apart(tiny, tmp_path, monkeypatch):
    task, _ = pipeline.load_task(settings=tiny)
    (path := tmp_path / "a.csv").write_bytes(b"inputs,targets\nred\xa0cat,cat\n")

    def encoded(encoding):
        data = FilesConfig(encoding=encoding).read(path)
        return examples.encode_cached(task, data, training=True)

    first = encoded("cp437")
    assert encoded("cp1252").digest != first.digest
    monkeypatch.setattr(examples, "encode_in_order", None)
    assert encoded("cp437") == first


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no rows"),
        ([NUMBERED[0], {"x": [1], "y": 1}], r"row 2: 'x' has the shape \(1,\), not \(2,\)"),
        ([{"x": [1, 2], "y": float("nan")}], "row 1: 'y' holds a value that is not a finite"),
        ([{"x": [1, 2], "y": "many"}], "row 1: 'y' must hold numbers"),
    ],
)
def test_rows_are_checked_against_the_declared_features(rows, message):
    with pytest.raises(InputError, match=message):
        make_input_fn(Line(), rows, "train")


def test_t5_layout_has_sentinels_at_the_end(vocab):
    vocabulary = Vocabulary(tf.io.gfile.GFile(vocab, "rb").read(), VocabConfig())
    text = "red <extra_id_0> cat <extra_id_99>"
    ids = vocabulary.encode(text)
    assert vocabulary.size == vocabulary.pieces + 100
    assert [i for i in ids if i >= vocabulary.pieces] == [vocabulary.size - 1, vocabulary.pieces]
    assert vocabulary.decode([*ids, 1, 5]) == text


def test_pegasus_layout_shifts_ids_and_keeps_line_breaks():
    model = train_pieces([row["inputs"] for row in PAIRS], 50, newline=True)
    vocabulary = Vocabulary(model, VocabConfig(layout="pegasus"))
    ids = vocabulary.encode("red\ncat")
    assert min(ids) == 106
    assert vocabulary.decode([*ids, 2]) == "red\ncat <2>"


def test_the_released_pegasus_vocabulary_has_96103_ids():
    import gzip

    model = gzip.decompress(
        shared("data/pegasus/c4.unigram.newline.10pct.96000.model.gz").read_bytes()
    )
    assert Vocabulary(model, VocabConfig(layout="pegasus")).size == 96103


def test_another_kind_of_file_is_no_vocabulary():
    with pytest.raises(InputError, match="not a SentencePiece model"):
        Vocabulary(b"one\ntwo\n", VocabConfig(file="vocab.txt"))
