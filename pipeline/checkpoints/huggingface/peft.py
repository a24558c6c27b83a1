"""Reads a PEFT folder of LoRA adapters, as the base model's tensors with the adapters merged in."""

import dataclasses
import math
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.checkpoints.adapted import merge
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Store
from seqsmith.pipeline.checkpoints.huggingface import head_layers
from seqsmith.pipeline.checkpoints.huggingface.config_keys import architecture
from seqsmith.pipeline.checkpoints.huggingface.folder import HUB_PREFIX
from seqsmith.pipeline.checkpoints.huggingface.weights import open_weights

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
MODEL_CONFIG = "base_config.json"
"""Our exports add the config of the adapted model, since PEFT's files do not name its labels."""
FILES = (CONFIG, WEIGHTS, MODEL_CONFIG)
BASE_FOLDER = "base"
"""The subfolder that holds the base model, if an adapter comes with it."""
PREFIX = "base_model.model."
TASK_CLASSES = {
    "SEQ_CLS": head_layers.TEXT_CLASS,
    "TOKEN_CLS": head_layers.CLASS_SUFFIXES["tagger"],
    "QUESTION_ANS": head_layers.CLASS_SUFFIXES["answer"],
}
"""How the name of transformers' class ends, for each of PEFT's task types that has a head."""

_REFUSED = {
    "use_dora": "DoRA",
    "use_qalora": "QALoRA",
    "use_bdlora": "block-diagonal LoRA",
    "lora_bias": "biases in its adapters",
    "alora_invocation_tokens": "activated LoRA",
    "layer_replication": "replicated layers",
    "trainable_token_indices": "trainable tokens",
    "target_parameters": "adapters on bare parameters",
    "arrow_config": "Arrow routing",
    "kasa_config": "KaSA",
    "monteclora_config": "MonteCLoRA",
    "megatron_config": "Megatron's layers",
}
# The other initialisations, such as PiSSA's, change the base model's weights too.
_PLAIN_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
# The saved tensors show what these chose, or they matter only in training.
_HARMLESS = (
    *("target_modules", "exclude_modules", "modules_to_save", "layers_*", "bias", "lora_dropout"),
    *("fan_in_fan_out", "inference_mode", "peft_version", "megatron_core", "qalora_group_size"),
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"),
    *("velora_config", "runtime_config", "ensure_weight_tying"),
)
_MERGE_IT = (
    "Merge it into its base model with peft's merge_and_unload(), save the result to a new folder "
    "with save_pretrained, and give that folder."
)
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_OF_A_HEAD = ("architectures", "id2label", "label2id", "problem_type")
_FAMILY_PREFIXES = ("bert", "roberta", "distilbert", "model")
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<which>[AB])\.weight")
_TOKEN_TABLE = re.compile(r"(.*\.)?(shared|embed_tokens|word_embeddings)\.weight")
_OUTPUT_TABLE = re.compile(r"(lm_head|.*\.decoder|vocab_projector)\.weight")
_HEAD_BIAS = re.compile(r"(classifier|classifi\w+\.out_proj)\.bias")


def is_adapter(folder: str) -> bool:
    return storage.exists(os.path.join(folder, CONFIG))


def read_config(folder: str) -> Companions:
    """Returns an adapter's config, and refuses every method that is not plain LoRA."""
    path = os.path.join(folder, CONFIG)
    config = Companions(folder, path, files.read_json_object(path))
    kind = config.get("peft_type", "LORA")
    if kind != "LORA":
        raise InputError(f"{folder} holds a {kind} adapter, and only LoRA is read. {_MERGE_IT}")
    used = [f"{name} ({key})" for key, name in _REFUSED.items() if config.get(key)]
    if (start := config.get("init_lora_weights", True)) not in _PLAIN_INITIALISATIONS:
        used.append(f"a base model that was changed by {start} (init_lora_weights)")
    if used:
        raise InputError(f"{folder} uses {used[0]}, which Seqsmith does not apply. {_MERGE_IT}")
    return config


