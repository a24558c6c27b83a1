"""`tf.contrib.training.HParams`."""

import json
import numbers
import re
from collections.abc import Mapping
from typing import Any

_ASSIGNMENT = re.compile(
    r"\s*(?P<name>[a-zA-Z][\w.]*)\s*=\s*(?:\[(?P<items>[^\]]*)\]|(?P<value>[^,\[]*))(?:,|$)"
)


class HParams:
    """Hyperparameters as attributes. Each keeps the type of its first value when overridden."""

    def __init__(self, hparam_def: Any = None, model_structure: Any = None, **kwargs: Any) -> None:
        if hparam_def:
            raise NotImplementedError("HParams cannot read an HParamDef. Use parse_json.")
        # Programs read this attribute, so it has its old name and form: name -> (type, is a list).
        self._hparam_types: dict[str, tuple[type, bool]] = {}
        self._model_structure = model_structure
        for name, value in kwargs.items():
            self.add_hparam(name, value)

    def add_hparam(self, name: str, value: Any) -> None:
        if getattr(self, name, None) is not None:
            raise ValueError(f"The name {name} is taken. To change a value, use set_hparam.")
        is_list = isinstance(value, list | tuple)
        if is_list and not value:
            raise ValueError(f"The list {name} needs an item, which sets its type.")
        self._hparam_types[name] = (type(value[0] if is_list else value), is_list)
        setattr(self, name, value)

    def set_hparam(self, name: str, value: Any) -> None:
        kind, is_list = self._hparam_types[name]
        if is_list != isinstance(value, list):
            expected = "a list" if is_list else "a single value"
            raise ValueError(f"The hyperparameter {name} takes {expected}, not {value!r}.")
        if is_list:
            setattr(self, name, [_convert(name, kind, item) for item in value])
        else:
            setattr(self, name, _convert(name, kind, value))

    def del_hparam(self, name: str) -> None:
        if name in self:
            del self._hparam_types[name]
            delattr(self, name)

    def override_from_dict(self, values_dict: Mapping[str, Any]) -> "HParams":
        for name, value in values_dict.items():
            self.set_hparam(name, value)
        return self

    def set_from_map(self, values_map: Mapping[str, Any]) -> "HParams":
        return self.override_from_dict(values_map)

    def parse(self, values: str) -> "HParams":
        """Overrides values from text such as `rate=0.1,sizes=[2,3]`."""
        kinds = {name: kind for name, (kind, _) in self._hparam_types.items()}
        return self.override_from_dict(parse_values(values, kinds))

    def parse_json(self, values_json: str) -> "HParams":
        return self.override_from_dict(json.loads(values_json))

    def to_json(
        self, indent: int | None = None, separators: Any = None, sort_keys: bool = False
    ) -> str:
        return json.dumps(self.values(), indent=indent, separators=separators, sort_keys=sort_keys)

    def values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._hparam_types}

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key) if key in self else default

    def get_model_structure(self) -> Any:
        return self._model_structure

    def set_model_structure(self, model_structure: Any) -> None:
        self._model_structure = model_structure

    def __contains__(self, key: str) -> bool:
        return key in self._hparam_types

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in self.values().items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({sorted(self.values().items())})"


def parse_values(
    values: str, type_map: Mapping[str, type], ignore_unknown: bool = False
) -> dict[str, Any]:
    """Returns the assignments in text such as `rate=0.1,sizes=[2,3]`, with the given types."""
    parsed: dict[str, Any] = {}
    rest = values
    while rest.strip():
        match = _ASSIGNMENT.match(rest)
        if not match:
            raise ValueError(f"Expected name=value or name=[value,...], but found {rest!r}.")
        name, rest = match["name"], rest[match.end() :]
        if name not in type_map:
            if ignore_unknown:
                continue
            raise ValueError(f"Unknown hyperparameter {name}. Known: {', '.join(type_map)}.")
        if name in parsed:
            raise ValueError(f"The hyperparameter {name} is set twice in {values!r}.")
        if match["items"] is None:
            parsed[name] = _read(name, type_map[name], match["value"])
        else:
            items = match["items"].replace(",", " ").split()
            parsed[name] = [_read(name, type_map[name], item) for item in items]
    return parsed


def _read(name: str, kind: type, text: str) -> Any:
    try:
        if kind is not bool:
            return kind(text)
        return text in ("true", "True") or (text not in ("false", "False") and bool(int(text)))
    except (TypeError, ValueError):
        raise ValueError(f"The hyperparameter {name} is {kind.__name__}, not {text!r}.") from None


def _convert(name: str, kind: type, value: Any) -> Any:
    """Returns the value as `kind`, unless that would change its meaning, as from 0.5 to 0."""
    if kind in (type(value), type(None)):
        return value
    families = (str | bytes, numbers.Integral, numbers.Number)
    leaves_family = any(issubclass(kind, each) and not isinstance(value, each) for each in families)
    if leaves_family or kind is bool or isinstance(value, bool):
        raise ValueError(f"The hyperparameter {name} is {kind.__name__}, not {value!r}.")
    return kind(value)
