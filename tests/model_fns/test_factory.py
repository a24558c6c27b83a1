"""`make_model_fn` under a user's own Estimator and TPUEstimator."""

import numpy as np
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, make_input_fn
from seqsmith.model_fns import load_estimator, make_model_fn
from seqsmith.optimizers import OptimizerConfig
from seqsmith.pipeline.checkpoints.tensors import write_tensors
from tests.support import PAIRS, POINTS, Line, contents, summaries, tensors

pytestmark = pytest.mark.estimator


def estimator_of(kind, model_fn, folder, **run_config):
    module = load_estimator()
    if kind == "plain":
        return module.Estimator(model_fn, config=module.RunConfig(str(folder), **run_config))
    sizes = {f"{mode}_batch_size": 4 for mode in ("train", "eval", "predict")}
    config = module.tpu.RunConfig(model_dir=str(folder), **run_config)
    return module.tpu.TPUEstimator(model_fn, config=config, use_tpu=False, **sizes)


@pytest.mark.parametrize("kind", ["plain", "tpu"])
def test_all_three_modes_under_a_users_estimator(kind, tmp_path):
    optimizer = OptimizerConfig(name="sgd", learning_rate=0.2, schedule="linear", warmup_steps=0)
    model_fn = make_model_fn(Line(), optimizer=optimizer, train_steps=300, include_features=True)
    estimator = estimator_of(kind, model_fn, tmp_path)
    inputs = {m: make_input_fn(Line(), POINTS, m, batch_size=4) for m in ("train", "eval", "infer")}
    with pytest.raises(InputError, match="has no checkpoint"):
        estimator.evaluate(inputs["eval"])
    with pytest.raises(InputError, match="has no checkpoint"):
        next(estimator.predict(inputs["infer"]))

    estimator.train(inputs["train"], max_steps=2)
    predictions = list(estimator.predict(inputs["infer"]))
    np.testing.assert_allclose([p["x"] for p in predictions], [p["x"] for p in POINTS], rtol=1e-6)
    errors = np.array([ours["y"] - row["y"] for ours, row in zip(predictions, POINTS, strict=True)])
    metrics = estimator.evaluate(inputs["eval"])
    assert metrics["exact_loss"] == pytest.approx(np.mean(errors**2), rel=1e-5)
    assert metrics["absolute"] == pytest.approx(np.mean(np.abs(errors)), rel=1e-5)

    estimator.train(inputs["train"], max_steps=300)
    np.testing.assert_allclose(estimator.get_variable_value("slope"), [[2], [0]], atol=1e-3)
    written = summaries(tmp_path)
    assert written["learning_rate"] == pytest.approx(
        {step: 0.2 * (1 - step / 300) for step in range(300)}, abs=1e-6
    )
    assert written["absolute"].keys() == written["gradient_norm"].keys() == set(range(300))


@pytest.mark.parametrize("mode", ["train", "eval", "infer"])
def test_the_spec_is_a_tpu_spec_whose_host_tensors_have_a_batch_axis(mode, tiny, tmp_path):
    task, _ = pipeline.load_task(settings=tiny)
    tpu = load_estimator().tpu
    with tf.Graph().as_default():
        features = {name: tf.ones([3, 8], tf.int64) for name in ("inputs", "targets")}
        model_fn = make_model_fn(task, precision="bfloat16")
        spec = model_fn(features, None, mode, {"use_tpu": False}, tpu.RunConfig(model_dir=tmp_path))
        assert isinstance(spec, tpu.TPUEstimatorSpec)
        assert {v.dtype.base_dtype for v in tf.compat.v1.trainable_variables()} == {tf.float32}
    if mode == "infer":
        assert {k: x.shape for k, x in spec.predictions.items()} == {"ids": (3, 24), "scores": (3,)}
    else:
        assert spec.loss.dtype == tf.float32
        _, arguments = spec.host_call if mode == "train" else spec.eval_metrics
        assert {x.shape[0] for x in arguments} == {1 if mode == "train" else 3}


def test_a_loaded_task_warm_starts_under_a_users_estimator(tiny, tmp_path):
    settings = tiny | {"train.steps": 1, "model.dropout": 0}
    task, prefix = pipeline.load_task(
        pipeline.train(tmp_path / "a", PAIRS, settings=settings)["checkpoint"]
    )
    frozen = OptimizerConfig(freeze=("^encoder/",))
    model_fn = make_model_fn(task, init_checkpoint=prefix, optimizer=frozen, seed=5)
    inputs = make_input_fn(task, PAIRS, "train")
    estimator_of("tpu", model_fn, tmp_path / "b").train(inputs, max_steps=2)
    before, after = tensors(prefix), tensors(tmp_path / "b/model.ckpt-2")
    for name in task.weights():
        assert np.array_equal(before[name], after[name]) == name.startswith("encoder/")
        assert (f"{name}/Adafactor" in after) != name.startswith("encoder/")


def test_a_release_in_a_users_model_directory_is_explained(tmp_path):
    release = str(tmp_path / "model.ckpt-9")
    weights = {name: np.ones(weight.shape, np.float32) for name, weight in Line().weights().items()}
    write_tensors(release, weights | {"global_step": np.int64(9)})
    tf.compat.v1.train.update_checkpoint_state(str(tmp_path), release)
    before, inputs = contents(tmp_path), make_input_fn(Line(), POINTS, "train")
    for start, message in (
        (None, r"has no \w+/adam_m, .* Pass it as init_checkpoint"),
        (release, "holds weights that did not start from"),
    ):
        optimizer = OptimizerConfig(name="adam_weight_decay")
        model_fn = make_model_fn(Line(), optimizer=optimizer, train_steps=9, init_checkpoint=start)
        with pytest.raises(InputError, match=message):
            estimator_of("tpu", model_fn, tmp_path).train(inputs, steps=1)
    assert contents(tmp_path) == before


def test_a_users_estimator_refuses_another_source_and_resumes_without_the_first(tmp_path):
    source = pipeline.train(tmp_path / "a", POINTS, task=Line())["checkpoint"]
    inputs = make_input_fn(Line(), POINTS, "train")

    def train(start, steps):
        model_fn = make_model_fn(Line(), init_checkpoint=start)
        return estimator_of("tpu", model_fn, tmp_path / "b").train(inputs, max_steps=steps)

    train(source, 1)
    tf.io.gfile.rmtree(tmp_path / "a")
    with pytest.raises(InputError, match="not from /elsewhere"):
        train("/elsewhere", 2)
    assert train(source, 2).get_variable_value("global_step") == 2


def test_estimators_own_checkpoints_are_not_poisoned(tmp_path):
    def input_fn(params):
        y = tf.constant([[1.0], [1.0], [np.nan], [1.0]])
        return tf.data.Dataset.from_tensor_slices(({"x": tf.ones([4, 1, 2])}, y))

    estimator = estimator_of("tpu", make_model_fn(Line()), tmp_path, save_checkpoints_steps=1)
    with pytest.raises(FloatingPointError, match="At step 2 "):
        estimator.train(input_fn, max_steps=4)
    assert all(np.isfinite(x).all() for x in tensors(estimator.latest_checkpoint()).values())


def test_a_missing_feature_is_named(tmp_path):
    estimator = estimator_of("plain", make_model_fn(Line()), tmp_path)
    with pytest.raises(InputError, match=r"lacks the feature 'y'\. It has x"):
        estimator.train(lambda: {"x": tf.ones([1, 2])}, max_steps=1)
