"""Training with LoRA, and using the model directory that it leaves."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data.errors import InputError
from seqsmith.launch.accelerators import parse_accelerator
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.weights import initial_value
from seqsmith.model_fns.step.shards import Shard
from seqsmith.model_fns.step.steps import Trainer
from seqsmith.model_fns.step.variables import create_training_variables
from seqsmith.pipeline.checkpoints import tensors as checkpoint_tensors
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.jobs.build import new_job
from seqsmith.pipeline.jobs.loading import open_model
from seqsmith.pipeline.jobs.lora import with_lora, with_saved_lora
from seqsmith.pipeline.tpu.check import tpu_job
from seqsmith.pipeline.tpu.graphs import estimator_graph
from seqsmith.pipeline.tpu.lowering import lower
from seqsmith.pipeline.training.prepare import finalize_settings
from seqsmith.pipeline.training.starting import write_base
from tests.support import PAIRS, USUAL_RUNTIME, assert_same_tensors, read_jsonl, results, tensors
from tests.task_cases import CASES

LORA = {"lora.rank": 3, "lora.alpha": 6, "optimizer.learning_rate": 0.02, "train.steps": 4}
LORA |= {"train.save_checkpoints_steps": 2, "runtime.name": "distribute"}


@pytest.fixture(scope="module")
def adapted(tmp_path_factory, trained):
    """A LoRA run with checkpoints at steps 2 and 4, whose source has been deleted."""
    root = tmp_path_factory.mktemp("lora")
    source = shutil.copytree(trained, root / "source")
    settings = LORA | {"lora.dropout": 0.2, "lora.targets": ["[qv]_proj", "decoder/layer_1/ffn"]}
    pipeline.train(root / "run", PAIRS, init_checkpoint=source, settings=settings)
    shutil.rmtree(source)
    return root / "run"


def merged_by_numpy(trained, checkpoint):
    weights = tensors(trained / "model.ckpt-60")
    saved = tensors(checkpoint)
    for name in weights:
        if f"{name}/lora_a" in saved:
            weights[name] = weights[name] + 2 * saved[f"{name}/lora_a"] @ saved[f"{name}/lora_b"]
    return weights


def random_checkpoint(folder, task, settings, rows):
    """Writes a model directory with the task's initial weights, without building a graph."""
    job, directory = new_job(settings, task, rows), ModelDir(str(folder))
    folder.mkdir()
    directory.write_manifest(job.manifest(), job.vocabulary.model)
    weights = {name: initial_value(x, 0, name).numpy() for name, x in job.task.weights().items()}
    directory.save(1, weights | {"global_step": np.int64(1)})
    return str(folder)


def test_checkpoints_hold_only_adapters_and_open_as_merged_weights(adapted, trained):
    saved = tensors(adapted / "model.ckpt-4")
    assert all("/lora_" in name for name in saved.keys() - {"global_step"})
    assert saved["decoder/layer_1/ffn/dense_1/kernel/lora_a"].shape == (32, 3)
    assert "decoder/layer_0/ffn/dense_1/kernel/lora_a" not in saved
    assert all(x.any() for name, x in saved.items() if name.endswith("lora_b"))
    expected = merged_by_numpy(trained, adapted / "model.ckpt-4")
    weights = dict(open_model(adapted, None, {}).weights())
    # A teacher and a new run read this copy.
    cached = tensors(open_source(str(adapted), None).checkpoint)
    assert weights.keys() == open_source(str(trained), None).shapes.keys()
    for name, value in weights.items():
        np.testing.assert_allclose(value, expected[name], atol=1e-6, err_msg=name)
        np.testing.assert_array_equal(value, cached[name])


