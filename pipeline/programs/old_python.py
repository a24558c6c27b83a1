"""Names and arguments that Python and NumPy have removed since the time of TensorFlow 1."""

import base64
import collections
import collections.abc
import fractions
import functools
import inspect
import json
import math
import random
import time
import unittest
import warnings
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
    "assertNotAlmostEquals": "assertNotAlmostEqual",
    "assertNotEquals": "assertNotEqual",
    "assertNotRegexpMatches": "assertNotRegex",
    "assertRaisesRegexp": "assertRaisesRegex",
    "assertRegexpMatches": "assertRegex",
    "assert_": "assertTrue",
}


class ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


def restore_standard_library() -> None:
    """Puts the names back, for the whole process. A name that still exists is left as it is."""
    _add(base64, {"decodestring": base64.decodebytes, "encodestring": base64.encodebytes})
    abstract_classes = set(collections.abc.__all__) - {"ByteString"}
    _add(collections, {name: getattr(collections.abc, name) for name in abstract_classes})
    _add(fractions, {"gcd": math.gcd})
    _add(inspect, {"getargspec": _getargspec})
    _add(time, {"clock": time.process_time})
    case = unittest.TestCase
    _add(case, {old: getattr(case, new) for old, new in _ASSERTIONS_RENAMED.items()})
    _restore_arguments()


def _restore_arguments() -> None:
    """Only calls that would now raise `TypeError` are changed."""
    sample, randrange, loads = random.Random.sample, random.Random.randrange, json.loads

    @functools.wraps(sample)
    def sample_sets_too(self: Any, population: Any, *args: Any, **kwargs: Any) -> Any:
        is_set = isinstance(population, collections.abc.Set)
        return sample(self, tuple(population) if is_set else population, *args, **kwargs)

    @functools.wraps(randrange)
    def randrange_of_whole_floats_too(self: Any, *args: Any, **kwargs: Any) -> int:
        bounds: Any = [int(x) if isinstance(x, float) and x.is_integer() else x for x in args]
        return randrange(self, *bounds, **kwargs)

    @functools.wraps(loads)
    def loads_with_encoding(s: Any, *, encoding: str | None = None, **kwargs: Any) -> Any:
        return loads(s, **kwargs)  # Python 3 never used the encoding.

    vars(json)["loads"] = loads_with_encoding
    methods = {"sample": sample_sets_too, "randrange": randrange_of_whole_floats_too}
    for name, method in methods.items():
        setattr(random.Random, name, method)
        # The module's functions are the methods of one hidden generator.
        setattr(random, name, getattr(getattr(random, name).__self__, name))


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
            "warnings": warnings,
        },
    )
    if not np.__version__.startswith("1."):
        _add(np, {"VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning})
        # Otherwise a list of scores that a program writes to a file reads `[np.float32(0.5)]`.
        np.set_printoptions(legacy="1.25")  # type: ignore[arg-type]


def _add(owner: Any, members: dict[str, Any]) -> None:
    for name, value in members.items():
        # `hasattr` would make NumPy warn about some of these names.
        if name not in vars(owner):
            setattr(owner, name, value)


def _getargspec(function: Callable[..., Any]) -> ArgSpec:
    spec = inspect.getfullargspec(function)
    return ArgSpec(spec.args, spec.varargs, spec.varkw, spec.defaults)
