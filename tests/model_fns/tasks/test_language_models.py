"""Masks, proteins and left-to-right modelling of separate sequences."""

import gzip
import runpy

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.readers import read_rows
from seqsmith.data.vocabularies.symbols import build_symbols
from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.objectives.masking import MaskingConfig, draw_masks
from tests.support import PAIRS, ROOT, read_jsonl, shared, tensors
from tests.task_cases import SMALL

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
PROTEIN = SMALL | {"warm_start.preset": "protein-tiny"}
RESIDUES = Vocabulary(build_symbols([], "amino_acids", 0), VocabConfig(layout="plain"))
CHAINS = [{"inputs": x, "e": e} for x, e in (("MKVLA", 2), ("ACDEFGHIK", -1), ("WYWY", 0.5))]


def masks(lengths, step=0, on_tpu=False, **config):
    ids = np.zeros([len(lengths), max(lengths)], np.int32)
    for row, length in zip(ids, lengths, strict=True):
        row[:length] = [RESIDUES.cls_id, *[6] * (length - 2), RESIDUES.sep_id]
    context, tensor = Context({}, PassOptions(step=step, on_tpu=on_tpu)), tf.constant(ids)
    drawn = draw_masks(context, tensor, tensor, RESIDUES, MaskingConfig(**config), 128)
    return ids, *(x.numpy() for x in drawn)


@pytest.mark.parametrize("on_tpu", [False, True])
def test_masks_follow_berts_counts_and_shares(on_tpu):
    lengths = [2, 3, 10, 30, 50, *[128] * 600]
    ids, shown, positions, labels, weights = masks(lengths, on_tpu=on_tpu)
    assert weights.sum(1).tolist() == [0, *(max(1, round(0.15 * n)) for n in lengths[1:])]
    assert set(labels[weights > 0]) == {6}
    chosen = np.zeros(ids.shape, bool)
    chosen[np.nonzero(weights)[0], positions[weights > 0]] = True
    assert chosen.sum() == weights.sum()
    np.testing.assert_array_equal(shown[~chosen], ids[~chosen])
    assert np.mean(shown[chosen] == RESIDUES.mask_id) == pytest.approx(0.8, abs=0.015)
    assert np.mean(shown[chosen] == 6) == pytest.approx(0.1 + 0.1 / 27, abs=0.015)
    assert set(shown[chosen]) == set(range(RESIDUES.mask_id, RESIDUES.size))
    assert not np.array_equal(positions, masks(lengths, step=1, on_tpu=on_tpu)[2])


def test_independent_masks_have_a_binomial_count():
    counts = masks([102] * 2000, selection="independent", rate=0.3)[-1].sum(1)
    assert (counts.mean(), counts.var()) == pytest.approx((30, 21), rel=0.1)


def test_a_batch_with_nothing_masked_changes_nothing(tmp_path):
    settings = PROTEIN | EAGER | {"masking.selection": "independent", "masking.rate": 0}
    pipeline.train(tmp_path, CHAINS, task="masked_lm", settings=settings | {"train.steps": 1})
    (logged,) = read_jsonl(tmp_path / "metrics.jsonl")
    assert (logged["loss"], logged["gradient_norm"]) == (0, 0)


def test_a_seq2seq_encoder_learns_masks_too(trained, tmp_path):
    logs = {}
    for weight in (0, 0.5):
        settings = EAGER | {"masking.weight": weight, "train.steps": 1}
        run = pipeline.train(
            tmp_path / str(weight), PAIRS, init_checkpoint=trained, settings=settings
        )
        (logs[weight],) = read_jsonl(tmp_path / str(weight) / "metrics.jsonl")
    assert logs[0.5]["seq2seq_loss"] == pytest.approx(logs[0]["loss"])
    assert logs[0.5]["loss"] == pytest.approx(logs[0]["loss"] + 0.5 * logs[0.5]["masked_lm_loss"])
    assert tensors(run["checkpoint"])["masked_lm/output_bias"].any()