def test_only_a_lora_run_has_the_newer_format(adapted, trained, tmp_path):
    results("checkpoint", "strip", "--checkpoint", adapted, "--output", tmp_path / "stripped")
    results("checkpoint", "average", "--checkpoint", adapted, "--output", tmp_path / "mean")
    for folder in (adapted, trained, tmp_path / "stripped", tmp_path / "mean"):
        manifest = json.loads((folder / "seqsmith.json").read_text())
        expected = (2, True) if folder == adapted else (1, False)
        assert (manifest["format_version"], "lora" in manifest["config"]) == expected
    name = "encoder/layer_0/self_attention/q_proj/kernel"
    first, last = (merged_by_numpy(trained, adapted / f"model.ckpt-{n}")[name] for n in (2, 4))
    np.testing.assert_allclose(tensors(tmp_path / "stripped/model.ckpt-4")[name], last, atol=1e-6)
    mean = tensors(tmp_path / "mean/model.ckpt-4")[name]
    np.testing.assert_allclose(mean, (first + last) / 2, atol=1e-6)


def test_a_moved_run_resumes_exactly_however_its_batches_are_split(adapted, tmp_path):
    moved = shutil.copytree(adapted, tmp_path / "moved")
    for path in moved.glob("model.ckpt-4.*"):
        path.unlink()
    split = shutil.copytree(moved, tmp_path / "split")
    in_parts = {"train.micro_batch_size": 3, "train.recompute": True, "runtime.cpu_devices": 2}
    pipeline.train(split, PAIRS, settings={"runtime.name": "distribute"} | in_parts)
    assert_same_tensors(split / "model.ckpt-4", adapted / "model.ckpt-4", atol=1e-4)
    pipeline.train(moved, PAIRS, settings={"runtime.name": "distribute"})
    assert_same_tensors(moved / "model.ckpt-4", adapted / "model.ckpt-4", atol=0)
    with pytest.raises(InputError, match=r"lora\.alpha was 6\.0 and is now 3"):
        pipeline.train(moved, PAIRS, settings={"lora.alpha": 3})
    shutil.rmtree(moved / "lora_base")
    with pytest.raises(InputError, match="holds LoRA adapters, but not their base"):
        open_source(str(moved), None)


@pytest.mark.parametrize(
    ("key", "value"), [("vocab.add_tokens", ["<new>"]), ("optimizer.freeze", ["kernel"])]
)
def test_a_refused_resume_names_the_setting_that_changed(key, value, adapted):
    with pytest.raises(InputError, match=rf"{key} was \(\) and is now"):
        pipeline.train(adapted, PAIRS, settings={key: value})


def test_a_resume_may_spell_out_the_default_alpha(trained, tmp_path):
    given = {
        "warm_start.checkpoint": str(trained),
        "lora.rank": 2,
        "train.model_dir": str(tmp_path),
    }
    job = with_lora(new_job(given, None, PAIRS))
    write_base(job, job.plan_warm_start())
    resumed = new_job(given | {"lora.alpha": 2}, None, PAIRS)
    assert with_saved_lora(resumed, job.manifest("optimizer")).adaptation == job.adaptation


def test_a_shared_encoder_is_compared_without_a_merged_copy(adapted, tmp_path, monkeypatch):
    results("checkpoint", "convert", "--checkpoint", adapted, "--output", tmp_path / "merged")
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path / "cache"))
    given = {"distill.teacher": str(tmp_path / "merged"), "distill.share_encoder": True}
    new_job(given | {"warm_start.checkpoint": str(adapted)}, None, PAIRS)
    with pytest.raises(InputError, match=r"the student has another encoder/.*_proj/kernel"):
        new_job(given | {"warm_start.checkpoint": str(adapted / "model.ckpt-2")}, None, PAIRS)
    assert not (tmp_path / "cache/converted").exists()


def test_a_run_that_is_too_large_is_not_sent_to_adafactor(trained, tmp_path):
    with pytest.raises(InputError, match=r"parameters, a lower .*rank, or a larger machine"):
        pipeline.train(tmp_path, PAIRS, init_checkpoint=trained, settings={"lora.rank": 10**11})


