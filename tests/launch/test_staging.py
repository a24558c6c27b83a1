"""What is staged can be read from the bucket alone, and under the same name every time."""

import json
import os
import shutil

import numpy as np
import pyarrow.feather
import pytest
import safetensors.numpy
import tensorflow as tf

from seqsmith.data.readers import read_rows
from seqsmith.data.row import class_names
from seqsmith.launch.bundle import Bundle
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.model_dir import Manifest, ModelDir
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from seqsmith.pipeline.config.parsing import read_settings_file
from seqsmith.pipeline.tpu.staging import Staging
from tests.launch.cloud.harness import AWKWARD, cloud_fixture  # noqa: F401
from tests.support import PAIRS, write_jsonl

pytestmark = pytest.mark.newest_tensorflow

JOB_FOLDER = "gs://bucket/run/tpu-job"


@pytest.fixture
def home(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return tmp_path / AWKWARD


@pytest.fixture
def stage(tmp_path, home):
    """Stages into a folder that stands for the bucket, and removes the originals."""

    def staged(settings):
        staging = Staging(settings, Bundle(str(tmp_path / "bundle"), "gs://bucket/run"))
        shutil.copytree(tmp_path / "bundle", tmp_path / "bucket")
        shutil.rmtree(home)
        named = staging.settings | staging.environment
        assert all(JOB_FOLDER in value or "tfds:" in value for value in named.values())
        return {k: value.replace(JOB_FOLDER, f"{tmp_path}/bucket") for k, value in named.items()}

    return staged


def texts(data):
    return [row.text("inputs") for row in read_rows(data)]


def test_two_aligned_files_of_one_name_stay_apart(stage, tmp_path, home):
    for column in ("inputs", "targets"):
        (home / column).mkdir()
        (home / column / "a*.txt").write_text("".join(row[column] + "\n" for row in PAIRS))
    staged = stage({"train.data": f"{home}/inputs/a*.txt,{home}/targets/a*.txt"})
    rows = read_rows(staged["train.data"])
    assert [{name: row.text(name) for name in PAIRS[0]} for row in rows] == PAIRS


def test_records_keep_their_order(stage, home):
    for folder, name in (("1", "z"), ("2", "a"), ("3", "a")):
        (home / folder).mkdir()
        example = tf.train.Example()
        example.features.feature["inputs"].bytes_list.value.append(folder.encode())
        with tf.io.TFRecordWriter(str(home / folder / name)) as writer:
            writer.write(example.SerializeToString())
    assert texts(stage({"eval.data": f"tfrecord:{home}/*/*"})["eval.data"]) == ["1", "2", "3"]


def test_a_folder_and_a_saved_dataset_go_along(stage, home):
    for folder in ("shards", "saved"):
        (home / folder).mkdir()
    for text in "ba":
        write_jsonl(home / "shards" / f"{text}.jsonl", [{"inputs": text}])
        pyarrow.feather.write_feather(pyarrow.table({"inputs": [text]}), home / "saved" / text)
    (home / "saved/state.json").write_text(
        '{"_data_files": [{"filename": "b"}, {"filename": "a"}]}'
    )
    info = '{"features": {"label": {"_type": "ClassLabel", "names": ["no", "yes"]}}}'
    (home / "saved/dataset_info.json").write_text(info)
    staged = stage({"train.data": f"{home}/shards", "eval.data": f"{home}/saved"})
    assert (texts(staged["train.data"]), texts(staged["eval.data"])) == (["a", "b"], ["b", "a"])
    assert class_names(next(read_rows(staged["eval.data"])), "label") == ("no", "yes")


def test_a_tfds_dataset_goes_along(stage, home, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(home))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    tfds.dataset_builders.store_as_tfds_dataset(
        name="staged_pairs",
        version="1.0.0",
        features=tfds.features.FeaturesDict({name: tfds.features.Text() for name in PAIRS[0]}),
        split_datasets={"train": list(enumerate(PAIRS))},
        data_dir=str(home),
        disable_shuffling=True,
    )
    staged = stage({"train.data": "tfds:staged_pairs-train"})
    monkeypatch.setenv("TFDS_DATA_DIR", staged["TFDS_DATA_DIR"])
    assert texts(staged["train.data"]) == [row["inputs"] for row in PAIRS]


def test_of_a_model_directory_only_the_preferred_checkpoint_goes(stage, home, vocab):
    folder = ModelDir(str(home))
    with open(vocab, "rb") as file:
        folder.write_manifest(Manifest("seq2seq", {"model.num_heads": 4}, {}), file.read())
    for step in (1, 2, 3):
        folder.save(step, {"w": np.float32([step])})
    folder.write_records("evaluations.jsonl", [{"step": s, "loss": abs(s - 2)} for s in (1, 2, 3)])
    (home / "diary.txt").write_text("private")

    source = open_source(stage({"distill.teacher": str(home)})["distill.teacher"], None)
    assert source.settings["model.num_heads"] == 4
    assert sorted(os.listdir(os.path.dirname(source.checkpoint))) == [
        "model.ckpt-2.data-00000-of-00001",
        "model.ckpt-2.index",
        "seqsmith.json",
        "vocab.model",
    ]


def write_pegasus(prefix):
    names = ["embeddings/weights", "encoder/layer_0/ffn/dense/kernel"]
    tensors = {name: np.ones([4, 4], np.float32) for name in names}
    beta = "decoder/layer_0/memory_attention/LayerNorm/beta"
    write_tensors(str(prefix), tensors | {beta: np.ones([4], np.float32)})


@pytest.mark.parametrize("config_is_apart", [False, True])
def test_a_prefix_keeps_its_config_and_the_vocabulary_one_folder_up(
    stage, home, vocab, config_is_apart
):
    write_pegasus(home / "xsum/model.ckpt-7")
    shutil.copy(vocab, home / "c4.model")
    config = home / ("parameters.json" if config_is_apart else "xsum/config.json")
    config.write_text('{"num_heads": 2}')
    given = {"warm_start.checkpoint": f"{home}/xsum/model.ckpt-7.index"}
    staged = stage(given | ({"warm_start.model_config": str(config)} if config_is_apart else {}))
    source = open_source(staged["warm_start.checkpoint"], staged.get("warm_start.model_config"))
    assert source.settings["model.num_heads"] == 2
    assert os.path.getsize(source.settings["vocab.file"]) == os.path.getsize(vocab)


def test_a_hugging_face_folder_goes_without_its_pickles(stage, home, vocab):
    (home / "config.json").write_text(json.dumps({"model_type": "t5", "d_model": 4}))
    weights = {"shared.weight": np.ones([8, 4], np.float32)}
    safetensors.numpy.save_file(weights, home / "model.safetensors")
    shutil.copy(vocab, home / "spiece.model")
    (home / "pytorch_model.bin").write_text("large")
    folder = stage({"warm_start.checkpoint": str(home)})["warm_start.checkpoint"]
    assert sorted(os.listdir(folder)) == ["config.json", "model.safetensors", "spiece.model"]
    assert open_source(folder, None).settings["model.hidden_size"] == 4


def test_a_source_is_named_by_its_content(tmp_path):
    def name(folder, bundle):
        given = {"warm_start.checkpoint": str(tmp_path / folder)}
        return Staging(given, Bundle(str(tmp_path / bundle), "gs://bucket/run")).settings

    write_pegasus(tmp_path / "here/model.ckpt")
    first = name("here", "1")
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert name("there", "2") == first
    write_tensors(str(tmp_path / "there/model.ckpt"), {"other": np.float32([1])})
    assert name("there", "3") != first


def test_what_the_tpu_can_reach_is_not_staged(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://sets/tfds")
    given = {
        "train.data": "gs://one/a.txt,gs://two/b.txt",
        "eval.data": "tfds:xsum-test",
        "warm_start.checkpoint": "hf:google-t5/t5-small",
        "distill.teacher": "gs://three/model.ckpt-1",
        "distill.teacher_vocab": "gs://four/v.model",
    }
    staging = Staging(given, Bundle(str(tmp_path), "gs://bucket/run"))
    assert (staging.settings, os.listdir(tmp_path)) == (given, [])
    assert staging.environment == {"TFDS_DATA_DIR": "gs://sets/tfds"}
    assert staging.buckets == {f"gs://{name}" for name in ("one", "two", "three", "four", "sets")}


def test_settings_arrive_as_they_were_given(cloud, vocab):
    prefix = f"null: {AWKWARD}\n\t\U0001f600 "
    flags = ["--prefix", prefix, "--vocab", vocab, "--learning_rate", "1e-5"]
    assert cloud.submit(*flags, "--set", r"optimizer.freeze=a,\d", accelerator="v4-32")[0] == 0
    (path,) = cloud.job_file("code").glob("*/settings.yaml")
    settings = read_settings_file(str(path))
    assert settings["data.prefix"] == prefix
    assert (settings["optimizer.learning_rate"], settings["optimizer.freeze"]) == (1e-5, (r"a,\d",))
    runtime = [settings[f"runtime.{key}"] for key in ("name", "use_tpu", "tpu", "num_shards")]
    assert runtime == ["distribute", True, "job", 16]
    assert cloud.path(settings["vocab.file"]).stat().st_size == os.path.getsize(vocab)


@pytest.mark.parametrize("flags", [[], ["--dry_run"]])
def test_the_check_comes_first(cloud, tiny, tmp_path, flags):
    data = write_jsonl(tmp_path / "pairs.jsonl", [*PAIRS[:2], {"inputs": "no target"}])
    flags = [*flags, "--train_data", data, *(f"--set={k}={value}" for k, value in tiny.items())]
    code, out, err = cloud.submit("--noskip_check", *flags)
    assert (code, out, cloud.lines) == (2, "", [])
    assert "line 3" in err
