"""The list of families, and opening a checkpoint in whichever format it has."""

import dataclasses
import functools
import importlib
import os
import re

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.model_fns.warm_start import Shapes
from seqsmith.pipeline.checkpoints import unreadable
from seqsmith.pipeline.checkpoints.adapted import AdaptedCheckpoint
from seqsmith.pipeline.checkpoints.additions import find_additions
from seqsmith.pipeline.checkpoints.companions import Companions
from seqsmith.pipeline.checkpoints.conversion import Store, conversion_table, convert
from seqsmith.pipeline.checkpoints.huggingface import config_keys, peft, sentence_transformers
from seqsmith.pipeline.checkpoints.huggingface import folder as huggingface
from seqsmith.pipeline.checkpoints.huggingface.weights import open_weights
from seqsmith.pipeline.checkpoints.model_dir import MANIFEST, Manifest, ModelDir
from seqsmith.pipeline.checkpoints.onnx_export import OnnxExport, refuse_export
from seqsmith.pipeline.checkpoints.protocol import Format, Import
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.checkpoints.tensors import (
    checkpoint_fingerprint,
    list_checkpoints,
    read_tensors,
    require_readable_path,
    stored_step,
    weight_shapes,
)
from seqsmith.pipeline.checkpoints.transforms import Rename
from seqsmith.pipeline.config.parsing import select_sections
from seqsmith.pipeline.config.sections import TASK_SECTIONS

# Modules that follow checkpoints/protocol.py. The first format that fits a checkpoint is used.
FAMILIES = (
    ".t5",
    ".pegasus",
    ".bigbird",
    ".bert",
    ".roberta",
    ".xlm_roberta",
    ".distilbert",
    ".bart",
    ".tensor2tensor",
)
_PART_OF_CHECKPOINT = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def formats() -> list[Format]:
    modules = [importlib.import_module(name, __package__) for name in FAMILIES]
    return [format for module in modules for format in module.FORMATS]


def extra_files() -> list[str]:
    """Returns the patterns of the files that the families read besides the usual ones."""
    return [pattern for format in formats() for pattern in format.extra_files]


def canonical_name(name: str) -> str:
    """Returns one name for every spelling of a source, from any working directory."""
    if name.startswith(huggingface.HUB_PREFIX):
        return name
    return _PART_OF_CHECKPOINT.sub("", files.absolute(name))


def names_a_source(name: str) -> bool:
    """Returns whether the name is that of a checkpoint of any kind, and not of another file."""
    path = canonical_name(name)
    is_huggingface = name.startswith(huggingface.HUB_PREFIX) or path.endswith(".safetensors")
    return is_huggingface or storage.is_folder(path) or storage.exists(f"{path}.index")


def open_source(name: str, model_config: str | None, base: str | None = None) -> Source:
    """Opens a model directory, a checkpoint prefix, a Hugging Face folder or `hf:OWNER/NAME`.

    `base` replaces the base model that a PEFT adapter names.
    """
    if name.startswith(huggingface.HUB_PREFIX):
        name = _download(name, model_config)
        if not (base or peft.is_adapter(name)):
            return _open_folder(name, model_config)
    path = canonical_name(name)
    folder = os.path.dirname(path) if os.path.basename(path) == peft.WEIGHTS else path
    if peft.is_adapter(folder):
        return _open_adapter(folder, model_config, base)
    if base:
        raise InputError(f"{name} is not a PEFT adapter. Leave out --base_checkpoint.")
    refuse_export(name)
    if path.endswith(".safetensors") and storage.exists(path):
        return _open_folder(os.path.dirname(path), model_config, os.path.basename(path))
    if storage.is_folder(path) and not storage.exists(f"{path}.index"):
        if ModelDir(path).has_manifest():
            path = ModelDir(path).checkpoint(ModelDir(path).preferred_step())
        elif found := list_checkpoints(path):
            path = found[-1][1]
        elif huggingface.is_model_folder(path):
            return _open_folder(path, model_config)
        else:
            raise InputError(unreadable.explain_folder(path))
    if not storage.exists(f"{path}.index"):
        raise InputError(unreadable.explain_prefix(path))
    return _open_prefix(path, model_config)


def _download(name: str, model_config: str | None) -> str:
    def check(folder: str) -> object:
        if peft.is_adapter(folder):
            return peft.read_config(folder)
        return _identify_folder(folder, model_config)

    return huggingface.download(name, [*extra_files(), *peft.FILES], check)


def _identify_folder(folder: str, model_config: str | None) -> tuple[Format, Companions]:
    """Returns a Hugging Face folder's format and config. It needs none of the other files."""
    config = huggingface.read_config(folder, model_config)
    known = {name: format for format in formats()[::-1] for name in format.model_types}
    # The first configs named no type. Of those, only T5's can be told by their keys.
    model_type = config.get("model_type", None if "hidden_size" in config.values else "t5")
    if str(model_type) not in known:
        problem = f"describes a {model_type} model" if model_type else "names no model_type"
        listed = ", ".join(sorted(known))
        raise InputError(f"{config.path} {problem}. These values of model_type are read: {listed}.")
    config_keys.refuse_unsupported(config)
    return known[model_type], config


def _open_folder(folder: str, model_config: str | None, weights: str | None = None) -> Source:
    format, config = _identify_folder(folder, model_config)
    return _read_folder(format, open_weights(folder, weights), config)


