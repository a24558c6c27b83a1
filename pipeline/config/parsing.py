"""Parses settings into a flat dict from `section.key` to value, and builds a `Config` from it."""

import contextlib
import dataclasses
import functools
import json
import numbers
import os
import re
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, TypeVar

from seqsmith.data.errors import InputError, nearest
from seqsmith.data.formats.text_lines import read_lines
from seqsmith.data.settings import Settings
from seqsmith.pipeline.config.sections import SECTIONS, Config

SectionType = TypeVar("SectionType")

_NULLS = ("null", "none", "~", "")
_MAX_FILE_CHARACTERS = 1_000_000


def _as_number(value: Any) -> Any:
    """Lets `1e5` be a whole number. Digits alone stay text, since a float would round a seed."""
    if isinstance(value, bool):
        raise TypeError
    return float(value) if isinstance(value, str) and not value.isdigit() else value


@functools.cache
def _validators() -> dict[type, Any]:
    from pydantic import BeforeValidator, Field, TypeAdapter

    return {
        bool: TypeAdapter(bool),
        int: TypeAdapter(Annotated[int, BeforeValidator(_as_number)]),
        float: TypeAdapter(Annotated[float, BeforeValidator(_as_number)]),
        # A length limit makes pydantic read the text, and so refuse half of a surrogate pair.
        str: TypeAdapter(Annotated[str, Field(min_length=0), BeforeValidator(os.fspath)]),
    }


def _validate(value: Any, kind: type) -> Any:
    """Returns the value as `kind`. The usual cases do without pydantic, which is slow to import."""
    if value is None:
        raise TypeError
    if type(value) is str:
        if kind is str:
            value.encode()  # This refuses half of a surrogate pair.
            return value
        if kind is bool and value in ("true", "false"):
            return value == "true"
        if kind is int and re.fullmatch("[0-9]{1,18}", value):
            return int(value)
        if kind is float and re.fullmatch(r"[0-9]{1,18}(\.[0-9]+)?(e-[0-9]+)?", value):
            return float(value)
    elif type(value) is kind:
        return value
    elif type(value) is int and kind is float and abs(value) < 2**53:
        return float(value)
    return _validators()[kind].validate_python(value)


_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
SETTING_TYPES: dict[str, Any] = {
    f"{name}.{key}": kind
    for name, section in SECTIONS.items()
    for key, kind in typing.get_type_hints(section).items()
    if key != "section"
}
# These have a third choice beside true and false, and so are text.
_TEXT_SWITCHES = {
    f"{name}.{field.name}"
    for name, section in SECTIONS.items()
    for field in dataclasses.fields(section)
    if "true" in field.metadata.get("choices", ())
}


def parse_settings(settings: Mapping[str, Any] | None) -> Settings:
    """Flattens sections, refuses unknown keys, and converts each value to its setting's type."""
    result = {}
    for key, value in _flatten(settings or {}):
        if key in SECTIONS:
            raise InputError(f"{key} is a section: give it keys, as `name: value` with the space.")
        if key not in SETTING_TYPES:
            same_name = [k for k in SETTING_TYPES if k.partition(".")[2] == key.rpartition(".")[2]]
            hint = f" Did you mean {same_name[0]!r}?" if same_name else nearest(key, SETTING_TYPES)
            raise InputError(f"There is no setting {key!r}.{hint}")
        result[key] = _convert(key, value, SETTING_TYPES[key])
    return result


