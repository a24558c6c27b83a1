"""The network, its losses, its random draws and its text metrics."""

import numpy as np
import pytest
import sacrebleu
import tensorflow as tf
from rouge_score.rouge_scorer import RougeScorer

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.model_fns import Loss, Mean
from seqsmith.model_fns.core.context import Context, PassOptions, forward_pass
from seqsmith.model_fns.core.measures import Measures
from seqsmith.model_fns.core.weights import create_variables
from seqsmith.model_fns.metrics.text import TextMetrics, is_repetitive
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.positions import relative_buckets
from seqsmith.model_fns.networks.transformer import Tokens, Transformer
from seqsmith.model_fns.objectives import losses
from tests.support import read_jsonl, shared

pytestmark = pytest.mark.newest_tensorflow


@pytest.mark.parametrize("over", ["all", "others"])
def test_label_smoothing_equals_the_dense_formula(over):
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(2, 3, 7)).astype(np.float32), random.integers(0, 7, (2, 3))
    log_p, hot = logits - np.log(np.exp(logits).sum(-1, keepdims=True)), np.eye(7)[labels]
    if over == "all":
        expected = -((0.8 * hot + 0.2 / 7) * log_p).sum(-1)
    else:
        target = 0.8 * hot + 0.2 / 6 * (1 - hot)
        expected = (target * (np.log(target) - log_p)).sum(-1)
    nll = losses.negative_log_likelihood(logits, labels)
    config = losses.LossConfig(label_smoothing=0.2, smoothing_over=over)
    np.testing.assert_allclose(losses.smooth(nll, logits, labels, config), expected, atol=1e-5)


def test_means_are_divided_once_and_filler_adds_nothing():
    measures = Measures(
        {
            "a": Loss(tf.constant([4.0, 9.0, np.nan]), tf.constant([1.0, 9.0, 5.0])),
            "b": Loss(tf.constant([1.0, 3.0, 7.0]), coefficient=0.5),
            "none": Mean(tf.zeros([3]), 0.0),
        },
        tf.constant([1.0, 1.0, 0.0]),
    )
    results = measures.finish(tf.reduce_sum(measures.by_row(), 0))
    assert {k: float(x) for k, x in results.items()} == pytest.approx(
        {"loss": 2.3, "a": 1.3, "b": 2, "none": 0}
    )


def test_a_measure_without_a_batch_axis_is_named():
    with pytest.raises(InputError, match="total of 'mine' has the shape"):
        Measures({"mine": Loss(tf.constant(1.0))}, tf.ones([3]))


