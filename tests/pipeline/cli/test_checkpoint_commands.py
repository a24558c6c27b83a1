"""`seqsmith checkpoint`."""

import shutil

import numpy as np
import pytest

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.vocabulary import train_pieces
from seqsmith.pipeline.checkpoints.remapping import match_tokens
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.support import PAIRS, POINTS, Line, contents, read_jsonl, results, shared, tensors


def checkpoint(name, source, *flags, settings=None):
    (result,) = results("checkpoint", name, "--checkpoint", source, *flags, settings=settings)
    return result


def scores(source, rows=PAIRS[:3]):
    return [
        row["log_prob"] for row in pipeline.score(source, rows, settings={"runtime.eager": True})
    ]


def rows_by_token(folder, table):
    task, prefix = pipeline.load_task(folder)
    return dict(zip(task.vocabulary.tokens(), tensors(prefix)[table], strict=True))


@pytest.fixture(autouse=True)
def _the_input_is_unchanged(trained):
    before = contents(trained)
    yield
    assert contents(trained) == before


def test_inspect_tells_the_network_and_what_a_warm_start_would_load(trained, tmp_path):
    found, stored = checkpoint("inspect", trained, "--tensors"), tensors(trained / "model.ckpt-60")
    assert (found["format"], found["step"]) == ("seqsmith", 60)
    assert found["tensors"] + found["slots"] + 1 == len(stored)
    assert found["parameters"] == sum(stored[name].size for name in found["shapes"])
    assert found["architecture"]["num_decoder_layers"] == 3
    deeper = {"model.num_decoder_layers": 4}
    assert "layer_3" in checkpoint("inspect", trained, settings=deeper)["warm_start"]["refused"][1]
    plan = checkpoint("inspect", trained, settings=deeper | {"warm_start.new": "layer_3"})[
        "warm_start"
    ]
    assert len(plan["new"]) == 13 and 0.7 < plan["share_of_parameters_loaded"] < 0.9
    write_tensors(str(tmp_path / "unknown"), {"w": np.ones([2, 3], np.float32)})
    unknown = checkpoint("inspect", tmp_path)
    assert (unknown["format"], unknown["parameters"], unknown["architecture"]) == (
        "tensorflow",
        6,
        None,
    )


def test_a_converted_checkpoint_stands_alone_and_is_no_run(tmp_path):
    source = shutil.copytree(shared("reference/upstream/pegasus"), tmp_path / "source")
    rows, output = read_jsonl(source / "examples.jsonl")[:5], tmp_path / "converted"
    before = scores(source, rows)
    assert checkpoint("convert", source, "--output", output)["step"] == 700
    source.rename(tmp_path / "gone")
    assert scores(output, rows) == before
    with pytest.raises(InputError, match="no run to resume"):
        pipeline.train(output, rows)


def test_strip_drops_the_slots_and_needs_no_task(trained, tmp_path):
    checkpoint("strip", trained, "--output", tmp_path / "small")
    assert checkpoint("inspect", tmp_path / "small")["slots"] == 0
    assert scores(tmp_path / "small") == scores(trained)
    pipeline.train(tmp_path / "own", POINTS, task=Line(), settings={"runtime.eager": True})
    checkpoint("strip", tmp_path / "own", "--output", tmp_path / "line")
    assert tensors(tmp_path / "line/model.ckpt-5").keys() == {"slope", "offset", "global_step"}


def test_strip_leaves_a_third_of_a_checkpoint_of_adam(tiny, tmp_path):
    settings = {"optimizer.name": "adam_weight_decay", "train.steps": 1, "runtime.eager": True}
    pipeline.train(tmp_path / "run", PAIRS, settings=tiny | settings)
    checkpoint("strip", tmp_path / "run", "--output", tmp_path / "small")
    whole, small = (path.stat().st_size for path in sorted(tmp_path.glob("*/*.data-*")))
    assert small / whole == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize(("flags", "steps"), [((), (20, 40, 60)), (("--last=2",), (40, 60))])
def test_average(trained, tmp_path, flags, steps):
    checkpoint("average", trained, "--output", tmp_path, *flags)
    mean, parts = tensors(tmp_path), [tensors(trained / f"model.ckpt-{step}") for step in steps]
    assert mean.pop("global_step") == 60
    assert mean.keys() == pipeline.load_task(tmp_path)[0].weights().keys()
    for name, value in mean.items():
        np.testing.assert_allclose(value, np.mean([part[name] for part in parts], 0), atol=1e-6)


