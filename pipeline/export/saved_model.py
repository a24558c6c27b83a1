"""Writes a model as a SavedModel."""

import os

import tensorflow as tf

from seqsmith.data import files
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_export import serving_files
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.export.text_signature import TextSignature
from seqsmith.pipeline.jobs.loading import Model
from seqsmith.pipeline.runtimes.traced import TracedModel


def write_saved_model(model: Model, output: str, *, text: bool) -> list[str]:
    """Writes the SavedModel, and returns the names of its signatures."""
    job = model.job
    on_text = TextSignature(job) if text else None
    traced = TracedModel(model)
    # Only a plain module is saved, so that loading it does not need Seqsmith.
    root = tf.Module()
    root.weights = list(traced.weights.values())
    on_ids = tf.function(lambda **batch: traced.predict(batch), autograph=False)
    signatures = {"serving_default": on_ids.get_concrete_function(**traced.input_specs())}
    if on_text:
        root.tokenizer = on_text.vocabulary.tokenizer
        signatures["text"] = on_text.trace(on_ids)

    # The manifest goes first, since saved_model.pb marks the export as complete.
    extras = os.path.join(output, "assets.extra")
    tf.io.gfile.makedirs(extras)
    ModelDir(extras).write_manifest(
        job.manifest(), job.vocabulary.model if job.vocabulary else None
    )
    for name, content in (serving_files(job.vocabulary) if job.vocabulary else {}).items():
        files.write_atomically(os.path.join(extras, name), content)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(root, output, signatures, options)
    return list(signatures)
