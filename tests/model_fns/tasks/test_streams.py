"""Language modelling over a stream: its data, its networks, and the state that it carries."""

import collections
import json
import math
import random

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, softmax

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.data.batches import Feed, ordered_batches, training_batches
from seqsmith.data.examples import encode_cached
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.traits import step_traits_of
from seqsmith.pipeline.config.parsing import parse_settings
from seqsmith.pipeline.jobs.resolve import resolve_job
from tests.support import PAIRS, assert_same_tensors, read_jsonl, results, tensors
from tests.task_cases import STREAM

pytestmark = pytest.mark.newest_tensorflow

FAST = {"runtime.name": "distribute"}
EAGER = FAST | {"runtime.eager": True}
NETWORKS = {
    "fixed": {},
    "adaptive": {"lm.attention": "adaptive"},
    "expire": {"lm.attention": "expire"},
    "lstm": {"lm.network": "lstm"},
}


def task_of(settings):
    return resolve_job(parse_settings(STREAM | settings), "lm", None, PAIRS, training=True).task


@pytest.mark.parametrize(("rows", "parts"), [(1, 1), (3, 7), (8, 3), (4, 1000)])
def test_evaluation_reads_each_token_once_and_each_part_in_order(rows, parts):
    task = task_of({"lm.eval_streams": parts})
    streams, open_streams = [], {}
    for batch in ordered_batches(encode_cached(task, PAIRS, training=False), Feed(rows)):
        for row in np.flatnonzero(batch["example_weight"]):
            if batch["stream_start"][row]:
                streams.append(open_streams.setdefault((row, len(streams)), []))
                open_streams[row] = streams[-1]
            open_streams[row] += batch["targets"][row].numpy().tolist()
    corpus = [i for row in PAIRS for i in (*task.vocabulary.encode(row["inputs"]), 1)]
    assert [i for stream in streams for i in stream if i] == corpus
    assert len(streams) == min(parts, math.ceil(len(corpus) / 4))


