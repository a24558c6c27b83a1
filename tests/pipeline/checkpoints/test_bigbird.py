"""BigBird against the original code's outputs, and its sparse attention against a dense one."""

import json

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.networks.block_sparse import block_sparse_attention, random_plan
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.transformer import Tokens, Transformer
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.support import read_jsonl, results, shared, tensors

pytestmark = pytest.mark.newest_tensorflow


@pytest.fixture(scope="module")
def bigbird():
    return shared("reference/upstream/bigbird")


@pytest.fixture(scope="module")
def expected(bigbird):
    return json.loads((bigbird / "expected.json").read_text())["rows"]


@pytest.mark.parametrize("attention", ["block_sparse", "full"])
def test_ids_encoder_output_and_logits(bigbird, expected, attention):
    task, prefix = pipeline.load_task(bigbird, settings={"model.attention": attention})
    for row, wanted in zip(read_jsonl(bigbird / "examples.jsonl"), expected, strict=True):
        ids = task.encode(Row(row, "row"), targets=True)
        assert ids == {"inputs": wanted["input_ids"], "targets": wanted["target_ids"]}
    stored = np.load(bigbird / "logits.npz")
    network = Transformer(Context(tensors(prefix), PassOptions()), task.model, 1024)
    inputs, targets = (
        Tokens.padded(tf.cast(stored[f"{k}_ids"], tf.int32)) for k in ("input", "target")
    )
    memory = network.encode(inputs)
    logits, real = network.decode(targets, memory).by_row().numpy(), stored["target_ids"] > 0
    name = "logits_original_full" if attention == "full" else "logits"
    np.testing.assert_allclose(logits[real], stored[name][real], atol=1e-4)
    difference = np.abs(memory.by_row() - stored["encoder_output"])[stored["input_ids"] > 0].max()
    assert difference > 0.1 if attention == "full" else difference < 1e-4


def test_scores_and_decodes(bigbird, expected, runtime):
    data, settings = bigbird / "examples.jsonl", {"runtime.name": runtime, "eval.batch_size": 5}
    scores = [row["log_prob"] for row in pipeline.score(bigbird, data, settings=settings)]
    assert scores == pytest.approx([row["target_log_prob"] for row in expected], abs=1e-4)
    for kind, beams in (("greedy", 1), ("beam", 4)):
        ours = pipeline.predict(bigbird, data, settings=settings | {"decode.beam_size": beams})
        assert [row["prediction"] for row in ours] == [row[f"{kind}_text"] for row in expected]


def test_the_random_plan_is_upstreams(bigbird):
    plans = [random_plan(1024, 64, 3, 2, layer)[:, 1:-1] for layer in range(2)]
    np.testing.assert_array_equal(plans, np.load(bigbird / "logits.npz")["rand_attn"])
    assert random_plan(768, 64, 3, 2, 0)[0, 1:3].tolist() == [[4, 6, 7], [6, 7, 9]]