@pytest.mark.parametrize("preset", ["tiny", "pegasus-tiny"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_all_padding_batch_has_no_loss_and_finite_gradients(tiny, preset, precision):
    task, _ = pipeline.load_task(settings=tiny | {"warm_start.preset": preset})
    weights = create_variables(task.weights(), seed=0)
    batch = dict.fromkeys(("inputs", "targets"), tf.zeros([2, 4], tf.int32))
    with tf.GradientTape() as tape:
        loss = task.measure(
            Context(weights, PassOptions(training=True, precision=precision)), batch
        )["loss"]
    assert loss.total.dtype == tf.float32
    assert loss.total.numpy().tolist() == loss.weight.numpy().tolist() == [0, 0]
    for gradient in tape.gradient(loss.total, list(weights.values())):
        assert not tf.convert_to_tensor(gradient).numpy().any()


@pytest.mark.parametrize("preset", ["tiny", "pegasus-tiny"])
def test_segments_in_one_row_do_not_see_each_other(tiny, preset):
    task, _ = pipeline.load_task(settings=tiny | {"warm_start.preset": preset})
    network = Transformer(
        Context(create_variables(task.weights(), seed=0), PassOptions()), task.model
    )
    apart = Tokens.padded(tf.constant([[5, 6, 1], [7, 1, 0]]))
    packed = Tokens.packed(*tf.constant([[[5, 6, 1, 7, 1]], [[1, 1, 1, 2, 2]]]))
    separate, together = (
        network.decode(x, network.encode(x)).by_row().numpy() for x in (apart, packed)
    )
    np.testing.assert_allclose(together[0], separate[apart.ids.numpy() > 0], atol=1e-5)


def test_relative_buckets_at_their_boundaries():
    def buckets(distances, causal):
        config = ModelConfig(relative_buckets=32, relative_max_distance=128)
        return relative_buckets(tf.constant(distances), config, causal=causal)

    assert buckets([0, 7, 8, 15, 16, 32, 64, 500, -1, -64], False).numpy().tolist() == [
        *(0, 7, 8, 9, 10, 12, 14, 15, 17, 30)
    ]
    assert buckets([-3, 15, 16, 32, 112, 113, 500], True).numpy().tolist() == [
        0,
        15,
        16,
        21,
        30,
        31,
        31,
    ]


def test_dropout_depends_on_seed_step_site_and_global_row_alone():
    def mask(rows=4, site="a", shared_axes=(), **options):
        context = Context({}, PassOptions(training=True, **options))
        return context.dropout(tf.ones([rows, 3, 999]), 0.25, site, shared_axes=shared_axes).numpy()

    whole = mask()
    assert sorted(np.unique(whole)) == pytest.approx([0, 1 / 0.75])
    assert (whole == 0).mean() == pytest.approx(0.25, abs=0.015)
    np.testing.assert_array_equal(mask(rows=1, first_row=2), whole[2:3])
    for other in (mask(seed=1), mask(step=1), mask(site="b"), whole[::-1]):
        assert ((other == 0) & (whole == 0)).mean() == pytest.approx(0.25**2, abs=0.01)
    np.testing.assert_array_equal(mask(shared_axes=(0,), first_row=4)[1], mask(shared_axes=(0,))[0])


def test_tags_leave_masked_positions_out():
    context = Context({}, PassOptions(training=True))
    context.tag("x", tf.constant([[[3.0, -1.0], [50.0, 50.0]]]), mask=tf.constant([[True, False]]))
    measures = Measures({"loss": Loss(tf.zeros([1])), **forward_pass(context).tags}, tf.ones([1]))
    results = measures.finish(measures.by_row()[0])
    assert float(results["activations/x/mean"]) == 1
    assert float(results["activations/x/rms"]) == pytest.approx(5**0.5)


def scores(*cases):
    metrics = TextMetrics()
    for prediction, references in cases:
        metrics.add(prediction, references, cut_off=prediction.endswith("..."))
    return metrics.results()


def test_rouge_and_bleu_equal_the_libraries_on_english():
    rows = read_jsonl(shared("reference/upstream/bigbird/examples.jsonl"))
    texts = [row["inputs"].encode("ascii", "ignore").decode().replace("\n", " ") for row in rows]
    cases = [(text[:200], [text[90:300], text[:60]]) for text in texts]
    ours, kinds = scores(*cases), ["rouge1", "rouge2", "rougeL"]
    scorer = RougeScorer(kinds, use_stemmer=True)
    for kind in kinds:
        best = [max(scorer.score(r, text)[kind].fmeasure for r in refs) for text, refs in cases]
        assert ours[kind] == pytest.approx(100 * np.mean(best))
    streams = list(zip(*(refs for _, refs in cases), strict=True))
    assert ours["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu([p for p, _ in cases], streams).score
    )


def test_rouge_lsum_splits_sentences():
    result = scores(("The cat sat. A dog ran.", ["A dog ran. The cat sat."]))
    assert (result["rougeL"], result["rougeLsum"]) == (50, 100)


@pytest.mark.parametrize(
    ("text", "half"),
    [
        ("Кошка спит на столе", "кошка спит под окном"),
        ("猫在睡觉", "猫在吃饭"),
        ("बिल्ली मेज़ पर सोती", "बिल्ली मेज़ से गिरी"),
    ],
)
def test_other_scripts_are_scored(text, half):
    same = scores((text, [text]))
    assert (same["rouge2"], same["bleu"]) == pytest.approx((100, 100))
    assert scores((text, [half]))["rouge1"] == 50


def test_degenerate_outputs_are_counted():
    result = scores(*[(text, ["a"]) for text in ("", "go on go on go on go", "......", "fine")])
    assert (result["empty_rate"], result["repetitive_rate"], result["cut_off_rate"]) == (
        0.25,
        0.5,
        0.25,
    )
    assert not is_repetitive("the cat and the dog and the bird")
