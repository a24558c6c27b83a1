"""Names that Python and NumPy have removed since the time of TensorFlow 1."""

import collections
import collections.abc
import fractions
import inspect
import math
import time
import unittest
from collections.abc import Callable
from typing import Any, NamedTuple

_NUMPY_BUILTINS = {
    "bool": bool,
    "complex": complex,
    "float": float,
    "int": int,
    "long": int,
    "object": object,
    "str": str,
    "unicode": str,
}
_NUMPY_RENAMED = {
    "Inf": "inf",
    "Infinity": "inf",
    "NAN": "nan",
    "NaN": "nan",
    "PINF": "inf",
    "alltrue": "all",
    "bool8": "bool_",
    "complex_": "complex128",
    "cumproduct": "cumprod",
    "float_": "float64",
    "infty": "inf",
    "product": "prod",
    "round_": "round",
    "row_stack": "vstack",
    "sometrue": "any",
    "string_": "bytes_",
    "trapz": "trapezoid",
    "unicode_": "str_",
}
_ASSERTIONS_RENAMED = {
    "assertAlmostEquals": "assertAlmostEqual",
    "assertEquals": "assertEqual",
    "assertNotEquals": "assertNotEqual",
    "assertRaisesRegexp": "assertRaisesRegex",
    "assertRegexpMatches": "assertRegex",
    "assert_": "assertTrue",
}


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def restore() -> None:
    """Puts the names back, for the whole process. A name that still exists is left as it is."""
    restore_standard_library()
    restore_numpy()


def restore_standard_library() -> None:
    abstract_classes = set(collections.abc.__all__) - {"ByteString"}
    _add(collections, {name: getattr(collections.abc, name) for name in abstract_classes})
    _add(fractions, {"gcd": math.gcd})
    _add(inspect, {"getargspec": _getargspec})
    _add(time, {"clock": time.process_time})
    case = unittest.TestCase
    _add(case, {old: getattr(case, new) for old, new in _ASSERTIONS_RENAMED.items()})


def restore_numpy() -> None:
    import numpy as np

    _add(np, _NUMPY_BUILTINS)
    _add(np, {old: vars(np)[new] for old, new in _NUMPY_RENAMED.items() if new in vars(np)})
    _add(
        np,
        {
            "NINF": -np.inf,
            "asfarray": lambda a, dtype=float: np.asarray(a, dtype),
            "asscalar": lambda a: a.item(),
            "in1d": lambda ar1, ar2, *args, **kwargs: np.isin(np.ravel(ar1), ar2, *args, **kwargs),
            "math": math,
        },
    )


def _add(owner: Any, members: dict[str, Any]) -> None:
    for name, value in members.items():
        # `hasattr` would make NumPy warn about some of these names.
        if name not in vars(owner):
            setattr(owner, name, value)


def _getargspec(function: Callable[..., Any]) -> ArgSpec:
    spec = inspect.getfullargspec(function)
    return ArgSpec(spec.args, spec.varargs, spec.varkw, spec.defaults)
