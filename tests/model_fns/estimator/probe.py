"""Uses Estimator as a library's user would, in a fresh process, and prints what it saw as JSON."""

import json
import os
import sys

import tensorflow as tf

CLUSTER = {"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 0}}


def state():
    """What loading Estimator changes."""
    from tensorflow.python.util import tf_export

    return {
        "imported": "tensorflow_estimator" in sys.modules,
        "names": "estimator" in vars(tf) or "estimator" in vars(tf.compat.v1),
        "api": "estimator" in tf_export.API_ATTRS,
        "stand_in": "tensorflow.python.tpu.session_support" in sys.modules,
        "variable": "TF_TPU_GRACEFUL_SHUTDOWN_MODE" in os.environ,
    }


def slope_model(features, mode):
    """A model_fn that knows nothing of Seqsmith, and fits y = 3x."""
    v1 = tf.compat.v1
    y = v1.get_variable("slope", initializer=0.0) * features["x"]
    loss = tf.reduce_mean(tf.square(y - 3 * features["x"]))
    step = None
    if mode == tf.estimator.ModeKeys.TRAIN:
        step = v1.train.GradientDescentOptimizer(0.1).minimize(loss, v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, {"y": y}, loss, step, {"y": v1.metrics.mean(y)})


def one_and_two():
    return tf.data.Dataset.from_tensor_slices({"x": [[1.0], [2.0]]}).repeat()


def train_evaluate_and_export():
    from seqsmith.data import make_input_fn
    from seqsmith.model_fns import make_model_fn
    from seqsmith.optimizers import OptimizerConfig
    from tests.support import POINTS, Line

    model_fn = make_model_fn(Line(), optimizer=OptimizerConfig(name="sgd", learning_rate=0.2))
    estimator = tf.estimator.Estimator(model_fn, "line")
    train, evaluate = (make_input_fn(Line(), POINTS, m, batch_size=8) for m in ("train", "eval"))
    metrics, _ = tf.estimator.train_and_evaluate(
        estimator, tf.estimator.TrainSpec(train, max_steps=100), tf.estimator.EvalSpec(evaluate)
    )

    def receiver():
        features = {"x": tf.compat.v1.placeholder(tf.float32, [None, 2])}
        return tf.estimator.export.ServingInputReceiver(features, features)

    served = tf.saved_model.load(estimator.export_saved_model("export", receiver))
    y = served.signatures["serving_default"](x=tf.constant([[1.0, 0.0]]))["y"]
    return {"loss": float(metrics["exact_loss"]), "served": float(y[0])}


def mirrored():
    strategy = tf.distribute.MirroredStrategy(
        ["/CPU:0", "/CPU:1"], tf.distribute.ReductionToOneDevice()
    )
    config = tf.estimator.RunConfig(
        "mirrored",
        train_distribute=strategy,
        eval_distribute=strategy,
        session_config=tf.compat.v1.ConfigProto(device_count={"CPU": 2}, allow_soft_placement=True),
    )
    estimator = tf.estimator.Estimator(slope_model, config=config).train(one_and_two, max_steps=2)
    return float(estimator.evaluate(one_and_two, steps=1)["y"])


def refusals():
    from tensorflow.python.distribute import estimator_training
    from tensorflow.python.tpu import session_support, tpu_embedding, tpu_embedding_gradient

    def on_a_cluster():
        os.environ["TF_CONFIG"] = json.dumps(CLUSTER)
        tf.estimator.RunConfig(train_distribute=tf.distribute.OneDeviceStrategy("/CPU:0"))

    uses = {
        "embedding": lambda: tpu_embedding.AdagradParameters(0.1),
        "gradient": lambda: tpu_embedding_gradient.create_dummy_table_variables(None),
        "watchdog": lambda: session_support.start_worker_watchdog(None),
        "shutdown": lambda: session_support.ResetComputation(),
        "coordinator": lambda: estimator_training.estimator_train(None, None, None),
        "experimental": lambda: tf.estimator.RunConfig(experimental_distribute=object()),
        "cluster": on_a_cluster,
    }
    messages = dict.fromkeys(uses, "")
    for name, use in uses.items():
        try:
            use()
        except NotImplementedError as error:
            messages[name] = str(error)
    return messages


def main():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    seen = {"before": state()}
    import seqsmith.pipeline  # noqa: F401
    from seqsmith.model_fns import estimator

    assert estimator.has_estimator()
    seen["imported"] = state()
    assert estimator.load_estimator() is estimator.load_estimator() is tf.compat.v1.estimator
    seen["loaded"] = state()
    seen["line"] = train_evaluate_and_export()
    seen["mirrored"] = mirrored()
    seen["keras"] = tf.keras.Model.__module__.partition(".")[0]
    if not tf.__version__.startswith("2.15."):
        seen["refusals"] = refusals()
    print(json.dumps(seen))


if __name__ == "__main__":
    main()
