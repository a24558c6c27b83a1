"""Writes a LoRA run's adapters as a folder that PEFT loads."""

import logging
import os
import re
from typing import Any

import numpy as np

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.lora import factor_names
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.checkpoints.huggingface import head_layers, peft
from seqsmith.pipeline.checkpoints.huggingface.folder import HUB_PREFIX
from seqsmith.pipeline.checkpoints.model_dir import ModelDir
from seqsmith.pipeline.checkpoints.tensors import read_tensors
from seqsmith.pipeline.checkpoints.transforms import Tensors
from seqsmith.pipeline.config.parsing import settings_of
from seqsmith.pipeline.export import for_transformers
from seqsmith.pipeline.jobs.loading import Model

log = logging.getLogger(__name__)

_HEAD_SCOPES = ("pooler", *head_layers.CLASS_SUFFIXES)
_HEAD_MODULE = re.compile(r"(\w+\.)?(pooler|(pre_)?classifier|qa_outputs|classification_head)\b")
_TASK_TYPES = {suffix: kind for kind, suffix in peft.TASK_CLASSES.items()}
_TASK_TYPES |= {"ForConditionalGeneration": "SEQ_2_SEQ_LM", "Model": "FEATURE_EXTRACTION"}


def write(model: Model, output: str) -> str:
    """Writes the adapters and the heads, and returns the name of their base model.

    That is the model that the run started from, if it has all the other weights. If it does not,
    a base is written into the folder.
    """
    adapted = model.adapted
    if adapted is None:
        raise InputError(
            f"{model.name} holds no LoRA adapters. Give the model directory of a run with "
            "--lora_rank, or export with --format huggingface."
        )
    weights, trained = adapted.unmerged(), adapted.trained()
    kernels = [name for name in weights if factor_names(name)[0] in trained]
    export = for_transformers.convert(model, weights)
    heads = {name: x for name, x in export.tensors.items() if _HEAD_MODULE.match(name)}
    tensors, modules = dict(heads), _module_names(model, weights, kernels)
    for kernel, module in modules.items():
        for which, name in zip("AB", factor_names(kernel), strict=True):
            tensors[f"{module}.lora_{which}.weight"] = np.ascontiguousarray(trained[name].T)

    base = _original_base(model, weights)
    if base is None:
        base = os.path.join(files.absolute(output), peft.BASE_FOLDER)
        log.info("No transformers model at hand has the frozen weights, so %s gets them.", base)
        for_transformers.write_export(export, model, base)
    name, _, revision = base.partition("@") if base.startswith(HUB_PREFIX) else (base, "", "")
    model_config = export.json_files["config.json"]
    (architecture,) = model_config["architectures"]
    task_types = [kind for suffix, kind in _TASK_TYPES.items() if architecture.endswith(suffix)]
    config: dict[str, Any] = {
        "peft_type": "LORA",
        "task_type": task_types[0] if task_types else None,
        "base_model_name_or_path": name.removeprefix(HUB_PREFIX),
        "revision": revision or None,
        "auto_mapping": {"base_model_class": architecture, "parent_library": "transformers"},
        "r": adapted.config.rank,
        "lora_alpha": adapted.config.alpha or adapted.config.rank,
        "lora_dropout": adapted.config.dropout,
        "target_modules": sorted(modules.values()),
        "modules_to_save": sorted({x[0] for x in map(_HEAD_MODULE.match, heads) if x}) or None,
        "inference_mode": True,
    }
    for_transformers.write_folder(
        output,
        {peft.CONFIG: config, peft.MODEL_CONFIG: model_config},
        peft.WEIGHTS,
        {peft.PREFIX + name: value for name, value in tensors.items()},
    )
    return base


def _module_names(model: Model, weights: Tensors, kernels: list[str]) -> dict[str, str]:
    """Returns the name of transformers' linear layer for each of these kernels."""
    # A family only renames and transposes a kernel, so a number in its place shows where it goes.
    numbers = {name: np.full((1, 1), number) for number, name in enumerate(kernels)}
    exported = for_transformers.convert(model, weights | numbers).tensors
    return {
        kernels[value.item()]: name.removesuffix(".weight")
        for name, value in exported.items()
        if np.issubdtype(value.dtype, np.integer)
    }


def _original_base(model: Model, weights: Tensors) -> str | None:
    """Returns the run's initial checkpoint, if it is a transformers model with these weights."""
    assert model.adapted is not None
    saved = ModelDir(os.path.dirname(model.adapted.prefix)).manifest().settings
    name = saved["warm_start.checkpoint"]
    try:
        source = open_source(name, None)
    except InputError:
        return None  # It has moved, or cannot be fetched.
    if source.format != "huggingface" or source.peft_base or name.endswith(".safetensors"):
        return None
    settings = settings_of(model.job.config)
    network = [key for key in source.settings if re.fullmatch(r"model\.(?!.*dropout).*", key)]
    body = [name for name in weights if name.partition("/")[0] not in _HEAD_SCOPES]
    if any(settings[key] != source.settings[key] for key in network) or {*body} - {*source.shapes}:
        return None
    stored = read_tensors(source.checkpoint, body)
    return name if all(np.array_equal(value, weights[x]) for x, value in stored) else None
