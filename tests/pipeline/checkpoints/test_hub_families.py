"""BERT, RoBERTa, XLM-RoBERTa, DistilBERT and BART, against what transformers computes."""

import json
import logging
import os
import pathlib
import re
import stat

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.data.features import segments_of
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.networks import heads
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.tpu.check import tpu_job
from seqsmith.pipeline.tpu.graphs import estimator_graph
from seqsmith.pipeline.tpu.lowering import lower
from tests.pipeline.checkpoints.tiny_models import (
    CASES,
    ENCODERS,
    LABELS,
    PAIR,
    TEXT_HEADS,
    TEXTS,
    load_tensors,
    save_tensors,
    write_folder,
)
from tests.support import results, tensors, write_jsonl

EXPECTED = json.loads(pathlib.Path(__file__).with_name("tiny_models.json").read_text())
FAST = {"runtime.name": "distribute", "runtime.eager": True}
PAIRED = FAST | {"data.pair_column": "targets"}
V3 = parse_accelerator("v3-8")
ROWS = [{"inputs": first, "targets": second} for first, second in (PAIR, TEXTS)]


def cases(*heads):
    return pytest.mark.parametrize(("family", "head"), [x for x in CASES if x[1] in heads])


def converted(folder):
    return tensors(open_source(str(folder), None).checkpoint)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def export(checkpoint, output, *words, settings=None):
    words = ["--checkpoint", checkpoint, "--output", output, "--format=huggingface", *words]
    results("export", *words, settings=settings)
    return output


def context_of(prefix, **options):
    return Context({k: tf.constant(x) for k, x in tensors(prefix).items()}, PassOptions(**options))


@cases(*TEXT_HEADS)
def test_a_texts_head_gives_transformers_outputs(tmp_path, family, head):
    found = list(pipeline.predict(write_folder(tmp_path, family, head), ROWS, settings=PAIRED))
    logits = np.float32(EXPECTED[f"{family} {head}"])
    if head == "regressor":
        np.testing.assert_allclose([x["prediction"] for x in found], logits[:, 0], atol=1e-4)
        return
    wanted = tf.nn.softmax(logits) if head == "classifier" else tf.sigmoid(logits)
    probabilities = [[x["probabilities"][label] for label in LABELS] for x in found]
    np.testing.assert_allclose(probabilities, wanted, atol=1e-4)


@cases("base", "tagger", "answer")
def test_each_tokens_outputs_are_transformers(tmp_path, family, head):
    source = open_source(str(write_folder(tmp_path, family, head)), None)
    network, context = pipeline.load_network(tmp_path), context_of(source.checkpoint)
    features = network.tokenize(*(PAIR if head == "answer" else TEXTS[:1]))
    states = network.encode(context, {name: tf.constant([x]) for name, x in features.items()})[0]
    found = states[:3] if head == "base" else heads.linear(context, states, head)
    np.testing.assert_allclose(found, EXPECTED[f"{family} {head}"], atol=1e-4)
    assert source.settings.get("heads.labels") == (tuple(LABELS) if head == "tagger" else None)


@pytest.mark.parametrize("family", ENCODERS)
def test_a_mask_is_filled_as_transformers_fills_it(tmp_path, family):
    text = "the <mask> sat" if "roberta" in family else "the [MASK] sat"
    folder = write_folder(tmp_path, family, "masked_lm")
    (found,) = pipeline.predict(folder, [{"inputs": text}], settings=FAST)
    token, probability = EXPECTED[f"{family} masked_lm"]
    assert found == {"prediction": [token], "probabilities": [pytest.approx(probability, abs=1e-4)]}


@pytest.mark.parametrize("on_tpu", [False, True])
@pytest.mark.parametrize("head", ["generator", "untied"])
def test_bart_scores_packs_and_decodes_as_transformers_does(tmp_path, head, on_tpu):
    folder, expected = write_folder(tmp_path, "bart", head), EXPECTED[f"bart {head}"]
    task, prefix = pipeline.load_task(folder, settings={"decode.max_decode_len": 6})
    context = context_of(prefix, on_tpu=on_tpu)
    examples = [task.encode(Row(row, ""), targets=True) for row in ROWS]
    batch, packed = {}, {}
    for name in ("inputs", "targets"):
        first, second = (example[name] for example in examples)
        batch[name] = tf.ragged.constant([first, second]).to_tensor()
        packed[name] = tf.constant([first + second + [0]])
        packed[segments_of(name)] = tf.constant([[1] * len(first) + [2] * len(second) + [0]])
    np.testing.assert_allclose(task.score(context, batch)["log_prob"], expected["log_probs"], 1e-5)
    loss = task.measure(context, packed)["loss"]
    assert -np.sum(loss.total) == pytest.approx(sum(expected["log_probs"]), rel=1e-5)
    ids = task.predict(context, batch)["ids"]
    assert [task.vocabulary.file_ids[i] for i in ids[1]] == expected["greedy"]


