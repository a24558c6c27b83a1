"""Decides which value a setting takes when several sources give one."""

import enum
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from seqsmith.data.settings import Settings
from seqsmith.pipeline.config.parsing import DEFAULTS, parse_settings


class Layer(enum.Enum):
    """Lists the sources of settings, lowest priority first. Model directories save the values."""

    DEFAULT = "default"
    CHECKPOINT = "checkpoint"
    TEACHER = "teacher"
    PRESET = "preset"
    TASK = "task"
    SHRINKING = "student layers"
    DATA = "data"
    SAVED_RUN = "saved run"
    COMMAND = "command"
    CONFIG_FILE = "--config"
    PARAM_OVERRIDES = "--param_overrides"
    FLAG = "flag"
    SET = "--set"
    PYTHON = "Python argument"
    COMPUTED = "computed"


# A null leaves a setting undecided, so the values of these layers replace it.
_FILL_IN_NULLS = (Layer.SHRINKING, Layer.DATA)
# These two keys exclude each other, so giving either one overrides both in a file. On the
# command line, even a null does.
_RUN_LENGTH = ("train.steps", "train.epochs")
_FILES = (Layer.SAVED_RUN, Layer.CONFIG_FILE)
_COMMAND_LINE = (Layer.PARAM_OVERRIDES, Layer.FLAG, Layer.SET)


class LayeredSettings(Mapping[str, Any]):
    """Holds settings in named layers. As a mapping, it gives each key's winning value."""

    def __init__(self, layers: Mapping[Layer, Mapping[str, Any]]) -> None:
        self._layers = {layer: dict(layers.get(layer, {})) for layer in Layer}
        self._winners: dict[str, Layer] = {}
        for layer, values in self._layers.items():
            lengths = [values[key] for key in _RUN_LENGTH if key in values]
            if any(lengths) or (lengths and layer in _COMMAND_LINE):
                for key in _RUN_LENGTH:
                    if self._winners.get(key) in _FILES:
                        del self._winners[key]
            self._winners |= dict.fromkeys(values, layer)
        for layer in _FILL_IN_NULLS:
            for key in self._layers[layer]:
                if self[key] in (None, ()):
                    self._winners[key] = layer

    def __getitem__(self, key: str) -> Any:
        return self._layers[self._winners[key]][key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._winners)

    def __len__(self) -> int:
        return len(self._winners)

    def __or__(self, other: "LayeredSettings") -> "LayeredSettings":
        return LayeredSettings({x: self._layers[x] | other._layers[x] for x in Layer})

    def add(self, layer: Layer, values: Mapping[str, Any]) -> "LayeredSettings":
        """Returns a copy with these values added to one layer."""
        return self | LayeredSettings({layer: values})

    def select(self, is_kept: Callable[[str], bool]) -> "LayeredSettings":
        """Returns a copy with only the keys that `is_kept` accepts."""
        layers = self._layers.items()
        return LayeredSettings({x: {k: v[k] for k in v if is_kept(k)} for x, v in layers})

    def map_value(self, key: str, function: Callable[[Any], Any]) -> "LayeredSettings":
        """Returns a copy with `function` applied to the key's value, if set, in the same layer."""
        return self.add(self._winners[key], {key: function(self[key])}) if self.get(key) else self

    def origins(self, final: Settings) -> dict[str, str]:
        """Returns the name of the layer that each of a job's final values came from."""
        origins = {}
        for key, value in final.items():
            layer = self._winners.get(key, Layer.DEFAULT)
            origins[key] = (
                layer if self.get(key, DEFAULTS[key]) == value else Layer.COMPUTED
            ).value
        return origins


def given_settings(settings: Mapping[str, Any] | None) -> LayeredSettings:
    """Returns the `settings` argument of a function as layers. Commands pass layers already."""
    if isinstance(settings, LayeredSettings):
        return settings
    return LayeredSettings({Layer.PYTHON: parse_settings(settings)})