def _flatten(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        elif value or key not in SECTIONS:
            yield str(key), value


def _convert(key: str, value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) is tuple:
        return tuple(_convert(key, item, str) for item in _parse_list(key, value))
    if options := typing.get_args(kind):
        if value is None or (isinstance(value, str) and value.lower() in _NULLS):
            return None
        kind = options[0]
    if key in _TEXT_SWITCHES and isinstance(value, bool | str):
        return str(value).lower()
    try:
        return _validate(value, kind)
    except (TypeError, ValueError):
        is_scalar = isinstance(value, str | numbers.Real | None)
        shown = repr(value) if is_scalar else type(value).__name__
        raise InputError(f"{key} is {shown}, but must be {_EXPECTED[kind]}.") from None


def _parse_list(key: str, value: Any) -> list[Any]:
    """Parses a list, a list in brackets, or one item, such as a regex that holds commas."""
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, str) and value.startswith(('["', "[]")):
        try:
            return list(json.loads(value))
        except (ValueError, RecursionError):
            raise InputError(f"{value} is not a JSON list. Double each backslash.") from None
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return _parse_yaml_list(key, value)
    return [value] if value else []


def _parse_yaml_list(key: str, text: str) -> list[Any]:
    with contextlib.suppress(ValueError):
        items = _load_yaml(text)
        # One bare item could as well be a character class, or a token such as [NEW].
        if len(items) > 1 or text.startswith("['"):
            return list(items)
    raise InputError(
        f"{key} is {text}, whose brackets could make a list or be part of its one item. "
        f"Write {json.dumps([text[1:-1]])} for the list, or {json.dumps([text])} to keep them."
    )


def _load_yaml(text: str) -> Any:
    from seqsmith.pipeline.config import yaml_text  # Slow to import, and seldom needed.

    return yaml_text.load(text)


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """Parses `section.key=value` strings. Repeating the key of a list appends to the list."""
    result: Settings = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip() or key.strip() in SECTIONS:
            raise InputError(f"--set {assignment}: write it as section.key=value.")
        ((key, value),) = parse_settings({key.strip(): text}).items()
        result[key] = result.get(key, ()) + value if isinstance(value, tuple) else value
    return result


def read_settings_file(path: str) -> Settings:
    """Returns the settings in a YAML or JSON file."""
    text = ""
    for line in read_lines(path):
        text += line
        if len(text) > _MAX_FILE_CHARACTERS:
            raise InputError(f"{path} is over {_MAX_FILE_CHARACTERS:,} characters: not a config.")
    # JSON is valid YAML, except for its tabs.
    text = text.replace("\t", " ") if text.lstrip().startswith("{") else text
    try:
        content = _load_yaml(text)
    except ValueError as error:
        hint = "\nIt holds a no-break space: type a plain one." if "\xa0" in text else ""
        raise InputError(f"{path} is not valid YAML: {error}{hint}") from None
    if not isinstance(content or {}, Mapping):
        raise InputError(f"{path} must hold sections, such as `train:`, each with its keys.")
    try:
        return parse_settings(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def select_sections(settings: Mapping[str, Any], sections: Iterable[str]) -> Settings:
    return {key: value for key, value in settings.items() if key.partition(".")[0] in sections}


def section_of(kind: type[SectionType], settings: Mapping[str, Any]) -> SectionType:
    """Builds one section of a `Config`. Keys that `settings` lacks take their defaults."""
    name = next(name for name, other in SECTIONS.items() if other is kind)
    values = {
        key.partition(".")[2]: value for key, value in select_sections(settings, [name]).items()
    }
    try:
        return kind(**values)
    except ValueError as error:
        raise InputError(str(error)) from None


def build_config(settings: Mapping[str, Any]) -> Config:
    config = Config(**{name: section_of(kind, settings) for name, kind in SECTIONS.items()})
    if config.eval.is_int8 and config.runtime.use_tpu:
        raise InputError("int8 runs on a CPU only. Leave out --use_tpu, or use bfloat16.")
    return config


def settings_of(config: Config) -> Settings:
    return dict(_flatten({name: dataclasses.asdict(x) for name, x in vars(config).items()}))


def nest_by_section(settings: Mapping[str, Any]) -> dict[str, Settings]:
    sections: dict[str, Settings] = {}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        sections.setdefault(section, {})[name] = value
    return sections


DEFAULTS = settings_of(build_config({}))