def test_steps_and_evaluations_compute_the_same_model(runtime, trained, tmp_path):
    """A step on all rows has the loss of the evaluation before it, which had merged weights."""
    settings = LORA | {"runtime.name": runtime, "train.steps": 2, "train.batch_size": len(PAIRS)}
    settings |= {"train.save_checkpoints_steps": 1, "train.micro_batch_size": 12}
    settings |= {"train.recompute": True, "warm_start.decoder_layers": 2, "lora.train": ["gamma"]}
    settings |= {"decode.max_decode_len": 1, "lora.targets": ["."]}
    pipeline.train(tmp_path, PAIRS, eval_data=PAIRS, init_checkpoint=trained, settings=settings)
    steps = [record["loss"] for record in read_jsonl(tmp_path / "metrics.jsonl")]
    evaluation = read_jsonl(tmp_path / "evaluations.jsonl")[0]
    assert abs(steps[1] - steps[0]) > 0.01
    assert evaluation["loss"] == pytest.approx(steps[1], abs=1e-4)
    assert "decoder/LayerNorm/gamma" in tensors(tmp_path / "model.ckpt-2")


@pytest.mark.parametrize("case", ["lstm", "expire-span", "two heads"])
def test_other_networks_apply_their_adapters_as_a_merge_would(case, tmp_path):
    task, settings, rows = CASES[case]
    source = random_checkpoint(tmp_path / "source", task, settings, rows)
    given = {"warm_start.checkpoint": source, "lora.rank": 2, "lora.targets": ["."]}
    job = with_lora(new_job(given, task, rows))
    assert job.adaptation.frozen.isdisjoint({"classifier/kernel", "regressor/kernel"})
    random = np.random.RandomState(0)
    weights = dict(open_model(source, None, {}).weights())
    factors = job.adaptation.adapters.items()
    factors = {name: random.normal(0, 0.3, x.shape).astype(np.float32) for name, x in factors}
    merged = dict(weights)
    for name in (name.removesuffix("/lora_a") for name in factors if name.endswith("_a")):
        merged[name] = weights[name] + factors[f"{name}/lora_a"] @ factors[f"{name}/lora_b"]
    features = job.task.features().items()
    batch = {name: tf.ones([2, *feature.shape], feature.dtype) for name, feature in features}
    for name, shape in job.task.step_traits().carried_shapes.items():
        batch[f"carried_state/{name}"] = tf.ones([2, *shape])

    def losses(values, adaptation=None):
        constants = {name: tf.constant(value) for name, value in values.items()}
        means = job.task.measure(Context(constants, PassOptions(adaptation=adaptation)), batch)
        return np.array([np.sum(mean.total) for mean in means.values()])

    np.testing.assert_allclose(losses(weights | factors, job.adaptation), losses(merged), atol=1e-4)
    assert np.abs(losses(weights) - losses(merged)).max() > 1e-3


def test_a_step_computes_nothing_of_the_size_of_a_frozen_kernel(trained):
    given = {"warm_start.checkpoint": str(trained), "train.precision": "bfloat16", "lora.rank": 3}
    job = finalize_settings(with_lora(new_job(given | {"lora.targets": ["."]}, None, PAIRS)), 32)
    with tf.Graph().as_default() as graph:
        variables = create_training_variables(job.task.weights(), job.recipe())
        trainer = Trainer(job.task, variables, tf.Variable(0, dtype=tf.int64), job.recipe())
        batch = {name: tf.ones([5, 7], tf.int32) for name in ("inputs", "targets")}
        trainer.train(batch, Shard.of_strategy())
    assert all("/lora_" in name for name in trainer.saved_variables().keys() - {"global_step"})
    calls = [op for op in graph.get_operations() if op.type.endswith("PartitionedCall")]
    backward = [op for op in calls if "backward" in op.get_attr("f").name]
    assert backward
    casts = [op for op in graph.get_operations() if op.type == "Cast" and "Init" not in op.name]
    shapes = {tuple(x.shape) for op in backward + casts for x in op.outputs if x.shape.rank == 2}
    assert (16, 3) in shapes
    assert shapes.isdisjoint({(16, 32), (32, 16)})


