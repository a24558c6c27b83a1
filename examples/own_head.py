"""Puts a head of your own on BERT: here, a classifier over the maximum of the token vectors.

python examples/own_head.py MODEL_DIR TRAIN_DATA EVAL_DATA, where `targets` is 0 or 1.
"""

import sys

from seqsmith import pipeline  # Before TensorFlow, to switch its fastest kernels on.
from seqsmith.data import Feature, Row
from seqsmith.model_fns import Context, Loss, Mean, Task, Weight

import tensorflow as tf  # isort: skip

BERT = "hf:google/bert_uncased_L-2_H-128_A-2"


class MaxPooled(Task):
    def __init__(self) -> None:
        self.bert = pipeline.load_network(BERT, settings={"data.max_input_len": 128})

    def features(self) -> dict:
        return self.bert.features() | {"label": Feature("int32", target=True)}

    def weights(self) -> dict:
        return self.bert.weights() | {"head/kernel": Weight((self.bert.hidden_size, 2))}

    def encode(self, row: Row, *, targets: bool) -> dict:
        label = {"label": row.number("targets")} if targets else {}
        return self.bert.tokenize(row.text("inputs"), row=row) | label

    def predict(self, context: Context, batch: dict) -> dict:
        states = self.bert.encode(context, batch)  # [batch, time, hidden]
        pooled = tf.reduce_max(tf.where(batch["input_mask"][..., None] > 0, states, -1e9), 1)
        return {"logits": pooled @ context.weight("head/kernel")}

    def measure(self, context: Context, batch: dict) -> dict:
        logits = self.predict(context, batch)["logits"]
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits)
        correct = tf.equal(tf.argmax(logits, 1, tf.int32), batch["label"])
        return {"loss": Loss(loss), "accuracy": Mean(correct)}


if __name__ == "__main__":
    model_dir, train_data, eval_data = sys.argv[1:]
    settings = {"warm_start.new": "^head/", "optimizer.name": "adam_weight_decay"}
    pipeline.train(model_dir, train_data, init_checkpoint=BERT, task=MaxPooled(), settings=settings)
    print(pipeline.evaluate(model_dir, eval_data, task=MaxPooled()))