def _open_adapter(folder: str, model_config: str | None, given_base: str | None) -> Source:
    """Opens the base model of a PEFT adapter, with the adapter merged into it."""
    described, adapter = peft.read_config(folder), peft.open_adapter(folder)
    name = peft.base_name(described, given_base)
    try:
        is_on_hub = name.startswith(huggingface.HUB_PREFIX)
        base = _download(name, model_config) if is_on_hub else canonical_name(name)
        format, config = _identify_folder(base, model_config)
        weights = open_weights(base, None)
    except InputError as error:
        raise InputError(
            f"Cannot open {name}, the base model of the LoRA adapter in {folder}: {error}\n"
            "To use another copy, give its Hugging Face folder with --base_checkpoint."
        ) from None
    config = peft.adapted_config(described, adapter, config)
    source = _read_folder(format, peft.merged_store(described, adapter, weights), config)
    return dataclasses.replace(source, peft_base=name if is_on_hub else base)


def _read_folder(format: Format, store: Store, config: Companions) -> Source:
    folder = config.folder
    found = format.read(store, config)
    config.audit([*config_keys.HARMLESS, *format.harmless_keys])
    source = _foreign_source("huggingface", store, found, config_keys.architecture(config))
    if sentence_transformers.embeds_sentences(folder):
        read = functools.partial(sentence_transformers.embedding_settings, folder, source.settings)
        return dataclasses.replace(source, task_defaults={"embedding": read})
    return source


def open_export(folder: str) -> Source:
    """Opens an ONNX export. It has no checkpoint, so it can only be run."""
    export = OnnxExport.open(folder)
    manifest = ModelDir(export.folder).manifest()
    source = _described_by(manifest, "onnx", export.path, export.shapes)
    return dataclasses.replace(source, export=export)


def _open_prefix(prefix: str, model_config: str | None) -> Source:
    require_readable_path(prefix)
    shapes = weight_shapes(prefix)
    folder = ModelDir(os.path.dirname(prefix))
    if folder.has_manifest():
        if model_config:
            raise InputError(
                f"{folder.path} has its own {MANIFEST}: use --set, not --model_config."
            )
        return own_source(prefix, folder.manifest())
    store = Store(
        prefix,
        shapes,
        read=lambda name: dict(read_tensors(prefix, [name]))[name],
        fingerprints=lambda: [checkpoint_fingerprint(prefix)],
        step=lambda: stored_step(prefix),
    )
    for format in formats():
        if format.recognises(shapes):
            config = Companions.find(prefix, model_config, format.config_files)
            found = format.read(store, config)
            config.audit(format.harmless_keys)
            return _foreign_source(format.name, store, found)
    return Source(format="tensorflow", location=prefix, shapes=shapes)


def _foreign_source(
    format_name: str, store: Store, found: Import, architecture: str | None = None
) -> Source:
    shapes = {name: shape for name, shape in store.shapes.items() if name not in found.ignored}
    settings = found.settings
    conversion = original = None
    additions = find_additions(shapes, used=())
    if found.naming:
        table = conversion_table(shapes, found.naming, settings)
        unused = [n for n, transform in table.items() if n in shapes and transform == Rename(n)]
        used = {name for transform in table.values() for name in transform.sources()}
        additions = find_additions(unused, used.difference(unused))
        shapes = {name: transform.shape(store.shapes) for name, transform in table.items()}
        settings = _head_settings(shapes) | settings
        conversion = functools.partial(convert, store, table)
        original = _under_own_names(format_name, store)
    return Source(
        format=format_name,
        location=store.location,
        shapes=shapes,
        settings=settings,
        owns_vocabulary=found.owns_vocabulary,
        architecture=architecture,
        additions=additions,
        original=original,
        convert=conversion,
    )


def _under_own_names(format_name: str, store: Store) -> Source:
    """Returns the tensors as the file names them. Safetensors become a TensorFlow checkpoint."""
    copy = functools.partial(convert, store, {name: Rename(name) for name in store.shapes})
    return Source(
        format=format_name,
        location=store.location,
        shapes=store.shapes,
        convert=copy if format_name == "huggingface" else None,
    )


def _head_settings(shapes: Shapes) -> Settings:
    """Returns default settings for the heads that a converted checkpoint has."""
    settings: Settings = {}
    for bias in ("classifier/bias", "multi_label/bias", "tagger/bias"):
        if bias in shapes:
            settings["heads.labels"] = tuple(map(str, range(shapes[bias][0])))
    if "regressor/bias" in shapes:
        settings |= {"heads.value_mean": 0.0, "heads.value_scale": 1.0}
    if "next_sentence/bias" in shapes:
        settings["masking.next_sentence"] = True
    return settings


def own_source(prefix: str, manifest: Manifest) -> Source:
    """Returns the source for a checkpoint in one of our own model directories."""
    adapted = AdaptedCheckpoint.open(prefix, manifest)
    if adapted is None:
        return _described_by(manifest, "seqsmith", prefix, weight_shapes(prefix))
    source = _described_by(manifest, "seqsmith", prefix, adapted.shapes())
    return dataclasses.replace(source, adapted=adapted, convert=adapted.merged_checkpoint)


def _described_by(manifest: Manifest, format_name: str, location: str, shapes: Shapes) -> Source:
    return Source(
        format=format_name,
        location=location,
        shapes=shapes,
        settings=select_sections(manifest.settings, TASK_SECTIONS),
        task=manifest.task,
        owns_vocabulary=True,
        fingerprint=manifest.fingerprints.get("vocab.file"),
    )
