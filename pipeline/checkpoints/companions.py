"""The config and the vocabulary that lie beside a TensorFlow checkpoint."""

import fnmatch
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.pipeline.config.parsing import typed

CONFIG_FILES = ("*config.json", "*.config", "hparams.json")
SENTENCEPIECE = ("*.model", "*.model.gz")


@dataclass(frozen=True)
class Companions:
    """`path` is the config file, if there is one, and `values` its content."""

    folder: str
    path: str | None
    values: Mapping[str, Any]

    @classmethod
    def find(cls, prefix: str, model_config: str | None, *patterns: str) -> "Companions":
        folder = os.path.dirname(prefix)
        path = model_config or next(filter(None, (_only(folder, p) for p in patterns)), None)
        return cls(folder, path, files.read_json_object(path) if path else {})

    def settings(self, keys: Mapping[str, str]) -> Settings:
        """From a table of its keys to ours."""
        given = {ours: self.values.get(key) for key, ours in keys.items()}
        try:
            return typed({key: value for key, value in given.items() if value is not None})
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def choose(self, key: str, meanings: Mapping[Any, Any], default: Any = None) -> Any:
        """What the value of `key` means to us. Any other would be computed wrongly."""
        value = self.values.get(key)
        if value is None:
            return default
        if isinstance(value, list | dict) or value not in meanings:
            raise InputError(
                f"{self.path}: {key} is {value!r}, but Seqsmith can compute only "
                f"{', '.join(map(repr, meanings))}."
            )
        return meanings[value]

    def vocabulary(self, key: str | None, *patterns: str) -> tuple[str | None, bool]:
        """(path, whether `key` names it); else the only one nearby. Releases keep it one up."""
        named = str(self.values.get(key or "") or "")
        near = [self.folder, os.path.dirname(self.folder)]
        folders = [os.path.dirname(self.path), *near] if self.path else near
        # A run's config may name a bucket, which a local job must not go and ask.
        names = [name for name in (named, os.path.basename(named)) if name and files.is_local(name)]
        for path in (os.path.join(folder, name) for folder in folders for name in names):
            if tf.io.gfile.exists(path):
                return path, True
        return next(filter(None, (_only(folder, *patterns) for folder in near)), None), False


def _only(folder: str, *patterns: str) -> str | None:
    found = {name for p in patterns for name in fnmatch.filter(files.list_names(folder), p)}
    return os.path.join(folder, found.pop()) if len(found) == 1 else None
