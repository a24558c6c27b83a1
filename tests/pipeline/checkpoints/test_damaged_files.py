"""Every file of a checkpoint, cut short or swapped for another kind of file."""

import gzip
import pickle
import shutil

import pytest

from seqsmith.data import InputError
from seqsmith.data.vocabulary import load_pieces, read_pieces
from seqsmith.pipeline.jobs.loading import open_model
from tests.support import ROOT, contents, results, shared

pytestmark = pytest.mark.newest_tensorflow

DAMAGE = {
    "empty": lambda content: b"",
    "cut": lambda content: content[: len(content) // 3],
    "web page": lambda content: b"<!DOCTYPE html><title>Sign in</title>",
    "pickle": lambda content: pickle.dumps({"weights": print}),
    "cut gzip": lambda content: gzip.compress(content)[:-9],
    "other JSON": lambda content: b'{"config": [1], "unit": 2, "model_type": {}}',
}


@pytest.fixture(params=["own", "huggingface", "bert"])
def source(request, tmp_path, vocab, trained):
    """A folder, and the files that it cannot do without."""
    folder = tmp_path / "model"
    if request.param == "own":
        shutil.copytree(ROOT / "tests/format_1/model", folder)
        return folder, ["seqsmith.json", "vocab.model", "*.index", "*.data-*"]
    if request.param == "bert":
        shutil.copytree(shared("reference/upstream/bert"), folder, copy_function=shutil.copyfile)
        return folder, ["bert_config.json", "vocab.txt", "*.index", "*.data-*"]
    results("export", "--checkpoint", trained, "--format=huggingface", "--output", folder)
    return folder, ["config.json", "*.safetensors", "spiece.model"]


def test_a_sentencepiece_model_cut_among_its_pieces_is_refused():
    whole = (ROOT / "tests/format_1/model/vocab.model").read_bytes()
    # This one has no normaliser, and is whole all the same.
    assert len(read_pieces(str(shared("data/bigbird/gpt2.model")))) == 50_358
    for content in [
        whole.replace(b"red", b"\xffed"),
        *(whole[:size] for size in range(whole.index(b"red"))),
    ]:
        with pytest.raises(InputError, match=r"cut short|not a SentencePiece model"):
            load_pieces(content, "It")


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b"\r\r\n"])
def test_no_line_ending_shifts_the_ids_of_a_vocab_txt(ending):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "cat"]
    pieces = load_pieces(b"".join(token.encode() + ending for token in tokens), "It")
    assert pieces.id_to_piece(range(len(pieces))) == tokens


def test_a_damaged_file_gets_a_message_and_nothing_is_changed(source, tmp_path, monkeypatch):
    folder, patterns = source
    assert open_model(folder, None, {}).plan.share == 1
    for pattern in patterns:
        (path,) = folder.glob(pattern)
        whole = path.read_bytes()
        for name, damaged in DAMAGE.items():
            path.write_bytes(damaged(whole))
            # Weights that were converted while they were whole would rightly be used.
            monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path / "cache" / path.name / name))
            before = contents(folder)
            with pytest.raises(InputError, match=f"{folder}|--model_config"):
                open_model(folder, None, {})
                pytest.fail(f"{path.name} passed as {name}")
            assert contents(folder) == before
        path.write_bytes(whole)
