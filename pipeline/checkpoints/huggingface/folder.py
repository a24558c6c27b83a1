"""A Hugging Face folder: which of its files are read, and downloading them from the hub."""

import logging
import os
from collections.abc import Callable, Iterable

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.huggingface import generation, hub, tokenizer_json
from seqsmith.pipeline.checkpoints.huggingface.hub import HubUnreachable
from seqsmith.pipeline.checkpoints.huggingface.weights import INDEX, weight_files

log = logging.getLogger(__name__)

HUB_PREFIX = "hf:"
_ADAPTER_CONFIG = "adapter_config.json"
_MARKS_OF_A_MODEL = (
    *(".safetensors", "pytorch_model.bin", "pytorch_model.bin.index.json"),
    *("tf_model.h5", ".msgpack", _ADAPTER_CONFIG),
)
FOLDER_FILES = (
    *("config.json", generation.FILE, INDEX, *tokenizer_json.FILES),
    # sentence-transformers keeps each module after the encoder in a folder such as 1_Pooling.
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    "[0-9]*_*/config.json",
)
"""The files that are read besides the weights, and so are downloaded and staged for a TPU."""
ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu_exact",
    "gelu_pytorch_tanh": "gelu",
    "gelu_new": "gelu",
    "swish": "silu",
    "silu": "silu",
}
"""Our name for each of transformers' activations."""


def download(
    name: str, extra_files: Iterable[str] = (), check: Callable[[str], object] | None = None
) -> str:
    """Returns the local folder of `hf:OWNER/NAME` or `hf:OWNER/NAME@REVISION`.

    Args:
        extra_files: Patterns for more files to fetch.
        check: Is given the folder when only the config is there, and may refuse the model.
    """
    repository, at, revision = name.removeprefix(HUB_PREFIX).partition("@")
    if at and not revision:
        raise InputError(f"{name} names no revision. Put a branch, tag or commit after the @.")
    folder = hub.fetch(repository, revision or None, ["config.json", _ADAPTER_CONFIG])
    if check:
        check(folder)
    # The branch may move between the requests, so the rest comes from the same commit.
    commit = os.path.basename(folder)
    companions = [*FOLDER_FILES, *extra_files]
    patterns = ["model*.safetensors", *companions]
    try:
        hub.fetch(repository, commit, patterns)
    except HubUnreachable as error:
        if not _has_weights(folder):
            raise
        log.warning(
            "%s\nThe cached files are used. A tokenizer or generation file may be missing from "
            "them, and then its settings do not apply.",
            error,
        )
    if _has_weights(folder):
        return folder
    return hub.fetch(repository, hub.converted_commit(repository, commit, companions), patterns)


def _has_weights(folder: str) -> bool:
    paths = weight_files(folder)
    return bool(paths) and all(map(os.path.exists, paths))


def is_model_folder(folder: str) -> bool:
    return any(name.endswith(_MARKS_OF_A_MODEL) for name in files.list_names(folder))


def read_config(folder: str, model_config: str | None) -> Companions:
    path = model_config or os.path.join(folder, "config.json")
    if not storage.exists(path):
        raise InputError(f"{path} does not exist. Name the model's with --model_config.")
    return Companions(folder, path, files.read_json_object(path))
