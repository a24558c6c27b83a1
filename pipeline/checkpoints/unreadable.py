"""Says what a path holds when it is no checkpoint, and what to give instead."""

import os
import re

from seqsmith.data import files, storage
from seqsmith.pipeline.checkpoints.huggingface.folder import is_model_folder
from seqsmith.pipeline.checkpoints.tensors import list_checkpoints

_ORIGINAL = "Give the checkpoint, model directory or Hugging Face folder that it was made from."
_SAVE_AGAIN = "Load it in transformers, save it with save_pretrained, and give that folder."
# Maps the ending of a file's name to what the file is, and to the way out.
_KINDS = {
    ("saved_model.pb", "saved_model.pbtxt"): ("a SavedModel, which is for serving", _ORIGINAL),
    (".onnx",): ("an ONNX model, and no part of an export by Seqsmith", _ORIGINAL),
    (".tflite",): ("a TensorFlow Lite model, which is for serving", _ORIGINAL),
    (".gguf",): ("a GGUF model, which is for serving", _ORIGINAL),
    (".bin", ".pt", ".pth", ".pkl"): ("a pickle, which can run code and is not read", _SAVE_AGAIN),
    (".h5", ".keras"): ("a Keras model, which is not read", _SAVE_AGAIN),
    (".msgpack",): ("a Flax model, which is not read", _SAVE_AGAIN),
    (".zip", ".tar", ".tar.gz", ".tgz"): ("an archive", "Unpack it, and give the folder."),
}


def explain_folder(folder: str) -> str:
    """Returns the message for a folder that holds no checkpoint of its own."""
    names = files.list_names(folder)
    paths = [os.path.join(folder, name) for name in sorted(names, key=_in_numeric_order)]
    inner = [path for path in paths if is_model_folder(path) or list_checkpoints(path)]
    # A SavedModel's variables/ looks like a checkpoint, so that kind is named first.
    if inner and not any(name.startswith("saved_model.pb") for name in names):
        listed = ", ".join(os.path.basename(path) for path in inner)
        return (
            f"{folder} has no checkpoint of its own, but these folders in it have: {listed}. "
            f"Give one of them, such as {inner[-1]}."
        )
    for endings, (kind, fix) in _KINDS.items():
        if found := [name for name in names if name.endswith(endings)]:
            return f"{folder} has no checkpoint. Its {found[0]} is {kind}. {fix}"
    return f"{folder} has no checkpoint: no .index and no .safetensors file."


def explain_prefix(path: str) -> str:
    """Returns the message for a path that is neither a folder nor the prefix of a checkpoint."""
    folder = os.path.dirname(path)
    if storage.exists(path):
        for endings, (kind, fix) in _KINDS.items():
            if path.endswith(endings):
                return f"{path} is {kind}. {fix}"
        if is_model_folder(folder):
            return f"There is no checkpoint at {path}. Give its folder, {folder}."
    if near := list_checkpoints(folder):
        return f"There is no checkpoint at {path}. Beside it is {near[-1][1]}."
    return f"There is no checkpoint at {path}. For a model on the hub, write hf:OWNER/NAME."


def _in_numeric_order(name: str) -> list[int]:
    """Returns a key by which checkpoint-500 comes before checkpoint-1000."""
    return [int(digits) for digits in re.findall(r"[0-9]+", name)]
