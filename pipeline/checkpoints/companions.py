"""The config and the vocabulary that lie beside a foreign checkpoint."""

import fnmatch
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.settings import Settings
from seqsmith.pipeline.config.parsing import parse_settings, settings_of
from seqsmith.pipeline.config.sections import Config

CONFIG_FILES = ("*config.json", "*.config", "hparams.json")
SENTENCEPIECE = ("*.model", "*.model.gz")


@dataclass(frozen=True)
class Companions:
    """A checkpoint's `folder`, the `path` of its config file if any, and that file's `values`.

    Read a key through a method, and not from `values`, so that `audit` knows that it was read.
    """

    folder: str
    path: str | None
    values: Mapping[str, Any]
    _read: set[str] = field(default_factory=set, init=False, compare=False)

    @classmethod
    def find(cls, prefix: str, model_config: str | None, patterns: Iterable[str]) -> "Companions":
        """Reads `model_config`, or else the file of the first pattern that matches just one."""
        folder = os.path.dirname(prefix)
        matches = (_only_match(folder, pattern) for pattern in patterns)
        path = model_config or next(filter(None, matches), None)
        return cls(folder, path, files.read_json_object(path) if path else {})

    def get(self, key: str, default: Any = None) -> Any:
        """Returns the value of a key, or `default` if the key is absent or null."""
        self._read.add(key)
        value = self.values.get(key)
        return default if value is None else value

    def settings(self, keys: Mapping[str, str]) -> Settings:
        """Returns the config's values as settings. `keys` maps its keys to our `section.key`.

        A key that the file lacks is left out, so merge the result over the format's own defaults.
        Of two keys for one setting, the later wins.
        """
        given = {ours: self.get(key) for key, ours in keys.items() if self.get(key) is not None}
        try:
            return parse_settings(given)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def choose(self, key: str, meanings: Mapping[Any, Any], default: Any = None) -> Any:
        """Returns the meaning of the value of `key`, and refuses a value that `meanings` lacks."""
        value = self.get(key)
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

    def forbid(self, *keys: str) -> None:
        """Refuses a config that switches any of these keys on."""
        for key in keys:
            if self.get(key):
                raise InputError(
                    f"{self.path}: {key} is {self.get(key)!r}, but Seqsmith can compute only a "
                    "model without it."
                )

    def audit(self, harmless: Iterable[str]) -> None:
        """Warns of the keys that were not read, and that match none of the `harmless` patterns.

        Every key that the original code acts on is read or refused. Any other is most likely a
        note that a training script left, so it is named but does not stop the model from opening.
        """
        unknown = {key for key, value in self.values.items() if value is not None} - self._read
        patterns = set(harmless)
        unknown -= patterns
        for pattern in filter(storage.WILDCARD.search, patterns):
            unknown -= set(fnmatch.filter(unknown, pattern))
        if unknown:
            warn_once(
                f"{self.path} has keys that this kind of model does not use, so they are ignored: "
                f"{', '.join(sorted(unknown))}. If your own model code reads them, the results "
                "here will differ from its results."
            )

    def find_vocabulary(self, key: str | None, *patterns: str) -> tuple[str | None, bool]:
        """Returns (the file that `key` names, True), or else (the only match nearby, False)."""
        named = str(self.get(key or "") or "")
        # Released checkpoints keep their vocabulary one folder up.
        near = [self.folder, os.path.dirname(self.folder)]
        folders = [os.path.dirname(self.path), *near] if self.path else near
        # A run's config may name a bucket, which a local job must not go and ask.
        names = [
            name for name in (named, os.path.basename(named)) if name and storage.is_local(name)
        ]
        for path in (os.path.join(folder, name) for folder in folders for name in names):
            if storage.exists(path):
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
