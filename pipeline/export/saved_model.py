"""Writes a model as a SavedModel."""

import os

import tensorflow as tf

from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.export.graph_vocabulary import GraphVocabulary
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.traced import TracedModel


def write_saved_model(model: Model, output: str, *, text: bool) -> list[str]:
    """Writes the SavedModel, and returns the names of its signatures."""
    traced, job = TracedModel(model), model.job
    # Only a plain module is saved, so that loading it does not need Seqsmith.
    root = tf.Module()
    root.weights = list(traced.weights.values())
    on_ids = tf.function(lambda **batch: traced.predict(batch), autograph=False)
    signatures = {"serving_default": on_ids.get_concrete_function(**traced.input_specs())}
    if text:
        task = job.text_to_text("--text is for seq2seq models. Leave it out.")
        vocabulary = GraphVocabulary(task)
        root.tokenizer = vocabulary.tokenizer

        def on_text(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
            outputs = on_ids(inputs=vocabulary.encode(inputs))
            return outputs | {"prediction": vocabulary.decode(outputs["ids"])}

        spec = tf.TensorSpec([None], tf.string, "inputs")
        signatures["text"] = tf.function(on_text, autograph=False).get_concrete_function(spec)

    # The manifest goes first, since saved_model.pb marks the export as complete.
    extras = os.path.join(output, "assets.extra")
    tf.io.gfile.makedirs(extras)
    ModelDir(extras).write_manifest(
        job.manifest(), job.vocabulary.model if job.vocabulary else None
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, output, signatures, options)
    return list(signatures)