@pytest.mark.parametrize(("family", "head"), CASES)
def test_a_folder_is_written_back_as_it_came(tmp_path, family, head):
    folder = write_folder(tmp_path / "in", family, head)
    output = export(folder, tmp_path / "out", *(["--task=embedding"] if head == "base" else []))
    before, after = load_tensors(folder), load_tensors(output)
    if head == "base":  # Embeddings do not use the pooler.
        before = {name: x for name, x in before.items() if not name.startswith("pooler.")}
    if head == "untied":  # No stack reads this table.
        del before["model.shared.weight"], after["model.shared.weight"]
    np.testing.assert_equal(after, before)
    given = config_of(folder)
    if head == "regressor":
        given["id2label"] = {"0": "value"}
    assert given.items() <= config_of(output).items()
    one, other = (open_source(str(x), None).settings for x in (folder, output))
    keys = [key for key in one if key.startswith(("model.", "heads."))]
    assert {key: other[key] for key in keys} == {key: one[key] for key in keys}


def without_prefix(stored):
    return {re.sub(r"^(roberta|distilbert|bert|model)\.", "", k): x for k, x in stored.items()}


def with_old_norm_names(stored):
    old = {"weight": "gamma", "bias": "beta"}
    pattern = r"(?<=LayerNorm\.)(weight|bias)"
    return {re.sub(pattern, lambda match: old[match[1]], k): x for k, x in stored.items()}


def in_float16(stored):
    return {name: x.astype(np.float16) for name, x in stored.items()}


TIES = {
    "bert.embeddings.word_embeddings.weight": ["cls.predictions.decoder.weight"],
    "cls.predictions.bias": ["cls.predictions.decoder.bias"],
    "roberta.embeddings.word_embeddings.weight": ["lm_head.decoder.weight"],
    "lm_head.bias": ["lm_head.decoder.bias"],
    "distilbert.embeddings.word_embeddings.weight": ["vocab_projector.weight"],
    "model.shared.weight": ["model.decoder.embed_tokens.weight", "lm_head.weight"],
}


def with_tied_copies(stored):
    return stored | {copy: x for name, x in stored.items() for copy in TIES.get(name, ())}


def with_only_the_copies(stored):
    return {TIES.get(name, [name])[0]: x for name, x in stored.items()}


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "bart"])
def test_every_way_of_saving_a_model_gives_the_same_weights(tmp_path, family):
    head = "generator" if family == "bart" else "masked_lm"
    usual = write_folder(tmp_path / "usual", family, head)
    for change in (
        without_prefix,
        with_old_norm_names,
        in_float16,
        with_tied_copies,
        with_only_the_copies,
    ):
        folder = write_folder(tmp_path / change.__name__, family, head)
        save_tensors(folder, change(load_tensors(usual)))
        np.testing.assert_equal(converted(folder), converted(usual), change.__name__)


def test_a_folder_without_a_tokenizer_takes_its_familys(tmp_path):
    folder = write_folder(tmp_path / "model", "roberta", "regressor")
    vocabulary = (folder / "tokenizer.json").rename(tmp_path / "elsewhere.json")
    found = pipeline.predict(folder, ROWS, settings=PAIRED | {"vocab.file": vocabulary})
    wanted = EXPECTED["roberta regressor"]
    np.testing.assert_allclose([[x["prediction"]] for x in found], wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "head", "key", "value"),
    [
        ("bert", "classifier", "position_embedding_type", "relative_key"),
        ("bert", "classifier", "pruned_heads", {"0": [1]}),
        ("bert", "classifier", "add_cross_attention", True),
        ("bert", "classifier", "problem_type", "ranking"),
        ("roberta", "masked_lm", "is_decoder", True),
        ("roberta", "masked_lm", "pad_token_id", 0),
        ("xlm-roberta", "tagger", "hidden_act", "mish"),
        ("distilbert", "answer", "activation", "tanh"),
        ("bart", "generator", "decoder_ffn_dim", 16),
        ("bart", "generator", "decoder_attention_heads", 1),
        ("bart", "generator", "normalize_before", True),
        ("bart", "generator", "static_position_embeddings", True),
        ("bart", "generator", "decoder_start_token_id", 7),
        ("bart", "classifier", "eos_token_id", 5),
    ],
)
def test_a_key_that_we_cannot_follow_is_refused_by_name(tmp_path, family, head, key, value):
    with pytest.raises(InputError, match=key):
        open_source(str(write_folder(tmp_path, family, head, **{key: value})), None)