def test_a_new_head_on_a_table_as_large_as_t5s_starts_near_chance(tiny):
    task, _ = pipeline.load_task(settings=tiny | {"masking.weight": 1, "vocab.sentinels": 1})
    weights = create_variables(task.weights(), seed=0)
    weights["embeddings/weights"] = 23 * weights["embeddings/weights"]
    ids = tf.reshape(tf.range(64) % 20 + 3, [4, 16])
    loss = task.measure(Context(weights, PassOptions()), {"inputs": ids, "targets": ids})[
        "masked_lm_loss"
    ]
    assert sum(loss.total) / sum(loss.weight) < np.log(task.vocabulary.size) + 2


@pytest.fixture(scope="module")
def causal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("causal")
    settings = {"train.steps": 120, "optimizer.learning_rate": 0.02, "runtime.name": "distribute"}
    pipeline.train(folder, CHAINS, task="causal_lm", settings=PROTEIN | settings)
    return folder


def test_example_weights_scale_the_loss_but_not_its_denominator(causal):
    scores = list(pipeline.score(causal, CHAINS, settings=EAGER))
    assert [x["target_tokens"] for x in scores] == [6, 10, 5]
    nats = -np.array([x["log_prob"] for x in scores])
    found = pipeline.evaluate(causal, CHAINS, settings=EAGER | {"data.weight_column": "e"})
    assert found["loss"] == pytest.approx(nats @ [2, -1, 0.5] / 21, abs=1e-5)
    assert found["perplexity"] == pytest.approx(np.exp(nats.sum() / 21))


@pytest.mark.parametrize("beams", [1, 3])
def test_prompts_of_any_length_are_continued(causal, beams):
    prompts = [{"inputs": x} for x in ("mk", "ACDEFGH", "A", "WYWY")]
    settings = {"decode.beam_size": beams, "decode.max_decode_len": 4}
    found = [
        (x["prediction"], x["cut_off"])
        for x in pipeline.predict(causal, prompts, settings=settings)
    ]
    assert found == [("VLA", False), ("IK", False), ("CDEF", True), ("", False)]


@pytest.mark.parametrize(
    "content",
    [
        b">a TARGET=1.5 one\nMKV\nLA\n>b TARGET=2\nACD\n",
        b"\xef\xbb\xbf; note\r\n\r\n> a TARGET=1.5\r\nmkv la*\r\n\r\n>b TARGET=2\r\nACD",
        gzip.compress(b">a TARGET=1.5\nMKVLA\n>b TARGET=2\nACD\n", mtime=0),
    ],
)
def test_fasta_reads_alike_however_it_is_saved(tmp_path, content):
    (tmp_path / "x.fasta").write_bytes(content)
    rows = [
        (r["id"], RESIDUES.decode(RESIDUES.encode(r["inputs"])), r.number("target"))
        for r in read_rows(tmp_path / "x.fasta")
    ]
    assert rows == [("a", "MKVLA", 1.5), ("b", "ACD", 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("MKV\n", "line 1: not FASTA"),
        (">a\n>b\nM", "line 1: this entry has no"),
        (">a\nM\nK>b", "line 3: '>' is no"),
    ],
)
def test_bad_fasta_names_its_line(tmp_path, text, message):
    (tmp_path / "x.fa").write_text(text)
    with pytest.raises(InputError, match=message):
        list(read_rows(tmp_path / "x.fa"))


def test_every_real_protein_is_read_and_spelled():
    rows = list(read_rows(shared("data/protein-fasta/sequences.fasta.gz")))
    assert len(rows) == 11_156
    assert RESIDUES.unknown_id not in RESIDUES.encode(
        "".join({c for r in rows for c in r["inputs"]})
    )


def test_the_mnist_example_learns(tmp_path):
    example, data = runpy.run_path(str(ROOT / "examples/mnist.py")), shared("data/mnist")
    example["SETTINGS"] |= {"train": {"batch_size": 256, "steps": 50}, "runtime.name": "distribute"}
    names = ("t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz", "mnist_5k.csv.gz")
    assert example["main"](*(data / name for name in names), tmp_path)["accuracy"] > 0.8
