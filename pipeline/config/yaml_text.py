"""Parses YAML, and leaves its scalars as text for the settings to convert."""

from typing import Any

import yaml

_NULLS = ("null", "Null", "NULL", "~")


class _TextLoader(yaml.BaseLoader):
    """Leaves every scalar as text, so that `1e-3`, `no` and `007` mean what their key needs."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value:
            is_unquoted = isinstance(value, yaml.ScalarNode) and not value.style
            if is_unquoted and value.value in _NULLS:
                value.value = ""
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"{key.value} is repeated"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> str:
        # JSON escapes an emoji as a surrogate pair, which must be joined again.
        halves = str(super().construct_scalar(node)).encode("utf-16", "surrogatepass")
        return halves.decode("utf-16", "surrogatepass")


def load(text: str) -> Any:
    """Returns the document's content. Raises `ValueError` if it is not valid YAML."""
    try:
        return yaml.load(text, _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(str(error)) from None
