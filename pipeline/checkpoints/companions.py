"""The config and the vocabulary that lie beside a foreign checkpoint."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.settings import Settings
from seqsmith.pipeline.config.parsing import parse_settings, settings_of
from seqsmith.pipeline.config.sections import Config

CONFIG_FILES = ("*config.json", "*.config", "hparams.json")
SENTENCEPIECE = ("*.model", "*.model.gz")


@dataclass(frozen=True)
class Companions:
    """A checkpoint's `folder`, the `path` of its config file if any, and that file's `values`."""

    folder: str
    path: str | None
    values: Mapping[str, Any]

    @classmethod
    def find(cls, prefix: str, model_config: str | None, patterns: Iterable[str]) -> "Companions":
        """Reads `model_config`, or else the file of the first pattern that matches just one."""
        folder = os.path.dirname(prefix)
        matches = (_only_match(folder, pattern) for pattern in patterns)
        path = model_config or next(filter(None, matches), None)
        return cls(folder, path, files.read_json_object(path) if path else {})

    def settings(self, keys: Mapping[str, str]) -> Settings:
        """Returns the config's values as settings. `keys` maps its keys to our `section.key`.

        A key that the file lacks is left out, so merge the result over the format's own defaults.
        """
        given = {ours: self.values.get(key) for key, ours in keys.items()}
        try:
            return parse_settings({key: value for key, value in given.items() if value is not None})
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def choose(self, key: str, meanings: Mapping[Any, Any], default: Any = None) -> Any:
        """Returns the meaning of the value of `key`, and refuses a value that `meanings` lacks."""
        value = self.values.get(key)
        if value is None:
            return default
        if isinstance(value, list | dict) or value not in meanings:
            raise InputError(
                f"{self.path}: {key} is {value!r}, but Seqsmith can compute only "
                f"{', '.join(map(repr, meanings))}."
            )
        return meanings[value]

    def require(self, supported: Mapping[str, Any]) -> None:
        """Refuses a config that gives any of these keys another value."""
        for key, value in supported.items():
            self.choose(key, {value: value})

    def find_vocabulary(self, key: str | None, *patterns: str) -> tuple[str | None, bool]:
        """Returns (the file that `key` names, True), or else (the only match nearby, False)."""
        named = str(self.values.get(key or "") or "")
        # Released checkpoints keep their vocabulary one folder up.
        near = [self.folder, os.path.dirname(self.folder)]
        folders = [os.path.dirname(self.path), *near] if self.path else near
        # A run's config may name a bucket, which a local job must not go and ask.
        names = [name for name in (named, os.path.basename(named)) if name and files.is_local(name)]
        for path in (os.path.join(folder, name) for folder in folders for name in names):
            if tf.io.gfile.exists(path):
                return path, True
        matches = (_only_match(folder, *patterns) for folder in near)
        return next(filter(None, matches), None), False


def config_values(config: Config, keys: Mapping[str, str]) -> dict[str, Any]:
    """Returns our settings under a foreign config's keys. It inverts `Companions.settings`."""
    settings = settings_of(config)
    return {key: settings[ours] for key, ours in keys.items()}


def _only_match(folder: str, *patterns: str) -> str | None:
    found = files.matching_paths(folder, patterns)
    return found[0] if len(found) == 1 else None