def base_name(config: Companions, given: str | None) -> str:
    """Returns the folder of the adapter's base model, or its `hf:OWNER/NAME`."""
    named, revision = str(config.get("base_model_name_or_path", "")), config.get("revision")
    if given:
        return given
    inside = os.path.join(config.folder, BASE_FOLDER)
    if storage.exists(os.path.join(inside, "config.json")):
        return inside
    # A saved file may name a bucket, which a local job must not go and ask.
    if named and storage.is_local(named) and os.path.isdir(named):
        return named
    if _HUB_NAME.fullmatch(named):
        return f"{HUB_PREFIX}{named}@{revision}" if revision else f"{HUB_PREFIX}{named}"
    problem = f"is for {named}, which is no folder here" if named else "names no base model"
    raise InputError(
        f"The LoRA adapter in {config.folder} {problem}. Give the base with --base_checkpoint."
    )


def open_adapter(folder: str) -> Store:
    if not storage.exists(os.path.join(folder, WEIGHTS)):
        raise InputError(
            f"{folder} is a LoRA adapter without {WEIGHTS}. Pickled weights can run code, so they "
            "are not read: save the adapter again with peft's save_pretrained."
        )
    return open_weights(folder, WEIGHTS)


def adapted_config(config: Companions, adapter: Store, base: Companions) -> Companions:
    """Returns the base model's config, as it is for the class that the adapter was trained in."""
    mapping = config.get("auto_mapping")
    named = mapping.get("base_model_class") if isinstance(mapping, dict) else None
    kind = TASK_CLASSES.get(str(config.get("task_type")), named)
    if _generates(config) and (architecture(base) or "").endswith(head_layers.TEXT_CLASS):
        kind = "ForConditionalGeneration"
    values = dict(base.values)
    if storage.exists(path := os.path.join(config.folder, MODEL_CONFIG)):
        own = files.read_json_object(path)
        return Companions(
            base.folder, base.path, values | {key: own.get(key) for key in _OF_A_HEAD}
        )
    if kind and not (architecture(base) or "").endswith(str(kind)):
        values |= {"architectures": [kind], "id2label": None, "problem_type": None}
    for name, shape in adapter.shapes.items():
        is_head = _HEAD_BIAS.fullmatch(name.removeprefix(PREFIX))
        if is_head and len(values.get("id2label") or ()) != shape[0]:
            values |= {"id2label": None, "problem_type": None}
    return Companions(base.folder, base.path, values)


def merged_store(config: Companions, adapter: Store, base: Store) -> Store:
    """Returns the base's tensors with the adapters merged in, and the saved modules in place."""
    _require_same_tokens(adapter.location, base.location)
    shapes, replaced = dict(base.shapes), {}
    if _generates(config):
        # If the base's head stayed, it would make the model a classifier.
        shapes = {k: x for k, x in shapes.items() if not k.startswith("classification_head.")}
    factors: dict[str, dict[str, str]] = {}
    for stored in adapter.shapes:
        name = stored.removeprefix(PREFIX).replace(".base_layer.", ".")
        if match := _FACTOR.fullmatch(name):
            factors.setdefault(match["module"], {})[match["which"]] = stored
        elif "lora_" in name:
            raise InputError(
                f"{adapter.location} has {name}, and only the adapters of linear layers are read. "
                f"{_MERGE_IT}"
            )
        else:
            name = _name_in(base.shapes, name) or name
            if not _is_unchanged_table(name, adapter, stored, base):
                _require_untied(name, adapter, base)
                replaced[name], shapes[name] = stored, adapter.shapes[stored]
    updates = {}
    for module, pair in factors.items():
        target = _name_in(shapes, f"{module}.weight")
        a, b = (list(adapter.shapes.get(pair.get(which, ""), ())) for which in "AB")
        rank = _for_module(config, "r", "rank_pattern", module)
        if not target or a[:1] != [rank] or b[1:] != [rank] or [b[0], *a[1:]] != [*shapes[target]]:
            found = f"has the shape {shapes[target]}" if target else "is missing"
            raise InputError(
                f"{adapter.location} has factors of the shapes {a} and {b} for {module}, with the "
                f"rank {rank}, but in {base.location} that layer {found}. Give the model that the "
                "adapter was trained on, with --base_checkpoint."
            )
        _require_untied(target, adapter, base)
        alpha = _for_module(config, "lora_alpha", "alpha_pattern", module)
        scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
        updates[target] = pair["B"], pair["A"], scale
    if not updates:
        raise InputError(f"{adapter.location}/{WEIGHTS} holds no LoRA adapter. Save it again.")
    config.audit(_HARMLESS)

    def read(name: str) -> np.ndarray:
        value = adapter.read(replaced[name]) if name in replaced else base.read(name)
        if name not in updates:
            return value
        left, right, scale = updates[name]
        return merge(value, adapter.read(left), adapter.read(right), scale)

    def fingerprints() -> list[str]:
        return [*base.fingerprints(), *adapter.fingerprints(), repr(updates)]

    return dataclasses.replace(adapter, shapes=shapes, read=read, fingerprints=fingerprints)