@pytest.mark.exhaustive
@pytest.mark.parametrize("extra", ["teacher", "bfloat16", "reward", "tokens"])
def test_adapters_train_with_other_features(extra, adapted, tmp_path):
    settings, also_trained = {
        "teacher": ({"distill.teacher": str(adapted), "distill.hidden_weight": 1}, False),
        "bfloat16": ({"train.precision": "bfloat16", "lora.dropout": 0.1}, False),
        "reward": ({"reward.metric": "rougeL", "reward.baseline": "value"}, True),
        "tokens": ({"vocab.add_tokens": ["<new>"]}, True),
    }[extra]
    settings = LORA | settings | {"runtime.name": USUAL_RUNTIME}
    pipeline.train(tmp_path, PAIRS, init_checkpoint=adapted, settings=settings)
    saved = tensors(tmp_path / "model.ckpt-4")
    assert saved["decoder/layer_2/self_attention/v_proj/kernel/lora_b"].any()
    assert any("/lora_" not in name for name in saved.keys() - {"global_step"}) == also_trained
    assert len(list(pipeline.predict(tmp_path, PAIRS[:2]))) == 2


@pytest.mark.estimator
def test_the_tpu_graph_sums_only_the_adapters_and_reads_the_rest_at_each_start(trained):
    given = {"warm_start.checkpoint": str(trained), "warm_start.decoder_layers": 1, "lora.rank": 2}
    given |= {"lora.dropout": 0.1, "train.batch_size": 16, "train.precision": "bfloat16"}
    job = tpu_job(given, None, parse_accelerator("v3-8"))[0]
    graph = estimator_graph(job, "train", job.plan_warm_start())
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    # There are two factors for the queries and the values of three attention layers.
    assert sum(node.op == "CrossReplicaSum" for node in nodes) == 12 + 3
    local = {variable.op.name for variable in graph.get_collection("local_variables")}
    assert local >= job.task.weights().keys()
    assert lower(job, "train", 2, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lora.alpha": 16}, "need a rank"),
        ({"lora.rank": 2, "lora.targets": ["query"]}, "'query' matches no variable.*q_proj"),
        ({"lora.rank": 2, "optimizer.freeze": ["_proj"]}, "No matrix is left to adapt"),
        ({"lora.base": "elsewhere"}, "is not a PEFT adapter"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message, trained, tmp_path):
    with pytest.raises(InputError, match=message):
        pipeline.train(tmp_path, PAIRS, init_checkpoint=trained, settings=settings)


def test_random_weights_are_not_frozen(tiny, tmp_path):
    with pytest.raises(InputError, match="would start from random ones"):
        pipeline.train(tmp_path, PAIRS, settings=tiny | {"lora.rank": 2})


def test_weights_are_streamed_in_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint_tensors, "_SHARD_BYTES", 20)
    weights = {name: np.full(4, number, np.float32) for number, name in enumerate("cab")}
    checkpoint_tensors.stream_weights(str(tmp_path / "model"), weights.items(), 7)
    assert len(list(tmp_path.iterdir())) == 3
    np.testing.assert_equal(tensors(tmp_path / "model"), weights | {"global_step": 7})


@pytest.mark.exhaustive
def test_int8_and_the_other_readers_see_merged_weights(adapted, trained, tmp_path):
    pytest.importorskip("onnxruntime")
    results("checkpoint", "convert", "--checkpoint", adapted, "--output", tmp_path / "merged")

    def scores(checkpoint):
        rows = pipeline.score(checkpoint, PAIRS[:2], settings={"eval.precision": "int8"})
        return [row["log_prob"] for row in rows]

    assert scores(adapted) == scores(tmp_path / "merged") != scores(trained)
    inspected, plain = (
        results("checkpoint", "inspect", "--checkpoint", x)[0] for x in (adapted, trained)
    )
    assert inspected["parameters"] == plain["parameters"]
    results("report", "--model_dir", adapted, "--output", tmp_path / "report.html")
    assert "lora" in (tmp_path / "report.html").read_text()
