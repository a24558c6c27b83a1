"""A checkpoint's config keys and tensors are honoured, harmless, or refused by name."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from seqsmith import pipeline
from seqsmith.data import InputError
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.jobs.loading import open_model
from tests.pipeline.checkpoints import tiny_t5
from tests.support import results, shared, tensors

pytestmark = pytest.mark.newest_tensorflow

# What tiny_t5.py prints with transformers 5.
LOG_PROBS = {
    "t5": -13.944,
    "mt5": -23.3436,
    "tied mt5": -21.6547,
    "dense_act_fn": -15.6607,
    "is_gated_act": -15.693,
    "aliases": -13.944,
    "separate tables": -18.5865,
}
ONES = np.ones([2, 12], np.float32)
QUERY = "encoder.block.0.layer.0.SelfAttention.q"


def score(folder):
    (row,) = pipeline.score(folder, [tiny_t5.ROW], settings={"runtime.eager": True})
    return row["log_prob"]


def copy_with_keys(folder, tmp_path, name="config.json", **keys):
    copy = shutil.copytree(shared(folder), tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / name).write_text(json.dumps(json.loads((copy / name).read_text()) | keys))
    return copy


@pytest.mark.parametrize("case", tiny_t5.CASES)
def test_a_t5_scores_what_it_does_in_transformers(case, tmp_path, caplog):
    assert score(tiny_t5.write(tmp_path, case)) == pytest.approx(LOG_PROBS[case], abs=1e-3)
    assert "ignored" not in caplog.text


@pytest.mark.parametrize("case", ["mt5", "tied mt5"])
def test_an_mt5_is_exported_as_one(case, tmp_path):
    folder, own, output = tiny_t5.write(tmp_path / "in", case), tmp_path / "own", tmp_path / "out"
    results("checkpoint", "convert", "--checkpoint", folder, "--output", own)
    results("export", "--checkpoint", own, "--format=huggingface", "--output", output)
    config = json.loads((output / "config.json").read_text())
    assert (config["model_type"], config["tie_word_embeddings"]) == ("mt5", False)
    before, after = (safetensors.numpy.load_file(x / "model.safetensors") for x in (folder, output))
    np.testing.assert_equal(after, {"lm_head.weight": before["shared.weight"]} | before)
    assert score(output) == pytest.approx(LOG_PROBS[case], abs=1e-3)


def test_a_tied_mt5_from_transformers_4_keeps_its_scale(tmp_path):
    folder = tiny_t5.write(tmp_path, "tied mt5", transformers_version="4.30.0")
    assert open_source(str(folder), None).settings["model.scale_logits"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("pruned_heads", {"0": [1]}),
        ("tie_encoder_decoder", True),
        ("auto_map", {"AutoModelForSeq2SeqLM": "modeling_own.Own"}),
        ("adapters", {"adapters": {"task": "pfeiffer"}}),
        ("quantization_config", {"quant_method": "fp8"}),
        ("dense_act_fn", "mish"),
    ],
)
def test_a_key_that_changes_the_network_is_refused(key, value, tmp_path):
    with pytest.raises(InputError, match=key):
        open_source(str(tiny_t5.write(tmp_path, **{key: value})), None)


def test_stray_keys_open_and_only_the_unknown_are_named(tmp_path, caplog):
    usual = {"pruned_heads": {}, "n_positions": 512, "output_past": True, "_name_or_path": "t5"}
    usual |= {"adapters": {"adapters": {}}, "torch_dtype": "float32", "classifier_dropout": 0.0}
    folder = tiny_t5.write(tmp_path, **usual, my_note="first try", wandb_run=7)
    assert score(folder) == pytest.approx(LOG_PROBS["t5"], abs=1e-3)
    assert "they are ignored: my_note, wandb_run." in caplog.text


@pytest.mark.parametrize(
    "name", [f"{QUERY}.lora_A.default.weight", f"{QUERY}.weight_scale", "prompt_encoder.weight"]
)
def test_a_tensor_that_changes_the_outputs_is_not_dropped(name, tmp_path):
    with pytest.raises(InputError, match=f"no place for: {name}"):
        open_model(tiny_t5.write(tmp_path, extra_tensors={name: ONES}), None, {})


def test_a_head_or_a_layer_that_the_config_leaves_out_is_dropped(tmp_path):
    extra = {"v_head.weight": ONES, QUERY.replace("block.0", "block.1") + ".weight": ONES}
    folder = tiny_t5.write(tmp_path, extra_tensors=extra)
    assert sorted(open_model(folder, None, {}).plan.unused) == sorted(extra)


def test_an_unknown_optimizers_slots_are_dropped_and_an_adapter_is_not(tmp_path):
    folder = copy_with_keys("reference/upstream/bert", tmp_path, "bert_config.json")
    stored = tensors(open_source(str(folder), None).location)
    layer = "bert/encoder/layer_0/attention"
    stored[f"{layer}/self/query/kernel/Momentum"] = ONES
    write_tensors(str(folder / "slots"), stored)
    assert open_model(folder / "slots", None, {}).plan.share == 1
    write_tensors(str(folder / "gated"), stored | {f"{layer}/output/gate": ONES})
    with pytest.raises(InputError, match=f"no place for: {layer}/output/gate"):
        open_model(folder / "gated", None, {})


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("pegasus", "add_task_id", True),
        ("pegasus", "length_bucket_size", 32),
        ("bigbird", "norm_type", "postnorm"),
    ],
)
def test_the_original_projects_flags_are_audited(family, key, value, tmp_path, caplog):
    open_source(str(shared(f"reference/upstream/{family}")), None)
    assert "ignored" not in caplog.text
    folder = copy_with_keys(f"reference/upstream/{family}", tmp_path, **{key: value})
    with pytest.raises(InputError, match=key):
        open_source(str(folder), None)


def test_a_bigbird_without_a_config_has_the_released_blocks_and_its_own_biases(tmp_path):
    stored = tensors(open_source(str(shared("reference/upstream/bert")), None).location)
    renamed = {
        name.replace("embeddings/LayerNorm", "encoder/LayerNorm"): x for name, x in stored.items()
    }
    write_tensors(str(tmp_path / "roberta"), renamed)
    (found,) = results("checkpoint", "inspect", "--checkpoint", tmp_path / "roberta")
    assert (found["format"], found["architecture"]["block_size"]) == ("bigbird", 64)
    unbiased = {n: x for n, x in renamed.items() if not ("attention" in n and n.endswith("/bias"))}
    write_tensors(str(tmp_path / "unbiased"), unbiased)
    assert not open_source(str(tmp_path / "unbiased"), None).settings["model.attention_bias"]


def test_a_mesh_runs_gin_file_is_read(tmp_path):
    folder = shutil.copytree(shared("data/t5"), tmp_path / "t5", copy_function=shutil.copyfile)
    gin = folder / "operative_config.gin"
    lines = [
        f"{x}coder/DenseReluDense.activation = \\\n    ['swish', 'linear']" for x in ("en", "de")
    ]
    gin.write_text("\n".join(["d_ff = 64", *lines, "DenseReluDense.hidden_size = %d_ff"]))
    assert open_source(str(folder), None).settings["model.activation"] == "silu"
    gin.write_text("encoder/Unitransformer.positional_embedding = True\n")
    with pytest.raises(InputError, match="positional_embedding is True"):
        open_source(str(folder), None)