def test_remap_moves_each_row_with_its_token(trained, tmp_path):
    path, output = tmp_path / "new.model", tmp_path / "new"
    path.write_bytes(train_pieces(["red cat", "catdog zoo", "red catdog"] * 9, 30, newline=False))
    counts = checkpoint("remap", trained, "--output", output, "--new_vocab", path)
    old, new = (rows_by_token(folder, "embeddings/weights") for folder in (trained, output))
    assert counts["tokens_copied"] == len(old.keys() & new.keys()) > 8
    for token in old.keys() & new.keys():
        np.testing.assert_array_equal(new[token], old[token])
    np.testing.assert_allclose(new["z"], np.mean(list(old.values()), 0), atol=1e-6)
    assert match_tokens(["a", "ab", "c"], ["c", "abca", "x"]) == [[2], [1, 2, 0], []]
    assert match_tokens([*"abc"], [*"acdb"]) == [[0], [2], [], [1]]
    (index,) = output.glob("*.index")
    again = checkpoint("remap", trained, "--output", tmp_path / "again", "--new_vocab", index)
    assert again["tokens_copied"] == counts["tokens_copied"]
    with pytest.raises(InputError, match="cannot be averaged"):
        checkpoint("average", trained, "--checkpoint", output, "--output", tmp_path / "mean")


@pytest.mark.parametrize(
    ("settings", "table"),
    [
        ({"model.tie_embeddings": False}, "logits/weights"),
        ({"model.share_embeddings": False}, "decoder/embeddings/weights"),
    ],
)
def test_remap_moves_the_rows_of_a_second_table_too(tiny, tmp_path, settings, table):
    path, source, output = tmp_path / "new.model", tmp_path / "old", tmp_path / "new"
    path.write_bytes(train_pieces(["red cat", "catdog zoo", "red catdog"] * 9, 30, newline=False))
    settings = tiny | settings | {"train.steps": 1, "runtime.eager": True}
    pipeline.train(source, PAIRS, settings=settings)
    checkpoint("remap", source, "--output", output, "--new_vocab", path)
    old, new = (rows_by_token(folder, table) for folder in (source, output))
    assert len(old.keys() & new.keys()) > 8
    for token in old.keys() & new.keys():
        np.testing.assert_array_equal(new[token], old[token])


def test_another_vocabulary_of_the_same_size_is_caught(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    original = (folder / "vocab.model").read_bytes()
    (folder / "vocab.model").write_bytes(original.replace(b"\n\x01g\x15", b"\n\x01Q\x15"))
    with pytest.raises(InputError, match="other pieces"):
        pipeline.load_task(folder)
    with pytest.raises(InputError, match="other pieces"):
        pipeline.load_task(trained, settings={"vocab.file": folder / "vocab.model"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("extend", "--max_positions=99"), "no learned positions"),
        (("average", "--last=9"), "2 to 3"),
        (("remap", "--new_vocab=missing.model"), "does not exist"),
    ],
)
def test_a_refused_command_writes_nothing(trained, tmp_path, words, message):
    with pytest.raises(InputError, match=message):
        checkpoint(words[0], trained, words[1], "--output", tmp_path / "new")
    assert not (tmp_path / "new").exists()
    with pytest.raises(InputError, match="never overwritten"):
        checkpoint(words[0], trained, words[1], "--output", trained)


def test_inspect_refuses_the_vocabulary_that_training_would(trained, tmp_path):
    (tmp_path / "other.model").write_bytes(train_pieces(["other words"], 30, newline=False))
    found = checkpoint("inspect", trained, "--vocab", tmp_path / "other.model")
    assert "other pieces" in found["warm_start"]["refused"][0]


def test_remap_keeps_bigbirds_start_token(vocab, tmp_path):
    source = shared("reference/upstream/bigbird")
    checkpoint("remap", source, "--output", tmp_path, "--new_vocab", vocab)
    old, new = (tensors(pipeline.load_task(x)[1])["embeddings/weights"] for x in (source, tmp_path))
    np.testing.assert_array_equal(new[2], old[2])


def test_remap_writes_no_line_break_that_the_new_vocabulary_lacks(vocab, tmp_path):
    source = shared("reference/upstream/pegasus")
    assert pipeline.load_task(source)[0].vocabulary.newline
    checkpoint("remap", source, "--output", tmp_path, "--new_vocab", vocab)
    vocabulary = pipeline.load_task(tmp_path)[0].vocabulary
    assert vocabulary.decode(vocabulary.encode("red\ncat")) == "red cat"
