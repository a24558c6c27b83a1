"""The signature `text` of a SavedModel, which takes strings in place of token ids."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, needed_features
from seqsmith.data.row import Row
from seqsmith.model_fns.networks.text_encoder import INPUT_NAMES
from seqsmith.pipeline.export.graph_splitting import cannot_tokenise
from seqsmith.pipeline.export.graph_vocabulary import GraphVocabulary
from seqsmith.pipeline.jobs.job import Job

_PROBES = ("Où est [MASK] <mask> </s>?\n雪 [SEP]  x", "A long text, to be cut. " * 200)


class TextSignature:
    """Wraps a model that reads one text or a pair, and refuses any other."""

    def __init__(self, job: Job) -> None:
        task = job.built_in
        names = set(needed_features(job.task, targets=False))
        if not (task and (task.is_text_to_text or (names == set(INPUT_NAMES) and task.truncates))):
            raise InputError(
                "--text is for models that read a whole text at once, such as seq2seq models and "
                f"classifiers, and not for {job.task_name}. Leave it out and send token ids, or "
                "serve the model with a Predictor."
            )
        self._task, self._labels = task, job.config.heads.labels
        self._has_pair = bool(task.data.pair_column) and not task.is_text_to_text
        self.vocabulary = GraphVocabulary(task)
        self._require_same_ids(job.task_name)

    def _features(self, inputs: tf.Tensor, pair: tf.Tensor | None = None) -> Batch:
        if self._task.is_text_to_text:
            return {"inputs": self.vocabulary.encode(inputs)}
        return self.vocabulary.features(inputs, pair)

    def _require_same_ids(self, task_name: str) -> None:
        """Refuses a task that does more to a text than to tokenise it, as masked_lm may."""
        data = self._task.data
        columns = [data.inputs_column, *([str(data.pair_column)] if self._has_pair else [])]
        for text in _PROBES:
            wanted = self._task.encode(Row(dict.fromkeys(columns, text), "--text"), targets=False)
            for name, found in self._features(*(tf.constant([text]) for _ in columns)).items():
                ids, length = found.numpy()[0].tolist(), len(wanted[name])
                if ids[:length] != list(wanted[name]) or any(ids[length:]):
                    raise cannot_tokenise(f"for {task_name} it reads {text[:30]!r} otherwise")

    def trace(self, on_ids: Callable[..., dict[str, tf.Tensor]]) -> Any:
        """Returns the concrete function, which passes the features to `on_ids` by name."""

        def on_text(**texts: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = on_ids(**self._features(**texts))
            return outputs | self._as_text(outputs)

        names = ["inputs", "pair"] if self._has_pair else ["inputs"]
        specs = {name: tf.TensorSpec([None], tf.string, name) for name in names}
        return tf.function(on_text, autograph=False).get_concrete_function(**specs)

    def _as_text(self, outputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        if "label" in outputs:
            return {"prediction": tf.gather(list(self._labels), outputs["label"])}
        if not self._task.is_text_to_text:
            return {}
        texts = {"prediction": self.vocabulary.decode(outputs["ids"])}
        if (ids := outputs.get("candidate_ids")) is not None:
            decoded = self.vocabulary.decode(tf.reshape(ids, [-1, tf.shape(ids)[2]]))
            texts["candidates"] = tf.reshape(decoded, tf.shape(ids)[:2])
        return texts