def test_an_output_table_of_its_own_is_never_dropped_silently(tmp_path, caplog):
    folder = write_folder(tmp_path, "roberta", "masked_lm", tie_word_embeddings=False)
    stored = load_tensors(folder)
    stored["lm_head.decoder.weight"] = -stored["roberta.embeddings.word_embeddings.weight"]
    save_tensors(folder, stored)
    with pytest.raises(InputError, match="tie_word_embeddings"):
        open_source(str(folder), None)
    save_tensors(write_folder(tmp_path, "roberta", "masked_lm"), stored)
    with caplog.at_level(logging.WARNING):
        open_source(str(folder), None)
    assert "lm_head.decoder.weight" in caplog.text


@pytest.mark.parametrize(
    ("family", "head", "config"),
    [
        ("bert", "classifier", {"problem_type": "regression"}),
        ("bert", "regressor", {"architectures": ["BertForMultipleChoice"]}),
        ("bert", "classifier", {"architectures": None}),
        ("roberta", "masked_lm", {"hidden_act": "relu"}),
    ],
)
def test_a_head_that_we_would_compute_wrongly_is_not_read(tmp_path, family, head, config):
    shapes = open_source(str(write_folder(tmp_path, family, head, **config)), None).shapes
    scopes = {name.partition("/")[0] for name in shapes if "/" in name}
    assert scopes <= {"embeddings", "encoder", "pooler"}


@pytest.mark.parametrize("head", ["classifier", "tagger", "answer"])
@pytest.mark.parametrize("family", ["roberta", "distilbert"])
def test_the_tensors_tell_the_head_if_the_config_does_not(tmp_path, family, head):
    source = open_source(str(write_folder(tmp_path, family, head, architectures=None)), None)
    assert f"{head}/kernel" in source.shapes


def test_each_dropout_rate_acts_in_its_own_place_and_is_exported(tmp_path, monkeypatch):
    rates = {"dropout": 0.1, "attention_dropout": 0.2, "activation_dropout": 0.3}
    rates["classifier_dropout"] = 0.4
    folder = write_folder(tmp_path / "in", "bart", "classifier", **rates)
    assert rates.items() <= config_of(export(folder, tmp_path / "out")).items()

    def rates_used(settings):
        used = {}

        def record(self, x, rate, site, shared_axes=()):
            used[site.rpartition("/")[2]] = rate
            return x

        monkeypatch.setattr(Context, "dropout", record)
        task, prefix = pipeline.load_task(folder, settings=settings)
        example = task.encode(Row(ROWS[0], ""), targets=False)
        batch = {name: tf.constant([x]) for name, x in example.items()}
        task.predict(context_of(prefix, on_tpu=True, training=True), batch)
        return used

    wanted = {"embeddings": 0.1, "output": 0.1, "shares": 0.2, "hidden": 0.3, "pooler": 0.4}
    assert rates_used({}) == wanted
    assert rates_used({"model.dropout": 0}) == dict.fromkeys(wanted, 0)


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "distilbert", "bart"])
def test_a_family_outlasts_a_saved_model_a_new_head_and_fewer_layers(tmp_path, family):
    folder = write_folder(tmp_path / "in", family, "generator" if family == "bart" else "masked_lm")
    results("checkpoint", "convert", "--checkpoint", folder, "--output", tmp_path / "saved")
    rows = [{"inputs": text, "targets": label} for text, label in zip(TEXTS, "ab", strict=True)]
    pipeline.train(
        tmp_path / "run",
        rows,
        init_checkpoint=tmp_path / "saved",
        task="classification",
        settings=FAST | {"train.steps": 1, "train.batch_size": 2, "warm_start.encoder_layers": 1},
    )
    output = export(tmp_path / "run", tmp_path / "out")
    reference = write_folder(tmp_path / "reference", family, "classifier")
    for key in ("model_type", "architectures"):
        assert config_of(output)[key] == config_of(reference)[key]
    first_layer = {name for name in load_tensors(reference) if not re.search(r"layers?\.1", name)}
    assert load_tensors(output).keys() == first_layer
    ours, exported = (pipeline.predict(x, rows, settings=FAST) for x in (tmp_path / "run", output))
    assert list(ours) == list(exported)


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("bert", "heads.pooling", "mean"),
        ("roberta", "heads.pooler_activation", "relu"),
        ("distilbert", "heads.pooler_activation", "tanh"),
        ("distilbert", "model.norm_epsilon", 0.1),
        ("bart", "model.scale_attention", False),
    ],
)
def test_an_export_that_transformers_would_compute_otherwise_is_refused(
    tmp_path, family, key, value
):
    folder = write_folder(tmp_path / "in", family, "classifier")
    with pytest.raises(InputError, match=key):
        export(folder, tmp_path / "out", settings={key: value})


