"""A user's task that makes variables itself, or declares the names of a foreign checkpoint."""

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, make_input_fn
from seqsmith.model_fns import Loss, Weight, load_estimator, make_model_fn
from seqsmith.model_fns.warm_start import checkpoint_shapes, plan_warm_start
from tests.support import POINTS, Line, hub_folder, shared, tensors

FAST = {"runtime.name": "distribute", "runtime.eager": True, "train.steps": 1}
REFUSAL = r"neither trained nor saved: extra\b.*Weight.*seqsmith run"


def from_get_variable():
    return lambda x: x * tf.compat.v1.get_variable("extra", [])


def from_a_new_variable():
    return lambda x: x * tf.Variable(1.0, name="extra")


def from_an_earlier_variable():
    scale = tf.Variable(1.0, name="extra")
    return lambda x: x * scale


def from_a_keras_layer():
    layer = tf.keras.layers.Dense(1, name="extra")
    return lambda x: layer(x[:, None])[:, 0]


class Scaled(Line):
    def __init__(self, make):
        self.scale = make()

    def predict(self, context, batch):
        return {"y": self.scale(super().predict(context, batch)["y"])}


@pytest.mark.parametrize(
    "make", [from_get_variable, from_a_new_variable, from_an_earlier_variable, from_a_keras_layer]
)
def test_a_variable_that_is_not_declared_is_refused_by_name(tmp_path, runtime, make):
    settings = {"runtime.name": runtime, "train.steps": 1}
    with pytest.raises(InputError, match=REFUSAL):
        pipeline.train(tmp_path, POINTS, task=Scaled(make), settings=settings)
    assert not list(tmp_path.glob("model.ckpt*"))


def test_it_is_refused_in_eager_training_and_in_prediction(tmp_path):
    task = Scaled(from_an_earlier_variable)
    with pytest.raises(InputError, match=REFUSAL):
        pipeline.train(tmp_path, POINTS, task=task, settings=FAST)
    pipeline.train(tmp_path, POINTS, task=Line(), settings=FAST)
    with pytest.raises(InputError, match=REFUSAL):
        pipeline.Predictor(tmp_path, task=task)


@pytest.mark.estimator
def test_it_is_refused_under_the_users_own_estimator(tmp_path):
    task = Scaled(from_get_variable)
    estimator = load_estimator().Estimator(make_model_fn(task), str(tmp_path))
    with pytest.raises(InputError, match=REFUSAL):
        estimator.train(make_input_fn(task, POINTS, "train", batch_size=4), max_steps=1)


class Undeclared(Line):
    def weights(self):
        return {}

    def measure(self, context, batch):
        return {"loss": Loss(tf.square(tf.compat.v1.get_variable("extra", []) - batch["y"]))}


def test_a_task_without_weights_is_told_of_its_variables(tmp_path):
    with pytest.raises(InputError, match=REFUSAL):
        pipeline.train(tmp_path / "run", POINTS, task=Undeclared())
    assert not (tmp_path / "run").exists()


class Named(Line):
    """Declares these weights besides its own, and leaves them unused."""

    def __init__(self, shapes):
        self.shapes = shapes

    def weights(self):
        return super().weights() | {name: Weight(tuple(x)) for name, x in self.shapes.items()}


def first_checkpoint(folder, source, shapes, new="^(slope|offset)$", **more):
    settings = FAST | {"warm_start.new": new, "optimizer.name": "sgd"} | more
    task = Named(shapes)
    outcome = pipeline.train(folder, POINTS, task=task, init_checkpoint=source, settings=settings)
    return tensors(outcome["checkpoint"])


@pytest.fixture(scope="module")
def bert():
    (index,) = shared("reference/upstream/bert").glob("*.index")
    return str(index).removesuffix(".index")


@pytest.mark.parametrize("scope", ["bert/", "mine/"])
def test_the_names_in_a_tensorflow_checkpoint_load_and_can_be_renamed(tmp_path, bert, scope):
    stored = {k: tensors(bert)[k] for k in checkpoint_shapes(bert) if k.startswith("bert/")}
    expected = {scope + name.removeprefix("bert/"): x for name, x in stored.items()}
    rules = {"warm_start.rename": f"^bert/=>{scope}"} if scope != "bert/" else {}
    saved = first_checkpoint(tmp_path, bert, {k: x.shape for k, x in expected.items()}, **rules)
    for name, value in expected.items():
        np.testing.assert_array_equal(saved[name], value)


def test_the_names_in_a_safetensors_file_load(tmp_path):
    folder = hub_folder("google/bert_uncased_L-2_H-128_A-2")
    name = "bert.encoder.layer.1.intermediate.dense.weight"
    value = safetensors.numpy.load_file(folder / "model.safetensors")[name]
    saved = first_checkpoint(tmp_path, folder, {name: value.shape})
    np.testing.assert_array_equal(saved[name], value)


def test_no_rule_is_suggested_on_shapes_alone():
    parts = {"LayerNorm/gamma": [8], "LayerNorm/beta": [8], "dense/bias": [8]}
    stored = {f"layer_{n}/ffn/{part}": x for n in (0, 1) for part, x in parts.items()}
    stored["layer_0/ffn/dense/kernel"] = [8, 32]
    for scope in ("layer_{}/attention/", "layer_{}/attention/ffn/", "bert/layer_{}/attention/"):
        wanted = {scope.format(n) + k: Weight(tuple(x)) for n in (0, 1) for k, x in parts.items()}
        with pytest.raises(InputError, match="Almost nothing fits") as raised:
            plan_warm_start(wanted, "source", stored=stored)
        assert "--set" not in str(raised.value)


def test_a_start_that_loads_almost_nothing_warns(tmp_path, bert, caplog):
    name = "bert/pooler/dense/bias"
    shapes = {name: checkpoint_shapes(bert)[name], "table": (100, 100)}
    first_checkpoint(tmp_path, bert, shapes, new="^(slope|offset|table)$")
    (warning,) = (r for r in caplog.records if "Almost nothing is loaded" in r.getMessage())
    assert (warning.levelname, "1 of 4 variables" in warning.getMessage()) == ("WARNING", True)


def test_a_trained_head_is_never_replaced_or_dropped_without_a_warning(tmp_path, bert, caplog):
    def train(name, task, source, targets):
        rows = [{"inputs": "a cat", "targets": target} for target in targets]
        caplog.clear()
        pipeline.train(tmp_path / name, rows, task=task, init_checkpoint=source, settings=FAST)
        return " ".join(r.getMessage() for r in caplog.records if r.levelname == "WARNING")

    first = tmp_path / "first"
    assert "rained" not in train("first", "classification", bert, ["no", "yes"])
    replaced = train("other", "classification", first, ["red", "green", "blue"])
    assert "are replaced by new ones: classifier/bias, classifier/kernel" in replaced
    assert "classifier, is dropped" in train("numbers", "regression", first, [0.5, 2.5])
