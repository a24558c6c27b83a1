"""Reads how a sentence-transformers folder turns its encoder's output into one embedding."""

import json
import os
from collections.abc import Mapping
from typing import Any

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.pipeline.config.parsing import parse_settings

_MODULES = "modules.json"
# Ours for each `pooling_mode`, and for the switches that earlier versions saved in its place.
_POOLINGS = {
    **dict.fromkeys(("cls", "pooling_mode_cls_token"), "first"),
    **dict.fromkeys(("lasttoken", "pooling_mode_lasttoken"), "last"),
    **dict.fromkeys(("max", "pooling_mode_max_tokens"), "max"),
    **dict.fromkeys(("mean", "pooling_mode_mean_tokens"), "mean"),
    **dict.fromkeys(("mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"), "mean_sqrt_len"),
    **dict.fromkeys(("weightedmean", "pooling_mode_weightedmean_tokens"), "weighted_mean"),
}
_NOT_SUPPORTED = ("truncate_dim", "processing_kwargs", "tokenizer_args", "model_args")


def embeds_sentences(folder: str) -> bool:
    """Returns whether sentence-transformers saved the folder, with a module that pools."""
    path = os.path.join(folder, _MODULES)
    return storage.exists(path) and b'.Pooling"' in files.read_bytes(path)


def embedding_settings(folder: str, network: Settings) -> Settings:
    """Returns the settings of `embed`. Refuses whatever else would change the vectors.

    `network` holds the settings that were read from the folder's other files.
    """
    modules = _read_modules(folder)
    kinds = [kind for kind, _ in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        raise _refusal(folder, f"the modules {', '.join(kinds)}")
    pooling = files.read_json_object(os.path.join(folder, modules[1][1], "config.json"))
    options = _read_optional(folder, "sentence_bert_config.json")
    options |= _read_optional(folder, "config_sentence_transformers.json")
    if key := next(filter(options.get, _NOT_SUPPORTED), None):
        raise _refusal(folder, key)
    if options.get("do_lower_case") and not network.get("vocab.lowercase"):
        raise _refusal(folder, "do_lower_case for a cased vocabulary")
    prompt = (options.get("prompts") or {}).get(options.get("default_prompt_name"))
    if prompt and not pooling.get("include_prompt", True):
        raise _refusal(folder, "include_prompt=false")

    settings = {"embed.pooling": _pooling(folder, pooling), "embed.normalize": "Normalize" in kinds}
    if prompt:
        settings["data.prefix"] = prompt
    # Later versions keep the length in the tokenizer, where a huge number means no limit.
    tokenizer = _read_optional(folder, "tokenizer_config.json")
    length = options.get("max_seq_length") or tokenizer.get("model_max_length")
    if isinstance(length, int) and length <= network.get("model.max_positions", 65_536):
        settings["data.max_input_len"] = length
    return parse_settings(settings)


def _read_modules(folder: str) -> list[tuple[str, str]]:
    """Returns the class and the subfolder of each module, in the order that they run."""
    path = os.path.join(folder, _MODULES)
    try:
        listed = json.loads(files.read_bytes(path))
        return [(module["type"].rpartition(".")[2], module["path"]) for module in listed]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a list of modules. Fetch it again.") from None


def _read_optional(folder: str, name: str) -> dict[str, Any]:
    path = os.path.join(folder, name)
    return files.read_json_object(path) if storage.exists(path) else {}


def _pooling(folder: str, config: Mapping[str, Any]) -> str:
    switches = [key for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on]
    named = config.get("pooling_mode") or switches or "mean"
    modes = [str(mode) for mode in named] if isinstance(named, list) else [str(named)]
    if len(modes) > 1 or modes[0] not in _POOLINGS:
        raise _refusal(folder, f"the pooling {' and '.join(modes)}")
    return _POOLINGS[modes[0]]


def _refusal(folder: str, what: str) -> InputError:
    return InputError(
        f"{folder} uses {what}, so its embeddings cannot be computed here: only one pooling and a "
        f"normalisation can follow the encoder. To pool the encoder's output all the same, use a "
        f"copy of the folder without {_MODULES}."
    )