def test_training_rows_go_round_the_corpus_and_start_anew_where_it_wraps():
    examples = encode_cached(task_of({}), PAIRS, training=True)
    count = examples.count
    batches = list(training_batches(examples, Feed(3), seed=0, step=0).take(count + 1))
    blocks = np.array([batch["inputs"] for batch in batches])
    starts = np.array([batch["stream_start"] for batch in batches])
    for row, first in enumerate([0, count // 3, 2 * count // 3]):
        np.testing.assert_array_equal(blocks[:count, row], np.roll(blocks[:count, 0], -first, 0))
        assert np.flatnonzero(starts[:, row]).tolist() == [0, count - first]
    late = next(iter(training_batches(examples, Feed(3), seed=0, step=10**9 * count + 5)))
    np.testing.assert_array_equal(late["inputs"], blocks[5])


def by_the_formulas(kind, w, ids):
    """One layer, a token at a time, with L = 6, M = 4 and R = 2: (outputs, span loss)."""
    w = {name.removeprefix("decoder/layer_0/"): x.astype(float) for name, x in w.items()}
    x = 4 * w["embeddings/weights"][ids]
    if kind == "lstm":
        outputs, h, c = [], np.zeros(16), np.zeros(16)
        for token in x:
            gates = token @ w["lstm/kernel"] + h @ w["lstm/recurrent_kernel"] + w["lstm/bias"]
            i, f, g, o = np.split(gates, 4)
            c = expit(f + 1) * c + expit(i) * np.tanh(g)
            outputs.append(h := expit(o) * np.tanh(c))
        return np.array(outputs), 0

    def norm(v, scope):
        v = (v - v.mean()) / np.sqrt(v.var() + 1e-6)
        return v * w[f"{scope}/LayerNorm/gamma"] + w[f"{scope}/LayerNorm/beta"]

    def heads(v, part):
        return (norm(v, "self_attention") @ w[f"self_attention/{part}_proj/kernel"]).reshape(2, 8)

    outputs, loss, table = [], 0, w["decoder/relative_keys"]
    for t, token in enumerate(x):
        d = np.arange(1, 9 if kind == "expire" else 7)
        past = np.array([x[t - n] if n <= t else np.zeros(16) for n in d])
        p = np.array([table[-n] if n <= len(table) else np.zeros(8) for n in d])
        keys, values = (np.array([heads(v, part) for v in past]) for part in "kv")
        scores = ((keys + p[:, None]) * heads(token, "q")).sum(-1).T / 8**0.5
        mask = np.ones([2, len(d)])
        if kind == "adaptive":
            mask = np.clip(1 + (6 * w["span/share"][:, None] - (d - 1)) / 2, 0, 1)
            loss = 6 * w["span/share"].mean()
        if kind == "expire":
            left = 6 * expit(past @ w["span/kernel"][:, 0] + w["span/bias"]) - d
            mask = mask * np.clip(1 + left / 2, 0, 1)
            loss += left[(mask[0] > 0) & (mask[0] < 1)].sum() / (2 * 4)
        shares = softmax(scores, 1) * mask
        mixed = np.einsum("hd,dhk->hk", shares / shares.sum(1, keepdims=True), values)
        y = token + mixed.ravel() @ w["self_attention/output_proj/kernel"]
        inner = np.maximum(norm(y, "ffn") @ w["ffn/dense/kernel"] + w["ffn/dense/bias"], 0)
        outputs.append(norm(y + inner @ w["ffn/dense_1/kernel"] + w["ffn/dense_1/bias"], "decoder"))
    return np.array(outputs), loss


def random_context(task):
    draw = np.random.RandomState(0)
    weights = {k: draw.normal(0, 0.3, x.shape).astype("float32") for k, x in task.weights().items()}
    weights |= {name: np.float32([0.15, 0.7]) for name in step_traits_of(task).weight_limits}
    return weights, Context({name: tf.constant(x) for name, x in weights.items()}, PassOptions())


IDS = np.random.RandomState(1).randint(1, 16, [2, 19]).astype("int32")


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_network_follows_its_formulas(kind):
    task = task_of(NETWORKS[kind] | {"lm.span_penalty": 0.5})
    (weights, context), network = random_context(task), task.network
    values, _, means = network.read(context, tf.constant(IDS), network.start(tf.constant(IDS)))
    wanted, loss = by_the_formulas(kind, weights, IDS[1])
    np.testing.assert_allclose(values[1], wanted, atol=2e-5)
    assert (means["span_loss"].total[1].numpy() if means else 0) == pytest.approx(loss / 2, 1e-4)


@pytest.mark.parametrize("kind", NETWORKS)
def test_blocks_with_the_cache_equal_one_piece(kind):
    task = task_of(NETWORKS[kind] | {"model.num_decoder_layers": 2})
    context, network, ids = random_context(task)[1], task.network, tf.constant(IDS)
    state, pieces = network.start(ids), []
    whole = network.read(context, ids, state).values
    for block in tf.split(ids, [4, 1, 10, 4], 1):
        values, state, _ = network.read(context, block, state)
        pieces.append(values)
    np.testing.assert_allclose(tf.concat(pieces, 1), whole, atol=1e-5)


def test_a_corpus_alone_gives_a_model_that_learns_scores_and_continues(tmp_path):
    lines = ["one two three four five", "", "six seven <unk> eight é"] * 40
    corpus = tmp_path / "corpus.txt"
    corpus.write_text("\n".join(lines) + "\n")
    folder = tmp_path / "run"
    results("train", "--task=lm", "--model_dir", folder, "--train_data", corpus, "--train_steps=50")
    found = pipeline.evaluate(
        folder, corpus, settings=EAGER | {"lm.eval_streams": 1, "eval.rows": 30}
    )
    (whole,) = pipeline.score(folder, [{"inputs": "\n".join(lines[:30])}], settings=EAGER)
    assert (found["examples"], whole["target_tokens"]) == (30, 130)
    assert 2 > found["perplexity"] == pytest.approx(math.exp(-whole["log_prob"] / 130), 1e-5)
    bits = -whole["log_prob"] / math.log(2) / sum(len(line) + 1 for line in lines[:30])
    assert found["bits_per_character"] == pytest.approx(bits, 1e-4)
    prompts = [{"inputs": "one two"}, {"inputs": "one two three four five\n\nsix"}]
    for beams in (1, 2):
        predicted = pipeline.predict(folder, prompts, settings=EAGER | {"decode.beam_size": beams})
        assert [x["prediction"] for x in predicted] == ["three four five", "seven <unk> eight é"]
    with pytest.raises(InputError, match="predicts no labels"):
        pipeline.evaluate(folder, f"{corpus},{corpus}")
    with pytest.raises(InputError, match="row 1: 'inputs' has 601 ids, and the limit is 512"):
        list(pipeline.score(folder, [{"inputs": "one " * 600}]))


@pytest.fixture(scope="module")
def recall(tmp_path_factory):
    """A key, nine fillers, then a question whose label is the key: (data, settings)."""
    draw, folder = random.Random(0), tmp_path_factory.mktemp("recall")
    keys = [draw.choice("ABCD") for _ in range(400)]
    (folder / "text.txt").write_text("".join(f"{key} {'x ' * 9}?\n" for key in keys))
    (folder / "labels.txt").write_text("".join(f"{'- ' * 10}{key}\n" for key in keys))
    assert max(collections.Counter(keys).values()) < 120
    settings = STREAM | FAST | {"lm.omit_labels": "-", "model.dropout": 0, "lm.span": 11}
    settings |= {"train.steps": 300, "train.batch_size": 32, "optimizer.learning_rate": 0.01}
    return f"{folder}/text.txt,{folder}/labels.txt", settings


def test_memory_answers_beyond_the_block_and_no_memory_does_not(recall, tmp_path):
    data, settings = recall
    for name, span in (("long", 11), ("short", 4)):
        pipeline.train(tmp_path / name, data, task="lm", settings=settings | {"lm.span": span})

    def error_rate(name, **more):
        return pipeline.evaluate(tmp_path / name, data, settings=FAST | more)["error_rate"]

    assert error_rate("long") < 0.02
    assert error_rate("short") > 0.6
    assert error_rate("long", lm={"eval_streams": 10**6}) > 0.6
    (labelled,) = pipeline.predict(
        tmp_path / "long", [{"inputs": f"C {'x ' * 9}?"}], settings=EAGER
    )
    assert (len(labelled["prediction"]), labelled["prediction"][-1]) == (11, "C")
    with pytest.raises(InputError, match="row 1: it has 2 tokens and 1 labels"):
        pipeline.evaluate(tmp_path / "long", [{"inputs": "A x", "targets": "A"}])
    with pytest.raises(InputError, match="row 1: a label is not in the vocabulary"):
        pipeline.evaluate(tmp_path / "long", [{"inputs": "A x", "targets": "A Z"}])


@pytest.mark.parametrize("attention", ["adaptive", "expire"])
def test_the_penalty_shrinks_spans_that_are_not_needed(recall, tmp_path, attention):
    data, settings = recall
    settings = settings | {"lm.attention": attention, "lm.span": 64, "lm.ramp": 16}
    settings |= {"lm.span_penalty": 0, "train.steps": 200}
    free = pipeline.train(tmp_path / "free", data, task="lm", settings=settings)
    more = FAST | {"lm.span_penalty": 0.01, "train.steps": 200, "train.batch_size": 32}
    more |= {"optimizer.learning_rate": 0.01}
    taxed = pipeline.train(
        tmp_path / "taxed", data, init_checkpoint=free["checkpoint"], settings=more
    )
    before, after = (
        read_jsonl(tmp_path / name / "metrics.jsonl")[-1] for name in ("free", "taxed")
    )
    assert after["mean_span"] < 0.6 * before["mean_span"]
    assert after["error_rate"] == 0
    assert after["loss"] == pytest.approx(after["lm_loss"] + after["span_loss"], abs=1e-6)
    assert not json.loads((tmp_path / "taxed" / "warm_start.json").read_text())["unused"]
    if attention == "adaptive":
        assert tensors(taxed["checkpoint"])["decoder/layer_0/span/share"].min() == 0


def test_replicas_keep_the_state_of_their_own_rows_and_a_teacher_its_own(tmp_path):
    settings = STREAM | FAST | {"train.steps": 4, "optimizer.name": "sgd"}
    one, two = (
        pipeline.train(
            tmp_path / str(n),
            PAIRS,
            eval_data=PAIRS,
            task="lm",
            settings=settings | {"runtime.cpu_devices": n},
        )
        for n in (1, 2)
    )
    assert_same_tensors(one["checkpoint"], two["checkpoint"], atol=1e-5)
    assert two["best"] == pytest.approx(one["best"], rel=1e-5)
    assert tensors(one["checkpoint"])["carried_state/decoder/layer_0"].std((1, 2)).min() > 0

    copy = EAGER | {"distill.teacher": tmp_path / "1", "model.dropout": 0, "train.steps": 3}
    pipeline.train(tmp_path / "copy", PAIRS, settings=copy | {"optimizer.learning_rate": 0})
    assert max(x["distillation_loss"] for x in read_jsonl(tmp_path / "copy/metrics.jsonl")) < 1e-5