def _generates(config: Companions) -> bool:
    return config.get("task_type") == "SEQ_2_SEQ_LM"


def _for_module(config: Companions, key: str, patterns_key: str, module: str) -> float:
    """Returns a module's rank or alpha: that of the first pattern to match, as in PEFT."""
    value, patterns = config.get(key, 8), config.get(patterns_key, {})
    try:
        matches = (
            x for pattern, x in patterns.items() if re.match(rf"(.*\.)?({pattern})$", module)
        )
        value = next(matches, value)
    except (re.error, AttributeError):
        raise InputError(
            f"{config.path}: {patterns_key} must map regular expressions to numbers."
        ) from None
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise InputError(f"{config.path}: {key} is {value!r} for {module}, but must be a number.")
    return value


def _name_in(names: Mapping[str, Any], name: str) -> str | None:
    """Returns the base's spelling of a name. Only a model with a head has the family's prefix."""
    old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
    for spelling in (name, old):
        family, _, rest = spelling.partition(".")
        candidates = [spelling, *(f"{prefix}.{spelling}" for prefix in _FAMILY_PREFIXES)]
        candidates += [rest] if family in _FAMILY_PREFIXES else []
        if found := next((x for x in candidates if x in names), None):
            return found
    return None


def _is_unchanged_table(name: str, adapter: Store, stored: str, base: Store) -> bool:
    """Returns whether a saved tensor only repeats the base's embeddings, as PEFT's often do."""
    if not (_TOKEN_TABLE.fullmatch(name) or _OUTPUT_TABLE.fullmatch(name)):
        return False
    original = (
        name if name in base.shapes else next(filter(_TOKEN_TABLE.fullmatch, base.shapes), "")
    )
    return bool(original) and np.array_equal(adapter.read(stored), base.read(original))


def _require_untied(name: str, adapter: Store, base: Store) -> None:
    """Refuses a change to a table that may be tied, since PEFT may or may not keep the tie."""
    tables = list(filter(_TOKEN_TABLE.fullmatch, base.shapes))
    if _OUTPUT_TABLE.fullmatch(name):
        is_tied = name not in base.shapes or any(base.are_equal(name, x) for x in tables)
    else:
        is_tied = bool(_TOKEN_TABLE.fullmatch(name))
    if is_tied:
        raise InputError(
            f"{adapter.location} changes {name}, and changes to the token embeddings, or to an "
            f"output layer that is tied to them, are not read. {_MERGE_IT}"
        )


def _require_same_tokens(adapter: str, base: str) -> None:
    """Refuses an adapter whose own tokenizer has added tokens, since the base's is the one used."""
    paths = [os.path.join(folder, "tokenizer.json") for folder in (adapter, base)]
    if all(map(storage.exists, paths)):
        own, inherited = (
            {token["content"] for token in files.read_json_object(path).get("added_tokens", ())}
            for path in paths
        )
        if added := sorted(own - inherited):
            raise InputError(
                f"The tokenizer in {adapter} has tokens that its base model's lacks, such as "
                f"{added[0]}. {_MERGE_IT} Save the tokenizer there too."
            )