@pytest.mark.parametrize("umask", [0o022, 0o027])
def test_exported_files_have_the_mode_that_the_umask_gives(tmp_path, umask):
    folder = write_folder(tmp_path / "in", "bert", "classifier")
    before = os.umask(umask)
    try:
        output = export(folder, tmp_path / "out")
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in output.iterdir()} == {0o666 & ~umask}


def test_extending_barts_positions_keeps_its_scores(tmp_path):
    folder, longer = write_folder(tmp_path / "in", "bart", "generator"), tmp_path / "longer"
    results(
        "checkpoint", "extend", "--checkpoint", folder, "--output", longer, "--max_positions=50"
    )
    found = [x["log_prob"] for x in pipeline.score(longer, ROWS, settings=FAST)]
    np.testing.assert_allclose(found, EXPECTED["bart generator"]["log_probs"], 1e-5)
    stored = load_tensors(export(longer, tmp_path / "out"))
    for stack in ("encoder", "decoder"):
        table = stored[f"model.{stack}.embed_positions.weight"]
        np.testing.assert_array_equal(table[42:], table[2:12])


def tpu_job_of(folder, family, head):
    """A student of one layer, taught by the model that it starts from."""
    write_folder(folder, family, head)
    rows = ROWS if head == "generator" else [{"inputs": "a", "targets": label} for label in LABELS]
    settings = {"distill.teacher": str(folder), "warm_start.encoder_layers": 1}
    settings |= {"train.data": write_jsonl(folder / "rows.jsonl", rows), "train.batch_size": 16}
    if head == "generator":
        return tpu_job(settings | {"train.pack": True, "decode.beam_size": 2}, None, V3)[0]
    return tpu_job(settings, "classification", V3)[0]


TPU_CASES = [
    ("bart", "generator"),
    pytest.param("bart", "classifier", marks=pytest.mark.exhaustive),
    pytest.param("roberta", "classifier", marks=pytest.mark.exhaustive),
]


@pytest.mark.parametrize(("family", "head"), TPU_CASES)
def test_a_students_steps_lower_through_xla(tmp_path, family, head):
    job = tpu_job_of(tmp_path, family, head)
    for mode in ("train", "predict"):
        assert b"dot" in lower(job, mode, 2)


@pytest.mark.estimator
def test_barts_graph_for_a_tpu_trains_every_weight(tmp_path):
    graph = estimator_graph(tpu_job_of(tmp_path, "bart", "generator"), "train")
    trained = {x.op.name for x in graph.get_collection("trainable_variables")}
    assert {"embeddings/positions", "decoder/embeddings/positions", "logits/bias"} <= trained


def test_an_encoder_without_a_head_is_exported_with_its_pooling(tmp_path):
    folder = write_folder(tmp_path / "in", "xlm-roberta", "base")
    chosen = {"embed.pooling": "max", "embed.normalize": True, "data.prefix": "ask "}
    output = export(folder, tmp_path / "out", "--task=embedding", settings=chosen)
    task = pipeline.load_task(output, task="embedding")[0]
    assert (task.embed.pooling, task.embed.normalize, task.data.prefix) == tuple(chosen.values())


def test_outputs_that_share_a_name_are_told_apart(tmp_path):
    folder = write_folder(tmp_path, "bert", "tagger", id2label={0: "O", 1: "X", 2: "X"})
    assert pipeline.load_task(folder)[0].heads.labels == ("O", "X_1", "X_2")


@cases("classifier", "masked_lm", "generator")
def test_inspect_finds_a_place_for_every_tensor(tmp_path, family, head):
    (found,) = results(
        "checkpoint", "inspect", "--checkpoint", write_folder(tmp_path, family, head)
    )
    assert (found["warm_start"]["new"], found["warm_start"]["unused"]) == ([], [])
