"""A model's weights and its prediction, as one `tf.Module`."""

import tensorflow as tf

from seqsmith.data.features import Batch, needed_features
from seqsmith.model_fns.step.steps import predict_batch
from seqsmith.pipeline.jobs.loading import Model


class Served(tf.Module):
    """`specs` are the inputs of `predict`: any number of rows, and of ids up to the limit."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.weights = {
            name: tf.Variable(value, trainable=False) for name, value in model.weights()
        }
        self._job = model.job
        self.specs = {
            name: tf.TensorSpec([None, *([None] if f.padded else f.shape)], f.dtype, name)
            for name, f in needed_features(model.job.task, targets=False).items()
        }

    def predict(self, batch: Batch) -> dict[str, tf.Tensor]:
        task, batch = self._job.task, dict(batch)
        for name, feature in needed_features(task, targets=False).items():
            if feature.padded:
                (limit,) = feature.shape
                beyond = tf.math.count_nonzero(batch[name][:, limit:], dtype=tf.int32)
                problem = (
                    f"A row of {name} has more than {limit} ids. Cut it, and keep its last id."
                )
                with tf.control_dependencies([tf.Assert(tf.equal(beyond, 0), [problem])]):
                    batch[name] = batch[name][:, :limit]
        return predict_batch(task, self.weights, batch, self._job.recipe(), score=False)
