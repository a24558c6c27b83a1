"""The protocol of families, tried with a toy family that this module itself defines."""

import dataclasses
import json
import os
import shutil

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from seqsmith.data import InputError
from seqsmith.launch.bundle import Bundle
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.pipeline.checkpoints.conversion import Naming
from seqsmith.pipeline.checkpoints.families import detect
from seqsmith.pipeline.checkpoints.protocol import Export, Format, Import
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.checkpoints.transforms import Concat, Rename, Transpose
from seqsmith.pipeline.tpu.staging import Staging
from tests.support import results, tensors

pytestmark = pytest.mark.newest_tensorflow

NETWORK = {"vocab_size": 1200, "filter_size": 8, "num_heads": 2, "positions": "learned"}
NAMING = Naming([("^", "toy."), ("/", ".")], transposed="/kernel$")


class Toy(Format):
    name = "Toy"
    model_types = ("toy",)
    config_files = ("config.json",)
    extra_files = ("toy.spm",)
    exports = "Toy with learned positions"

    def recognises(self, shapes):
        return "toy.embeddings.weights" in shapes

    def read(self, store, config):
        settings = {f"model.{key}": value for key, value in NETWORK.items()}
        settings |= config.settings({"width": "model.hidden_size"})
        settings["vocab.file"] = os.path.join(config.folder, "toy.spm")
        return Import(settings, NAMING, owns_vocabulary=True)

    def requirements(self, config, vocabulary):
        fixed = dataclasses.asdict(ModelConfig(**NETWORK))
        del fixed["hidden_size"], fixed["dropout"]  # One is written, and one changes no output.
        return {f"model.{key}": value for key, value in fixed.items()}

    def export(self, config, vocabulary, weights):
        described = {"model_type": "toy", "width": config.model.hidden_size}
        return Export(NAMING.export(weights), {"config.json": described}, "toy.spm")


FORMATS = (Toy(),)


@pytest.fixture
def listed(monkeypatch):
    monkeypatch.setattr(detect, "FAMILIES", (*detect.FAMILIES, __name__))


@pytest.fixture(scope="module")
def weights():
    random = np.random.default_rng(0)
    declared = transformer_weights(ModelConfig(hidden_size=4, **NETWORK))
    return {name: random.random(weight.shape, np.float32) for name, weight in declared.items()}


@pytest.fixture
def folder(tmp_path, weights, vocab):
    folder = tmp_path / "toy"
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "toy", "width": 4}')
    safetensors.numpy.save_file(NAMING.export(weights), folder / "model.safetensors")
    shutil.copy(vocab, folder / "toy.spm")
    return folder


def test_a_listed_family_opens_and_exports(listed, folder, weights, tmp_path):
    converted = tensors(detect.open_source(str(folder), None).checkpoint)
    np.testing.assert_equal(converted, weights | {"global_step": 0})

    output = tmp_path / "exported"
    results("export", "--checkpoint", folder, "--format=huggingface", "--output", output)
    before, after = (safetensors.numpy.load_file(f / "model.safetensors") for f in (folder, output))
    np.testing.assert_equal(after, before)
    assert after["toy.encoder.layer_0.ffn.dense.kernel"].shape == (8, 4)
    assert json.loads((output / "config.json").read_text()) == {"model_type": "toy", "width": 4}
    assert (output / "toy.spm").read_bytes() == (folder / "toy.spm").read_bytes()


def test_a_listed_family_opens_a_tensorflow_checkpoint(listed, folder, weights):
    write_tensors(str(folder / "model.ckpt"), NAMING.export(weights))
    source = detect.open_source(str(folder / "model.ckpt"), None)
    assert (source.format, source.settings["model.hidden_size"]) == ("Toy", 4)
    np.testing.assert_equal(tensors(source.checkpoint), weights | {"global_step": 0})


def test_the_files_that_are_downloaded_are_staged(listed, folder, tmp_path, monkeypatch):
    (folder / "notes.txt").write_text("private")
    hub_files = os.listdir(folder)
    downloaded = set()

    def snapshot_download(name, revision, allow_patterns):
        wanted = huggingface_hub.utils.filter_repo_objects(hub_files, allow_patterns=allow_patterns)
        downloaded.update(wanted)
        return str(folder)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    detect.open_source("hf:owner/toy", None)
    bundle = tmp_path / "bundle"
    Staging({"warm_start.checkpoint": str(folder)}, Bundle(str(bundle), "gs://bucket/run"))
    staged = [path.name for path in bundle.glob("inputs/*/*")]
    assert sorted(staged) == sorted(downloaded) == ["config.json", "model.safetensors", "toy.spm"]


def test_an_unknown_model_type_is_refused_with_the_listed_families(listed, folder):
    (folder / "config.json").write_text('{"model_type": "other"}')
    with pytest.raises(InputError, match=r"other model.* are read: .*bert, .*t5, toy"):
        detect.open_source(str(folder), None)


def test_an_export_is_refused_with_the_conflicts_of_the_closest_format(listed, folder, tmp_path):
    words = ["export", "--checkpoint", folder, "--format=huggingface", "--output", tmp_path / "out"]
    with pytest.raises(InputError, match=r"cannot compute this model: model\.\w+ is \w+\. Export"):
        results(*words, settings={"model.num_heads": 1})


@pytest.mark.parametrize(
    "transform",
    [
        Rename("a"),
        Transpose(Rename("a")),
        Concat({"a": 2, "b": 1}),
        Transpose(Concat({"b": 1, "a": 2})),
    ],
)
def test_a_transform_knows_its_shape_and_its_inverse(transform):
    stored = {"a": np.arange(8).reshape(2, 4), "b": np.arange(8, 12).reshape(1, 4)}
    weight = transform.read(stored.get)
    assert transform.shape({name: x.shape for name, x in stored.items()}) == list(weight.shape)
    written = {}
    transform.write(weight, written)
    np.testing.assert_equal(written, {name: stored[name] for name in transform.sources()})
