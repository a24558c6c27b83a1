"""A T5, PEGASUS or BERT model as a folder that transformers loads."""

import os
import tempfile
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import EOS, PAD
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.pipeline.checkpoints.families import huggingface_bert, huggingface_pegasus, t5
from seqsmith.pipeline.config.parsing import settings_of
from seqsmith.pipeline.config.sections import Config
from seqsmith.pipeline.jobs.loading import Model

_IDS = {"pad_token_id": PAD, "eos_token_id": EOS, "decoder_start_token_id": PAD}
_WEIGHTS = "model.safetensors"


def write(model: Model, output: str) -> None:
    config, vocabulary = model.job.config, model.job.vocabulary
    has_decoder, has_encoder = config.model.num_decoder_layers, config.model.num_encoder_layers
    if vocabulary and vocabulary.is_wordpiece and config.model.token_types:
        _require(config, huggingface_bert.REQUIREMENTS, "BERT")
        described, tensors = huggingface_bert.written(config, dict(model.weights()))
        tokenizer = {"tokenizer_class": "BertTokenizer", "do_lower_case": vocabulary.lowercase}
        texts, vocabulary_name = {"config.json": described}, "vocab.txt"
    elif vocabulary and vocabulary.is_sentencepiece and has_encoder and has_decoder:
        texts, tokenizer, tensors = _seq2seq(model)
        vocabulary_name = "spiece.model"
    else:
        raise InputError(
            "--format huggingface is for T5 and PEGASUS with a SentencePiece vocabulary, and for "
            "BERT with a vocab.txt. Train with such a --vocab, or export a SavedModel instead."
        )
    texts["tokenizer_config.json"] = tokenizer | {"model_max_length": config.data.max_input_len}
    with files.scratch_folder(output) as scratch, tempfile.TemporaryDirectory() as local:
        for name, content in texts.items():
            files.write_json(os.path.join(scratch, name), content)
        files.write_atomically(os.path.join(scratch, vocabulary_name), vocabulary.model)
        # safetensors writes to this machine only.
        safetensors.numpy.save_file(tensors, os.path.join(local, _WEIGHTS), {"format": "pt"})
        tf.io.gfile.copy(os.path.join(local, _WEIGHTS), os.path.join(scratch, _WEIGHTS))
        files.publish(scratch, output, last=_WEIGHTS)


def _require(config: Config, required: Settings, classes: str) -> None:
    settings = settings_of(config)
    if others := [f"{key} is {settings[key]}" for key, x in required.items() if settings[key] != x]:
        raise InputError(
            f"transformers' {classes} cannot compute this model: {', '.join(others)}. "
            "Export a SavedModel instead."
        )


def _seq2seq(model: Model) -> tuple[dict[str, Any], dict[str, Any], dict[str, np.ndarray]]:
    """The JSON files by name, the tokenizer's settings, and the tensors."""
    config = model.job.config
    family = t5 if config.model.positions == "relative" else huggingface_pegasus
    _require(config, family.requirements(config.model) | {"model.token_types": 0}, "T5 and PEGASUS")
    network = transformer_weights(config.model)
    weights = {name: value for name, value in model.weights() if name in network}
    naming = family.naming(settings_of(config))
    tensors = family.more_tensors(config, weights) | naming.stored(weights)
    described, tokenizer = family.write_config(config)
    described |= _IDS | {"is_encoder_decoder": True, "vocab_size": config.model.vocab_size}
    texts = {
        "config.json": described | {"tie_word_embeddings": config.model.tie_embeddings},
        "generation_config.json": _generation(config),
    }
    return texts, tokenizer, tensors


def _generation(config: Config) -> dict[str, Any]:
    decode = config.decode
    written: dict[str, Any] = {
        "max_new_tokens": decode.max_decode_len or config.data.max_target_len
    }
    if decode.min_decode_len:
        written["min_new_tokens"] = decode.min_decode_len
    if decode.beam_size > 1:
        written |= {"num_beams": decode.beam_size, "length_penalty": decode.beam_alpha}
    if decode.temperature:
        written |= {"do_sample": True, "temperature": decode.temperature}
        written |= {"top_k": decode.top_k, "top_p": decode.top_p or 1.0}
    return written | _IDS
