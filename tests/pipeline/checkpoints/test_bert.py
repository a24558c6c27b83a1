"""BERT's checkpoints and vocabulary, against what the original code gives."""

import json
import math
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.data.vocabulary import VocabConfig, Vocabulary
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.networks import heads
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.support import hub_folder, results, shared, tensors

FAST = {"runtime.name": "distribute", "runtime.eager": True}
TINY = "google/bert_uncased_L-2_H-128_A-2"
INPUTS = ("input_ids", "input_mask", "segment_ids")


@pytest.fixture(scope="module")
def bert():
    return shared("reference/upstream/bert")


@pytest.fixture(scope="module")
def expected(bert):
    return json.loads((bert / "expected.json").read_text())


@pytest.fixture(scope="module")
def arrays(bert):
    return dict(np.load(bert / "outputs.npz"))


@pytest.fixture(scope="module")
def records(arrays, tmp_path_factory):
    """As `create_pretraining_data.py` writes them."""
    path = tmp_path_factory.mktemp("records") / "five.tfrecord"
    columns = {k: x for k, x in arrays.items() if k in INPUTS or "_lm_" in k or "labels" in k}
    del columns["masked_lm_log_probs"]
    columns["input_ids"] = arrays["masked_input_ids"]
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in range(5):
            example = tf.train.Example()
            for name, x in columns.items():
                feature = example.features.feature[name]
                (feature.float_list if "weights" in name else feature.int64_list).value.extend(
                    x[row]
                )
            writer.write(example.SerializeToString())
    return path


def test_pairs_get_the_original_ids(bert, expected):
    task = pipeline.load_task(bert, settings={"data.pair_column": "b"})[0]
    for row in expected["rows"]:
        encoded = task.encode(Row({"inputs": row["text_a"], "b": row["text_b"]}, ""), targets=False)
        assert (encoded["input_ids"], encoded["segment_ids"]) == (
            row["input_ids"],
            row["segment_ids"],
        )


@pytest.mark.parametrize(("a", "b"), [(9, 9), (2, 12), (12, 2), (4, 5), (3, 3), (0, 9)])
def test_the_longer_text_loses_tokens_first(bert, a, b):
    task = pipeline.load_task(bert, settings={"data.pair_column": "b", "data.max_input_len": 10})[0]
    types = task.encode(Row({"inputs": "a " * a, "b": "b " * b}, ""), targets=False)["segment_ids"]
    while a + b > 7:
        a, b = (a - 1, b) if a > b else (a, b - 1)
    assert types == [0] * (a + 2) + [1] * (b + 1)


@pytest.mark.parametrize("on_tpu", [False, True])
def test_states_and_log_probabilities_are_the_original_ones(bert, arrays, on_tpu):
    task, prefix = pipeline.load_task(bert)
    weights = {
        name: tf.constant(x) for name, x in tensors(prefix).items() if name in task.weights()
    }
    context = Context(weights, PassOptions(on_tpu=on_tpu))
    batch = {name: tf.constant(arrays[name], tf.int32) for name in INPUTS}
    encoded, real = task.network.encode(context, batch), arrays["input_mask"] > 0
    np.testing.assert_allclose(encoded[real], arrays["sequence_output"][real], atol=1e-4)
    pooled = heads.pool(context, encoded, batch["input_mask"], "first")
    np.testing.assert_allclose(pooled, arrays["pooled_output"], atol=1e-4)

    masked = task.network.encode(
        context, batch | {"input_ids": tf.cast(arrays["masked_input_ids"], tf.int32)}
    )
    used = arrays["masked_lm_weights"] > 0
    places = (tf.cast(x, tf.int32) for x in (arrays["masked_lm_positions"], used))
    logits = heads.masked_lm_logits(context, task.model, masked, *places).by_row()
    wanted = arrays["masked_lm_log_probs"][used]
    np.testing.assert_allclose(tf.nn.log_softmax(logits)[used], wanted, atol=1e-4)


def test_premade_records_give_the_original_losses(bert, expected, records):
    found = pipeline.evaluate(bert, records, settings={"eval.batch_size": 2})
    assert found["loss"] == pytest.approx(expected["total_loss"], abs=1e-4)
    for name in ("masked_lm_loss", "next_sentence_loss"):
        assert found[name] == pytest.approx(expected[name], abs=1e-4)
    with pytest.raises(InputError, match=r"record 1: it has \d+ tokens. Raise data.max_input_len"):
        pipeline.evaluate(bert, records, settings={"data.max_input_len": 8})
    with pytest.raises(InputError, match=r"masking\.max_predictions="):
        pipeline.evaluate(bert, records, settings={"masking.max_predictions": 1})


def test_pretraining_goes_on_from_records_or_from_plain_text(bert, expected, records, tmp_path):
    settings = FAST | {"train.steps": 1}
    texts = [{"inputs": row["text_a"]} for row in expected["rows"]]
    for name, data in (("records", records), ("texts", texts)):
        run = pipeline.train(
            tmp_path / name, data, init_checkpoint=bert, task="masked_lm", settings=settings
        )
        assert ("next_sentence/bias" in tensors(run["checkpoint"])) == (name == "records")
    assert "next_sentence_loss" not in pipeline.evaluate(tmp_path / "records", texts, settings=FAST)


@pytest.mark.parametrize(("name", "ids"), [("chinese_base", 21128), ("covbert", 30522)])
def test_real_indexes_map_completely(name, ids):
    prefix = shared(f"data/bert/{name}") / "bert_model.ckpt"
    (found,) = results("checkpoint", "inspect", "--checkpoint", prefix)
    assert found["warm_start"] == {
        "loaded": 206,
        "new": [],
        "unused": [],
        "share_of_parameters_loaded": 1,
    }
    assert found["vocabulary"]["ids"] == ids


