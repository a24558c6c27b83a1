"""Reading and writing PEFT's adapters. compare_with_peft.py checks both against PEFT itself."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from seqsmith import pipeline
from seqsmith.data.errors import InputError
from seqsmith.launch.bundle import Bundle
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.jobs.loading import open_model
from seqsmith.pipeline.tpu.staging import Staging
from tests.pipeline.checkpoints import tiny_models, tiny_t5
from tests.support import results

QUERY = "encoder.block.0.layer.0.SelfAttention.q"
WO = "decoder.block.0.layer.2.DenseReluDense.wo"
PREFIX = "base_model.model."


def normal(*shape):
    return np.random.RandomState(sum(shape)).normal(0, 0.5, shape).astype(np.float32)


def factors(module, outputs, inputs, rank=2):
    return {
        f"{module}.lora_A.weight": normal(rank, inputs),
        f"{module}.lora_B.weight": normal(outputs, rank),
    }


def product(tensors, module):
    return tensors[f"{module}.lora_B.weight"] @ tensors[f"{module}.lora_A.weight"]


def write_adapter(folder, base, tensors, **keys):
    folder.mkdir()
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 2, "lora_alpha": 6}
    (folder / "adapter_config.json").write_text(json.dumps(config | keys))
    stored = {PREFIX + name: value for name, value in tensors.items()}
    safetensors.numpy.save_file(stored, folder / "adapter_model.safetensors")
    return str(folder)


def assert_same_weights(one, other, settings=None):
    one, other = dict(open_model(one, None, settings).weights()), open_model(other, None, {})
    assert one.keys() == other.job.task.weights().keys()
    for name, value in other.weights():
        np.testing.assert_allclose(one[name], value, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("keys", "scales"),
    [
        ({}, (3, 1.5)),
        ({"use_rslora": True}, (6 / 2**0.5, 3)),
        ({"alpha_pattern": {r"0\.SelfAttention\.q": 10, "o": 1}}, (5, 1.5)),
    ],
)
def test_an_adapter_is_merged_with_the_scale_of_each_layer(keys, scales, tmp_path):
    tensors = factors(QUERY, 8, 12) | factors(WO, 12, 10, rank=4)
    base = tiny_t5.write(tmp_path / "base")
    adapter = write_adapter(tmp_path / "adapter", base, tensors, rank_pattern={"wo": 4}, **keys)
    merged = tiny_t5.tensors()
    for module, scale in zip((QUERY, WO), scales, strict=True):
        merged[f"{module}.weight"] += scale * product(tensors, module)
    assert_same_weights(adapter, tiny_t5.write(tmp_path / "merged", extra_tensors=merged))


def test_a_saved_head_is_put_on_a_bare_encoder_that_has_moved(tmp_path):
    merged = tiny_models.write_folder(tmp_path / "merged", "bert", "classifier")
    weights, module = tiny_models.load_tensors(merged), "bert.encoder.layer.1.output.dense"
    tensors = factors(module, 8, 12) | {k: x for k, x in weights.items() if "classifier" in k}
    base = tiny_models.write_folder(tmp_path / "base", "bert", "base")
    body = {k.removeprefix("bert."): x for k, x in weights.items() if k not in tensors}
    tiny_models.save_tensors(base, body)
    weights[f"{module}.weight"] += 3 * product(tensors, module)
    tiny_models.save_tensors(merged, weights)
    adapter = write_adapter(tmp_path / "adapter", tmp_path / "gone", tensors, task_type="SEQ_CLS")
    with pytest.raises(InputError, match=r"no folder here.*--base_checkpoint"):
        open_source(adapter, None)
    assert_same_weights(adapter, merged, {"lora.base": str(base)})


def test_an_adapter_that_generates_leaves_out_the_classifier_of_its_base(tmp_path):
    base = tiny_models.write_folder(tmp_path / "base", "bart", "classifier")
    tensors = factors("model.encoder.layers.0.self_attn.q_proj", 8, 8)
    adapter = write_adapter(tmp_path / "adapter", base, tensors, task_type="SEQ_2_SEQ_LM")
    model = open_model(adapter, None, {})
    assert (model.job.task_name, model.plan.unused) == ("seq2seq", [])


def test_a_base_is_not_ignored_when_only_the_teacher_is_an_adapter(tmp_path):
    adapter = write_adapter(tmp_path / "adapter", tmp_path / "gone", factors(QUERY, 8, 12))
    settings = {"distill.teacher": adapter}
    with pytest.raises(InputError, match=r"no folder here.*checkpoint convert"):
        new_job(settings, None, None)
    with pytest.raises(InputError, match=r"this run has none.*checkpoint convert"):
        new_job(settings | {"lora.base": str(tmp_path)}, None, None)


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({"use_dora": True}, {}, "uses DoRA"),
        ({"peft_type": "IA3"}, {}, "IA3 adapter"),
        ({"init_lora_weights": "pissa"}, {}, "changed by pissa"),
        ({"r": 3}, {}, "with the rank 3"),
        ({}, factors("encoder.block.5.layer.0.SelfAttention.q", 8, 12), "that layer is missing"),
        ({}, {"shared.lora_embedding_A": normal(2, 128)}, "only the adapters of linear layers"),
        ({}, {"lm_head.weight": normal(128, 12)}, "changes lm_head.weight"),
    ],
)
def test_what_is_not_followed_is_refused_by_name(keys, tensors, message, tmp_path):
    base = tiny_t5.write(tmp_path / "base")
    adapter = write_adapter(tmp_path / "adapter", base, factors(QUERY, 8, 12) | tensors, **keys)
    with pytest.raises(InputError, match=message):
        open_source(adapter, None)


def test_an_export_holds_the_adapters_and_the_head_and_a_base_if_it_must(tmp_path):
    base, run = tiny_models.write_folder(tmp_path / "bert", "bert", "base"), tmp_path / "run"
    rows = [{"inputs": text, "targets": text[:3]} for text in tiny_models.TEXTS]
    settings = {"lora.rank": 2, "lora.alpha": 8, "train.steps": 3, "optimizer.learning_rate": 0.05}
    pipeline.train(run, rows, init_checkpoint=base, task="classification", settings=settings)

    def export(name, kind):
        return results("export", "--checkpoint", run, "--format", kind, "--output", tmp_path / name)

    assert export("adapter", "peft")[0]["base"] == str(base)
    export("merged", "huggingface")
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["task_type"]) == (2, 8, "SEQ_CLS")
    stored = safetensors.numpy.load_file(tmp_path / "adapter/adapter_model.safetensors")
    stored = {name.removeprefix(PREFIX): value for name, value in stored.items()}
    expected = {f"bert.{name}": x for name, x in tiny_models.load_tensors(base).items()} | stored
    assert len(config["target_modules"]) == 4
    for module in config["target_modules"]:
        assert product(stored, module).any()
        expected[f"{module}.weight"] += 4 * product(stored, module)
    for name, value in tiny_models.load_tensors(tmp_path / "merged").items():
        np.testing.assert_allclose(value, expected[name], atol=1e-6, err_msg=name)
    assert open_source(str(tmp_path / "adapter"), None).settings["heads.labels"] == ("a d", "the")

    # Each is staged for a TPU with its base.
    for name, source in {"of_run": run, "of_adapter": tmp_path / "adapter"}.items():
        bundle = Bundle(str(tmp_path / name), "gs://bucket/run")
        staged = Staging({"warm_start.checkpoint": str(source)}, bundle).settings
        inputs = staged["warm_start.checkpoint"].partition("/inputs/")[2]
        shutil.copytree(next(bundle.folder.rglob("inputs")), tmp_path / f"{name}_copy")
        copies = tmp_path / f"{name}_copy" / inputs
        assert open_source(str(copies), None).peft_base in (None, str(copies / "base"))

    shutil.rmtree(base)
    assert export("alone", "peft")[0]["base"] == str(tmp_path / "alone/base")
    assert_same_weights(shutil.move(tmp_path / "alone", tmp_path / "moved"), run)


def test_a_model_without_adapters_cannot_be_exported_as_one(trained, tmp_path):
    with pytest.raises(InputError, match="holds no LoRA adapters"):
        results("export", "--checkpoint", trained, "--format", "peft", "--output", tmp_path / "out")
