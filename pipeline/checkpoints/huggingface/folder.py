"""Hugging Face models in safetensors: fetching and opening a folder of any family that we read."""

import dataclasses
import hashlib
import os
import re

import numpy as np
import safetensors
import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import PEGASUS_RESERVED, read_pieces
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Store, translated
from seqsmith.pipeline.checkpoints.families import huggingface_bert, huggingface_pegasus, t5
from seqsmith.pipeline.checkpoints.huggingface.tokenizer_json import rebuild_sentencepiece
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import typed

HUB_PREFIX = "hf:"
_FAMILIES = {"t5": t5, "mt5": t5, "pegasus": huggingface_pegasus}
_FLOATS = ("F64", "F32", "F16", "BF16")
_HEAD = "lm_head.weight"
_EMBEDDING = re.compile(r"(model\.)?(shared|(en|de)coder\.embed_tokens)\.weight")
_WANTED_FILES = [
    "config.json",
    "model*.safetensors",
    "model.safetensors.index.json",
    "spiece.model",
    "vocab.txt",
    "tokenizer.json",
    "tokenizer_config.json",
]


class HubUnreachable(InputError):
    """A model could not be fetched, and is not in the cache."""


def download(name: str) -> str:
    """The local folder of `hf:OWNER/NAME`."""
    import huggingface_hub  # Slow to import, and local checkpoints do not need it.

    try:
        return huggingface_hub.snapshot_download(
            name.removeprefix(HUB_PREFIX), allow_patterns=_WANTED_FILES
        )
    except Exception as error:  # Its errors come from several HTTP libraries, by version.
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise HubUnreachable(
            f"Cannot fetch {name}: {reason}\nCheck the name and network, or give a folder."
        ) from None


def is_model_folder(folder: str) -> bool:
    weights = (".safetensors", "pytorch_model.bin", "tf_model.h5", ".msgpack")
    return any(name.endswith(weights) for name in files.list_names(folder))


def open_folder(folder: str, model_config: str | None) -> Source:
    path = model_config or os.path.join(folder, "config.json")
    if not tf.io.gfile.exists(path):
        raise InputError(f"{path} does not exist. Name the model's with --model_config.")
    config = Companions(folder, path, files.read_json_object(path))
    kind = str(config.values.get("model_type", "t5"))
    if kind == "bert":
        return huggingface_bert.open_model(config, _open_weights(folder))
    if kind not in _FAMILIES:
        raise InputError(f"{path} describes a {kind} model. Only T5, PEGASUS and BERT are read.")
    for key, expected in (("decoder_start_token_id", 0), ("pad_token_id", 0), ("eos_token_id", 1)):
        if config.values.get(key) != [expected]:
            config.choose(key, {expected: expected})

    store, family = _open_weights(folder), _FAMILIES[kind]
    copies = [name for name in store.shapes if _EMBEDDING.fullmatch(name)]
    if not copies:
        raise InputError(f"{folder} has no embedding table. Fetch all its .safetensors files.")
    # transformers 5 calls every T5 tied, so an output table of its own is what tells.
    tied = bool(config.values.get("tie_word_embeddings", True))
    if tied and _HEAD in store.shapes:
        tied = np.array_equal(store.read(_HEAD), store.read(copies[0]))
    settings = family.read_settings(config, store) | {"model.tie_embeddings": tied}
    settings["model.vocab_size"] = store.shape(copies[0])[0]
    settings |= _vocab_settings(folder, settings)

    repeated = {*copies[1:], *([_HEAD] if tied else [])}
    shapes = {
        name: shape
        for name, shape in store.shapes.items()
        if name not in repeated and not name.endswith(family.NO_WEIGHTS)
    }
    naming = family.naming(settings)
    naming = dataclasses.replace(naming, rules=[("^embeddings/weights$", copies[0]), *naming.rules])
    store = dataclasses.replace(store, shapes=shapes)
    return translated("huggingface", store, naming, settings, owns_vocabulary=True)


def _vocab_settings(folder: str, settings: Settings) -> Settings:
    is_pegasus = settings.get("vocab.layout") == "pegasus"
    path, tokenizer = os.path.join(folder, "spiece.model"), os.path.join(folder, "tokenizer.json")
    if not tf.io.gfile.exists(path):
        if not tf.io.gfile.exists(tokenizer):
            return {}
        path = rebuild_sentencepiece(tokenizer, PEGASUS_RESERVED if is_pegasus else 0)
    if is_pegasus:
        return {"vocab.file": path}
    options = os.path.join(folder, "tokenizer_config.json")
    stored = files.read_json_object(options) if tf.io.gfile.exists(options) else {}
    sentinels = typed({"vocab.sentinels": stored.get("extra_ids", 100)})["vocab.sentinels"]
    room = max(settings["model.vocab_size"] - len(read_pieces(path)), 0)
    return {"vocab.file": path, "vocab.sentinels": min(sentinels, room)}


def _weight_files(folder: str) -> list[str]:
    names = files.list_names(folder)
    if "model.safetensors" in names:
        names = ["model.safetensors"]
    elif "model.safetensors.index.json" in names:
        index = files.read_json_object(os.path.join(folder, "model.safetensors.index.json"))
        names = sorted({os.path.basename(name) for name in index.get("weight_map", {}).values()})
    paths = [os.path.join(folder, name) for name in names if name.endswith(".safetensors")]
    if not paths:
        raise InputError(
            f"{folder} has no .safetensors file. Pickled weights can run code, so they are not "
            "read: save the model again with transformers' save_pretrained."
        )
    return paths


def _open_weights(folder: str) -> Store:
    paths, holders, shapes = [*map(_local_copy, _weight_files(folder))], {}, {}
    for path in paths:
        try:
            file = safetensors.safe_open(path, "numpy")
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(
                f"{path} is not a whole safetensors file ({error}). Fetch it again."
            ) from None
        for name in sorted(file.keys()):
            if name.endswith(".position_ids"):  # Not a weight, but 0, 1, 2 and so on.
                continue
            stored = file.get_slice(name)
            if stored.get_dtype() not in _FLOATS:
                raise InputError(
                    f"{path}: {name} is {stored.get_dtype()}. Use unquantised weights."
                )
            holders[name], shapes[name] = file, stored.get_shape()
    return Store(
        folder,
        shapes,
        read=lambda name: holders[name].get_tensor(name).astype(np.float32, copy=False),
        identify=lambda: [*map(files.remembered_digest, paths)],
    )


def _local_copy(path: str) -> str:
    """safetensors maps a file into memory, so it must be on this machine."""
    if files.is_local(path) or not tf.io.gfile.exists(path):
        return path
    stat, cache = tf.io.gfile.stat(path), os.path.join(files.cache_root(), "fetched")
    name = hashlib.sha256(f"{path} {stat.length} {stat.mtime_nsec}".encode()).hexdigest()[:32]
    if not tf.io.gfile.exists(os.path.join(cache, name)):
        with files.scratch_folder(cache) as scratch:
            tf.io.gfile.copy(path, os.path.join(scratch, name))
            files.publish(scratch, cache, last=name)
    return os.path.join(cache, name)
