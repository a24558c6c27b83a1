"""Which local files a job's settings name, and the same settings as the TPU must read them."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.formats import records
from seqsmith.data.readers import extra_for, source_files, split_format
from seqsmith.data.settings import Settings
from seqsmith.launch.bundle import Bundle, plain_name
from seqsmith.launch.job import bucket_of
from seqsmith.pipeline.checkpoints.companions import CONFIG_FILES
from seqsmith.pipeline.checkpoints.families.detect import canonical_name, open_source
from seqsmith.pipeline.checkpoints.huggingface.folder import HUB_PREFIX
from seqsmith.pipeline.checkpoints.model_dir import MANIFEST
from seqsmith.pipeline.checkpoints.tensors import checkpoint_files

# From the key of each checkpoint to the key of the file that may describe it.
_CONFIG_KEYS = {
    "warm_start.checkpoint": "warm_start.model_config",
    "distill.teacher": "distill.teacher_config",
}
# Only these are taken from beside a checkpoint: its folder may hold anything else.
_COMPANIONS = (MANIFEST, *CONFIG_FILES, "tokenizer.json")
_VOCABULARIES = ("spiece.model", "vocab.txt")
_HUGGING_FACE_FILES = (*_COMPANIONS, "*.safetensors", "*.safetensors.index.json", *_VOCABULARIES)
_REMOTE_DATA = re.compile(r"(?:\w+:)?(\w+://[^,]*(?:,\w+://[^,]*)?)")


class Staging:
    """Adds the inputs to `bundle`.

    Attributes:
        settings: With a bucket's path in place of each local one.
        buckets: Those that the settings already named.
        environment: What the TPU needs besides, to find TFDS data.
        extras: Those of this package that it needs to read the data.
    """

    def __init__(self, settings: Settings, bundle: Bundle) -> None:
        self._given, self._bundle = settings, bundle
        self._datasets: dict[str, Path] = {}
        self.buckets: set[str] = set()
        self.environment: dict[str, str] = {}
        self.extras: set[str] = set()
        self.settings = settings | {
            key: stage(self, key) for key, stage in _STAGERS.items() if settings.get(key)
        }
        if self._datasets:
            self.environment["TFDS_DATA_DIR"] = bundle.add_inputs(self._datasets)

    def _remote(self, path: str) -> str:
        self.buckets.add(bucket_of(path))
        return path

    def _together(self, paths: Iterable[str]) -> str:
        """The bucket folder that holds them all, side by side."""
        return self._bundle.add_inputs({_name(path): _existing(path) for path in paths})

    def _alone(self, path: str) -> str:
        if not files.is_local(path):
            return self._remote(path)
        return f"{self._together([path])}/{_name(path)}"

    def file(self, key: str) -> str:
        return self._alone(self._given[key])

    def config(self, key: str) -> str:
        """A PEGASUS or BigBird config names its vocabulary, which may lie beside it."""
        path = self._given[key]
        if not files.is_local(path):
            return self._remote(path)
        stored = files.read_json_object(files.absolute(path))
        named = str(stored.get("vocab_filename") or stored.get("vocab_model_file") or "")
        beside = os.path.join(os.path.dirname(files.absolute(path)), os.path.basename(named))
        return f"{self._together([path, *filter(os.path.isfile, [beside])])}/{_name(path)}"

    def data(self, key: str) -> str:
        source = self._given[key]
        self.extras.update(filter(None, [extra_for(source)]))
        if remote := _REMOTE_DATA.fullmatch(source):
            self.buckets.update(map(bucket_of, remote[1].split(",")))
            return source
        kind, location = split_format(source)
        if kind == "tfds":
            self._dataset(location)
            return source
        paths = source_files(source)
        if kind != "tfrecord" or not files.is_local(location):
            located = [location] if kind == "tfrecord" else paths
            return f"{kind}:{','.join(map(self._alone, located))}"
        # Numbered, since the order of the files is the order of the rows, and names may repeat.
        shards = {f"{n:06d}-{_name(path)}": _existing(path) for n, path in enumerate(paths)}
        return f"tfrecord:{self._bundle.add_inputs(shards)}/*"

    def _dataset(self, name_and_split: str) -> None:
        root = os.environ.get("TFDS_DATA_DIR", "")
        if not files.is_local(root):
            self.environment["TFDS_DATA_DIR"] = self._remote(root)
            return
        builder = records.prepared_builder(name_and_split)
        folder = Path(builder.data_dir)
        # NAME[/CONFIG]/VERSION, and the note of which config is the default.
        top = folder.parents[builder.info.full_name.count("/")]
        for path in [*folder.iterdir(), top / builder.name / ".config" / "metadata.json"]:
            if path.is_file():
                self._datasets[path.relative_to(top).as_posix()] = path

    def checkpoint(self, key: str) -> str:
        """One checkpoint, however many its folder has, with its config and its vocabulary."""
        name = canonical_name(self._given[key])
        if name.startswith(HUB_PREFIX):
            return name
        if not files.is_local(name):
            return self._remote(name)
        source = open_source(name, self._given.get(_CONFIG_KEYS[key]))
        prefix = source.location
        if source.format == "huggingface":
            return self._together(_matching(prefix, _HUGGING_FACE_FILES))
        paths = checkpoint_files(prefix)
        paths += _matching(os.path.dirname(prefix), _COMPANIONS)
        # Wherever it was found here, on the TPU it lies beside the checkpoint.
        vocabulary = source.settings.get("vocab.file")
        paths += [vocabulary] if vocabulary and files.is_local(vocabulary) else []
        return f"{self._together(paths)}/{_name(prefix)}"


_STAGERS: dict[str, Callable[[Staging, str], str]] = {
    "train.data": Staging.data,
    "eval.data": Staging.data,
    "vocab.file": Staging.file,
    "distill.teacher_vocab": Staging.file,
    **dict.fromkeys(_CONFIG_KEYS, Staging.checkpoint),
    **dict.fromkeys(_CONFIG_KEYS.values(), Staging.config),
}


def _name(path: str) -> str:
    return plain_name(os.path.basename(path))


def _existing(path: str) -> Path:
    found = Path(files.absolute(path))
    if not found.is_file():
        raise InputError(f"{path} does not exist, or is no plain file. Check the path.")
    return found


def _matching(folder: str, patterns: Iterable[str]) -> list[str]:
    names = files.list_names(folder)
    return [os.path.join(folder, n) for p in patterns for n in fnmatch.filter(names, p)]
