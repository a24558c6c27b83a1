"""Staging the local files that a job's settings name, and pointing the settings at the copies."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.data.formats import records
from seqsmith.data.settings import Settings
from seqsmith.data.sources import extra_for, file_groups, side_files, split_format
from seqsmith.launch.bundle import Bundle, plain_name
from seqsmith.launch.job import bucket_of
from seqsmith.pipeline.checkpoints.companions import CONFIG_FILES
from seqsmith.pipeline.checkpoints.families.detect import canonical_name, extra_files, open_source
from seqsmith.pipeline.checkpoints.huggingface.folder import FOLDER_FILES, HUB_PREFIX
from seqsmith.pipeline.checkpoints.huggingface.peft import BASE_FOLDER
from seqsmith.pipeline.checkpoints.model_dir import MANIFEST
from seqsmith.pipeline.checkpoints.tensors import checkpoint_files

# Maps the key of each checkpoint to the key of the config file that may describe it.
_CONFIG_KEYS = {
    "warm_start.checkpoint": "warm_start.model_config",
    "distill.teacher": "distill.teacher_config",
}
# Only these are taken from beside a checkpoint: its folder may hold anything else.
_COMPANIONS = (MANIFEST, *CONFIG_FILES, "tokenizer.json")
_REMOTE_DATA = re.compile(r"(?:\w+:)?(\w+://[^,]*(?:,\w+://[^,]*)?)")


class Staging:
    """Adds a job's local input files to `bundle`.

    Attributes:
        settings: The given settings, with a path in the bucket in place of each local path.
        buckets: The buckets that the given settings already named.
        environment: The environment variables that the TPU needs to find TFDS data.
        extras: The extras of this package that the TPU needs to read the data.
    """

    def __init__(self, settings: Settings, bundle: Bundle) -> None:
        self._given = settings
        self._bundle = bundle
        self._datasets: dict[str, Path] = {}
        self.buckets: set[str] = set()
        self.environment: dict[str, str] = {}
        self.extras: set[str] = set()
        self.settings = settings | {
            key: stage(self, key) for key, stage in _STAGERS.items() if settings.get(key)
        }
        if self._datasets:
            self.environment["TFDS_DATA_DIR"] = bundle.add_inputs(self._datasets)

    def _note_bucket(self, path: str) -> str:
        self.buckets.add(bucket_of(path))
        return path

    def _stage_files(self, paths: Iterable[str]) -> str:
        """Stages the files side by side, and returns their folder in the bucket."""
        return self._bundle.add_inputs({_name(path): _require_file(path) for path in paths})

    def _stage_file(self, path: str) -> str:
        if not storage.is_local(path):
            return self._note_bucket(path)
        return f"{self._stage_files([path])}/{_name(path)}"

    def file(self, key: str) -> str:
        return self._stage_file(self._given[key])

    def config(self, key: str) -> str:
        """Stages a config, and the vocabulary beside it that a PEGASUS or BigBird config names."""
        path = self._given[key]
        if not storage.is_local(path):
            return self._note_bucket(path)
        stored = files.read_json_object(files.absolute(path))
        named = str(stored.get("vocab_filename") or stored.get("vocab_model_file") or "")
        beside = os.path.join(os.path.dirname(files.absolute(path)), os.path.basename(named))
        paths = [path, beside] if os.path.isfile(beside) else [path]
        return f"{self._stage_files(paths)}/{_name(path)}"

    def data(self, key: str) -> str:
        source = self._given[key]
        if extra := extra_for(source):
            self.extras.add(extra)
        if remote := _REMOTE_DATA.fullmatch(source):
            self.buckets.update(map(bucket_of, remote[1].split(",")))
            return source
        kind, location = split_format(source)
        if kind == "tfds":
            self._stage_dataset(location)
            return source
        staged = (self._stage_shards(paths, side_files(source)) for paths in file_groups(source))
        return f"{kind}:{','.join(staged)}"

    def _stage_shards(self, paths: list[str], beside: list[str]) -> str:
        """Stages files of rows with those that describe them, and returns their path or glob."""
        if paths == [files.STANDARD_INPUT]:
            raise InputError("A job on a TPU cannot read standard input. Save the data as a file.")
        if len(paths) == 1 and not beside:
            return self._stage_file(paths[0])
        # The files are numbered, since their order is that of the rows, and names may repeat.
        shards = {f"{n:06d}-{_name(path)}": _require_file(path) for n, path in enumerate(paths)}
        described = {_name(path): _require_file(path) for path in beside}
        return f"{self._bundle.add_inputs(shards | described)}/*"

    def _stage_dataset(self, name_and_split: str) -> None:
        root = os.environ.get("TFDS_DATA_DIR", "")
        if not storage.is_local(root):
            self.environment["TFDS_DATA_DIR"] = self._note_bucket(root)
            return
        builder = records.prepared_builder(name_and_split)
        folder = Path(builder.data_dir)
        # TFDS needs the folder NAME[/CONFIG]/VERSION, and the file that names the default config.
        top = folder.parents[builder.info.full_name.count("/")]
        for path in [*folder.iterdir(), top / builder.name / ".config" / "metadata.json"]:
            if path.is_file():
                self._datasets[path.relative_to(top).as_posix()] = path

    def checkpoint(self, key: str) -> str:
        """Stages one checkpoint, however many its folder has, with its config and vocabulary."""
        name = canonical_name(self._given[key])
        if name.startswith(HUB_PREFIX):
            return name
        if not storage.is_local(name):
            return self._note_bucket(name)
        base = self._given.get("lora.base") if key == "warm_start.checkpoint" else None
        source = open_source(name, self._given.get(_CONFIG_KEYS[key]), base)
        prefix = source.location
        if source.format == "huggingface":
            return self._stage_folder(prefix, name, None if base else source.peft_base)
        paths = checkpoint_files(prefix)
        paths += files.matching_paths(os.path.dirname(prefix), [*_COMPANIONS, *extra_files()])
        # Wherever it was found here, on the TPU it lies beside the checkpoint.
        vocabulary = source.settings.get("vocab.file")
        if vocabulary and storage.is_local(vocabulary):
            paths.append(vocabulary)
        named = {_name(path): _require_file(path) for path in paths}
        for path in checkpoint_files(source.adapted.base) if source.adapted else ():
            named[os.path.relpath(path, os.path.dirname(prefix))] = _require_file(path)
        return f"{self._bundle.add_inputs(named)}/{_name(prefix)}"

    def base(self, key: str) -> str:
        """Stages the base model that was given for a PEFT adapter."""
        name = canonical_name(self._given[key])
        if name.startswith(HUB_PREFIX):
            return name
        return self._stage_folder(name, name) if storage.is_local(name) else self._note_bucket(name)

    def _stage_folder(self, folder: str, name: str, base: str | None = None) -> str:
        """Stages a Hugging Face folder. `name` is the folder, or a file of weights in it.

        The local `base` of an adapter goes into the subfolder in which it is looked for first.
        """
        # The files decide the folder's name in the bucket, by which a resumed run knows it.
        paths = _folder_files(folder)
        if base and not base.startswith(HUB_PREFIX):
            paths |= {f"{BASE_FOLDER}/{x}": path for x, path in _folder_files(base).items()}
        staged = self._bundle.add_inputs(paths)
        return staged if name == folder else f"{staged}/{_name(name)}"


_STAGERS: dict[str, Callable[[Staging, str], str]] = {
    "train.data": Staging.data,
    "eval.data": Staging.data,
    "vocab.file": Staging.file,
    "lora.base": Staging.base,
    "distill.teacher_vocab": Staging.file,
    **dict.fromkeys(_CONFIG_KEYS, Staging.checkpoint),
    **dict.fromkeys(_CONFIG_KEYS.values(), Staging.config),
}


def _folder_files(folder: str) -> dict[str, Path]:
    patterns = [*_COMPANIONS, *FOLDER_FILES, "*.safetensors", *extra_files()]
    paths = [path for pattern in patterns for path in Path(folder).glob(pattern)]
    return {plain_name(str(path.relative_to(folder))): _require_file(str(path)) for path in paths}


def _name(path: str) -> str:
    return plain_name(os.path.basename(path))


def _require_file(path: str) -> Path:
    found = Path(files.absolute(path))
    if not found.is_file():
        raise InputError(f"{path} does not exist, or is no plain file. Check the path.")
    return found