def test_an_encoder_is_refused_for_what_it_cannot_do(bert, tmp_path):
    rows = [{"inputs": "a", "targets": "1"}, {"inputs": "b", "targets": "2"}]
    with pytest.raises(InputError, match=r"no decoder.*classification, regression, .*masked_lm"):
        pipeline.train(tmp_path, rows, init_checkpoint=bert)
    with pytest.raises(InputError, match="no classes yet"):
        pipeline.evaluate(bert, rows, task="classification")
    with pytest.raises(InputError, match="has no regressor/bias, so it is not trained"):
        pipeline.evaluate(bert, rows, task="regression")
    with pytest.raises(InputError, match="learned 64 positions"):
        pipeline.evaluate(bert, rows, settings={"data.max_input_len": 128})


@pytest.mark.parametrize("family", ["bert", "bigbird"])
def test_a_fine_tuned_classifier_keeps_its_head(bert, arrays, tmp_path, family):
    stored = tensors(bert / "model.ckpt-100")
    kernel, bias = np.random.RandomState(0).randn(3, 32).astype("f"), np.float32([1, 0, -1])
    shutil.copy(bert / "bert_config.json", tmp_path / "config.json")
    settings = FAST | {"vocab.file": bert / "vocab.txt", "vocab.layout": "plain"}
    if family == "bert":
        stored |= {"output_weights": kernel, "output_bias": bias}
    else:
        renames = {
            "embeddings/LayerNorm": "encoder/LayerNorm",
            "cls/predictions/transform/dense": "transform",
        }
        for old, new in renames.items():
            stored = {name.replace(old, new): x for name, x in stored.items()}
        stored |= {"bert/classifier/kernel": kernel.T.copy(), "bert/classifier/bias": bias}
        settings["data.max_input_len"] = 56
    write_tensors(str(tmp_path / "model.ckpt"), stored)
    (found,) = results("checkpoint", "inspect", "--checkpoint", tmp_path)
    assert (found["format"], found["warm_start"]["unused"]) == (family, [])
    rows = [{name: arrays[name][row].tolist() for name in INPUTS} for row in range(5)]
    shares = [
        [*x["probabilities"].values()] for x in pipeline.predict(tmp_path, rows, settings=settings)
    ]
    np.testing.assert_allclose(
        shares, tf.nn.softmax(arrays["pooled_output"] @ kernel.T + bias), atol=1e-4
    )


def test_the_hubs_bert_fills_masks_and_is_written_back_unchanged(tmp_path):
    folder = hub_folder(TINY)
    (result,) = pipeline.predict(
        folder, [{"inputs": "He was born in New [MASK] City."}], settings=FAST
    )
    assert result["prediction"] == ["york"]
    results("export", "--checkpoint", folder, "--output", tmp_path, "--format", "huggingface")
    theirs, ours = (
        safetensors.numpy.load_file(x / "model.safetensors") for x in (folder, tmp_path)
    )
    assert theirs.keys() == ours.keys()
    assert all(np.array_equal(theirs[name], ours[name]) for name in theirs)
    assert pipeline.load_task(tmp_path)[0].model == pipeline.load_task(folder)[0].model


def test_the_pseudo_log_likelihood_masks_each_token_in_turn(bert):
    task, prefix = pipeline.load_task(bert)
    context = Context(
        {k: tf.constant(x) for k, x in tensors(prefix).items() if k in task.weights()},
        PassOptions(),
    )
    rows = [{"inputs": "the model is"}, {"inputs": ""}, {"inputs": "we use a new method"}]
    for row, found in zip(rows, pipeline.score(bert, rows), strict=True):
        ids, total = task.encode(Row(row, ""), targets=False)["input_ids"], 0
        for place in range(1, len(ids) - 1):
            shown = tf.constant([[*ids[:place], 103, *ids[place + 1 :]]])
            encoded = task.network.encode(
                context, dict(zip(INPUTS, (shown, shown, 0 * shown), strict=True))
            )
            logits = heads.masked_lm_logits(
                context, task.model, encoded, tf.constant([[place]]), tf.constant([[1]])
            )
            total += math.log(tf.nn.softmax(logits.by_row())[0, 0, ids[place]])
        assert found == {"log_prob": pytest.approx(total, abs=1e-4), "target_tokens": len(ids) - 2}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_case_is_kept_if_the_vocabulary_has_capitals(ending):
    def ids(*tokens, **config):
        content = "\ufeff" + ending.join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *tokens])
        return Vocabulary(content.encode(), VocabConfig(layout="plain", **config)).encode(
            "Éte [SEP]"
        )

    assert ids("ete", "[", "]") == [4, 5, 1, 6]
    assert ids("ete", "É", "##te", "A")[:2] == [5, 6]
    assert ids("ete", "A", lowercase=True)[0] == 4


def test_every_key_of_googles_config_is_followed_or_named(bert, tmp_path, caplog):
    shutil.copytree(bert, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config = json.loads((bert / "bert_config.json").read_text())

    def load(**keys):
        (tmp_path / "bert_config.json").write_text(json.dumps(config | keys))
        return pipeline.load_task(tmp_path)[0].model

    model = load(attention_probs_dropout_prob=0.3, directionality="bidi", pooler_fc_size=768)
    assert (model.dropout, model.attention_dropout_rate) == (0.1, 0.3)
    assert "ignored" not in caplog.text
    load(use_rotary=True)
    assert "use_rotary" in caplog.text
    with pytest.raises(InputError, match="position_embedding_type"):
        load(position_embedding_type="relative_key")