@pytest.mark.parametrize(
    ("length", "time"), [(513, 513), (640, 640), (704, 700), (768, 200), (2048, 2048)]
)
def test_sparse_attention_equals_a_dense_one_that_counts_each_block(length, time):
    """Upstream crashes at 640 and 704."""
    q, k, v = np.random.RandomState(0).randn(3, 2, 2, time, 4).astype(np.float32)
    real = np.arange(time) < np.array([[time], [time // 3]])
    blocks = -(-length // 64)
    counts = np.zeros([2, blocks, blocks])
    for head, plan in enumerate(random_plan(blocks * 64, 64, 3, 2, layer=1)):
        for i in range(1, blocks - 1):
            counts[head, i, [0, i - 1, i, i + 1, -1]] = 1
            counts[head, i] += np.bincount(plan[i][plan[i] >= 0], minlength=blocks)
    counts[:, [0, -1]] = 1
    by_token = counts.repeat(64, 1).repeat(64, 2)[:, :time, :time]
    shares = np.exp(q @ k.swapaxes(2, 3)) * by_token * real[:, None, None]
    wanted = shares / shares.sum(-1, keepdims=True) @ v

    arguments = map(tf.constant, (real.astype(np.int32), q, k, v))
    ours = block_sparse_attention(ModelConfig(), length, 1, *arguments).numpy()
    np.testing.assert_allclose(ours.swapaxes(1, 2)[real], wanted.swapaxes(1, 2)[real], atol=1e-5)


def test_a_post_norm_coupled_checkpoint_equals_numpy(bigbird, tmp_path):
    random, stored = np.random.RandomState(0), {}

    def dense(name, x, width=8):
        kernel = stored.setdefault(f"bert/{name}/kernel", random.randn(x.shape[-1], width) / 3)
        return x @ kernel + stored.setdefault(f"bert/{name}/bias", random.randn(width))

    def norm(name, x):
        gamma, beta = (
            stored.setdefault(f"bert/{name}/LayerNorm/{p}", random.randn(8))
            for p in ("gamma", "beta")
        )
        return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True) * gamma + beta

    def attend(kind, output, x, seen, mask=1):
        sources = {"query": x, "key": seen, "value": seen}
        q, k, v = (dense(f"encoder/layer_0/attention/{kind}/{p}", y) for p, y in sources.items())
        shares = np.exp(q @ k.T / 8**0.5) * mask
        name = f"encoder/layer_0/attention/{output}"
        return norm(name, x + dense(f"{name}/dense", shares / shares.sum(-1, keepdims=True) @ v))

    def feed_forward(x):
        y = dense("encoder/layer_0/intermediate/dense", x, 16)
        y = y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3)))
        return norm("encoder/layer_0/output", x + dense("encoder/layer_0/output/dense", y))

    words = stored["bert/embeddings/word_embeddings"] = random.randn(1000, 8) / 3
    places = stored["bert/embeddings/position_embeddings"] = random.randn(512, 8)
    row = {"inputs": "a small model", "targets": "of text"}
    ids = pipeline.load_task(bigbird)[0].encode(Row(row, "row"), targets=True)
    x, y = (
        norm("encoder", words[i] + places[: len(i)])
        for i in (ids["inputs"], [2, *ids["targets"][:-1]])
    )
    memory = feed_forward(attend("self", "output", x, x))
    y = attend("self", "output", y, y, np.tri(len(y)))
    logits = feed_forward(attend("encdec", "encdec_output", y, memory)) @ words.T
    wanted = (logits[range(len(y)), ids["targets"]] - np.log(np.exp(logits).sum(1))).sum()

    write_tensors(str(tmp_path / "model.ckpt-0"), {k: x.astype("f") for k, x in stored.items()})
    settings = {"model.num_heads": 1, "vocab.file": bigbird / "vocab.model", "runtime.eager": True}
    (ours,) = pipeline.score(tmp_path, [row], settings=settings)
    assert ours["log_prob"] == pytest.approx(wanted, abs=1e-3)


def test_it_trains_alike_in_micro_batches_with_recomputation(bigbird, tmp_path):
    rows = read_jsonl(bigbird / "examples.jsonl")[:2]
    settings = {"train.steps": 1, "train.batch_size": 2, "data.max_input_len": 640}
    settings |= {"optimizer.name": "sgd", "runtime.eager": True}
    plain, saving = (
        tensors(
            pipeline.train(
                tmp_path / name, rows, init_checkpoint=bigbird, settings=settings | more
            )["checkpoint"]
        )
        for name, more in (("a", {}), ("b", {"train.micro_batch_size": 1, "train.recompute": True}))
    )
    name = "encoder/layer_0/self_attention/k_proj/kernel"
    moved = plain[name] - tensors(pipeline.load_task(bigbird)[1])[name]
    assert np.abs(saving[name] - plain[name]).max() < np.abs(moved).max() / 100


def test_extended_positions_keep_the_scores_and_allow_longer_inputs(bigbird, expected, tmp_path):
    old = pipeline.load_task(bigbird)[0].model.max_positions
    longer = {"data.max_input_len": old + 64, "runtime.eager": True}
    with pytest.raises(
        InputError, match=f"is {old + 64}, but .* {old} positions.*checkpoint extend"
    ):
        pipeline.load_task(bigbird, settings=longer)
    words = ["checkpoint", "extend", "--checkpoint", bigbird, "--output", tmp_path]
    with pytest.raises(InputError, match=f"{old + 1} to"):
        results(*words, "--max_positions", old)
    results(*words, "--max_positions", old + 64)
    table = tensors(tmp_path / "model.ckpt-810")["embeddings/positions"]
    learned = tensors(pipeline.load_task(bigbird)[1])["embeddings/positions"]
    np.testing.assert_array_equal(table[:old], learned)
    np.testing.assert_array_equal(table[old:], table[:64])
    row = read_jsonl(bigbird / "examples.jsonl")[0]
    (same,) = pipeline.score(tmp_path, [row], settings={"runtime.eager": True})
    assert same["log_prob"] == pytest.approx(expected[0]["target_log_prob"], abs=1e-4)
    (long,) = pipeline.score(tmp_path, [row | {"inputs": row["inputs"] * 9}], settings=longer)
    assert np.isfinite(long["log_prob"])


@pytest.mark.parametrize(("name", "ids"), [("pegasus.model.gz", 96103), ("gpt2.model", 50358)])
def test_the_released_vocabularies(name, ids):
    settings = {"warm_start.preset": "bigbird-tiny", "vocab.file": shared(f"data/bigbird/{name}")}
    vocabulary = pipeline.load_task(settings=settings)[0].vocabulary
    text = "Sparse attention [1] is linear."
    assert (vocabulary.size, vocabulary.decode(vocabulary.encode(text))) == (ids, text)
