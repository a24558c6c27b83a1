"""Divides a parsed command line into settings and options."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError
from seqsmith.pipeline.cli import pegasus_flags
from seqsmith.pipeline.cli.command import Command
from seqsmith.pipeline.config.parsing import parse_assignments, parse_settings, read_settings_file
from seqsmith.pipeline.inference.session import Session
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings

Results = Iterator[Mapping[str, Any] | str]


@dataclass(frozen=True)
class Arguments:
    """Holds a command line's settings, and as `options` the flags that are not settings."""

    settings: LayeredSettings
    options: Mapping[str, Any]

    @classmethod
    def of(cls, command: Command, values: Mapping[str, Any]) -> "Arguments":
        """Sorts the values of a command's flags into layers of settings, and options."""
        keys = {name: flag.key for name, flag in command.flags.items() if flag.key}
        training = "train_data" in command.flags
        layers = {
            Layer.PARAM_OVERRIDES: pegasus_flags.override_settings(values, training=training),
            Layer.FLAG: parse_settings(
                {keys[name]: x for name, x in values.items() if name in keys}
            ),
            Layer.SET: parse_assignments(values.get("set", ())),
            Layer.CONFIG_FILE: read_settings_file(values["config"]) if "config" in values else {},
        }
        settings = LayeredSettings(layers)
        if training:
            settings = settings.add(Layer.COMMAND, pegasus_flags.default_settings(values, settings))
        return cls(settings, {name: x for name, x in values.items() if name not in keys})

    def count(self, flag: str, least: int, most: int, default: int = 0) -> int:
        """Returns an option as a whole number, which must lie between `least` and `most`."""
        text = self.options.get(flag, str(default))
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise InputError(
                f"--{flag} is {text!r}, but must be a whole number, {least} to {most:,}."
            )
        return int(text)

    def new_output(self) -> str:
        """Returns the path in `--output`, which must be new or an empty folder."""
        path = files.absolute(self.options["output"])
        if storage.exists(path) and (files.list_names(path) or not storage.is_folder(path)):
            raise InputError(f"{path} exists, and is never overwritten. Choose another --output.")
        return path

    def new_file(self) -> str:
        if storage.is_folder(path := self.new_output()):
            raise InputError(f"{path} is a folder. Name a new file as --output.")
        return path

    def open_session(self) -> Session:
        """Opens `--checkpoint` to run it on `--data`."""
        checkpoint, data = self.options["checkpoint"], self.options["data"]
        return Session.open(checkpoint, data, self.options.get("task"), self.settings)
