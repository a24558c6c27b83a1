"""Your own network: a perceptron on MNIST, through the public names alone.

python examples/mnist.py IMAGES.gz LABELS.gz HELD_OUT.csv.gz MODEL_DIR

The first two are MNIST's idx files. Each line of the third is 784 pixels, then the label.
"""

import gzip
import itertools
import sys
from collections.abc import Mapping
from typing import Any

from seqsmith import pipeline
from seqsmith.data import Feature
from seqsmith.model_fns import Context, Loss, Mean, Task, Weight

# isort: split
# After `pipeline`, which switches TensorFlow's fastest kernels on.
import numpy as np
import tensorflow as tf

Batch = Mapping[str, tf.Tensor]
LAYERS = list(itertools.pairwise([784, 512, 512, 10]))
SETTINGS = {
    "optimizer": {"name": "adafactor", "learning_rate": 0.02},
    "train": {"batch_size": 256, "steps": 1000},
    "eval": {"every_steps": 50},
}


class Perceptron(Task):
    def features(self) -> dict[str, Feature]:
        return {"pixels": Feature("float32", (784,)), "label": Feature("int32", target=True)}

    def weights(self) -> dict[str, Weight]:
        kernels = {f"layer_{n}/kernel": Weight.glorot(*sizes) for n, sizes in enumerate(LAYERS)}
        return kernels | {f"layer_{n}/bias": Weight(sizes[1:]) for n, sizes in enumerate(LAYERS)}

    def predict(self, context: Context, batch: Batch) -> dict[str, tf.Tensor]:
        x = tf.cast(batch["pixels"] / 255, context.dtype)
        for n in range(len(LAYERS)):
            kernel, bias = context.weight(f"layer_{n}/kernel"), context.weight(f"layer_{n}/bias")
            x = tf.matmul(tf.nn.relu(x) if n else x, kernel) + bias
        return {"logits": tf.cast(x, tf.float32), "digit": tf.argmax(x, 1, tf.int32)}

    def measure(self, context: Context, batch: Batch) -> dict[str, Mean]:
        outputs, label = self.predict(context, batch), batch["label"]
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(label, outputs["logits"])
        return {"loss": Loss(loss), "accuracy": Mean(tf.equal(outputs["digit"], label))}


def read_idx(path: str, header_bytes: int) -> np.ndarray:
    with gzip.open(path) as file:
        return np.frombuffer(file.read(), np.uint8, offset=header_bytes)


def main(images: str, labels: str, held_out: str, model_dir: str) -> dict[str, Any]:
    pairs = zip(read_idx(images, 16).reshape(-1, 784), read_idx(labels, 8), strict=True)
    rows = [{"pixels": pixels, "label": label} for pixels, label in pairs]
    others = [{"pixels": x[:-1], "label": x[-1]} for x in np.loadtxt(held_out, delimiter=",")]
    run = pipeline.train(model_dir, rows, eval_data=others, task=Perceptron(), settings=SETTINGS)
    return pipeline.evaluate(run["checkpoint"], others, task=Perceptron())


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
