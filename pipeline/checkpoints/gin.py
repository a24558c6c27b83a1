"""Reads the gin file in which a Mesh TensorFlow run recorded its parameters."""

import ast
import contextlib
import os
import re
from typing import Any

from seqsmith.data import files, storage
from seqsmith.pipeline.checkpoints.companions import Companions

FILE = "operative_config.gin"
_BINDING = re.compile(r"^(?:[\w/]+/)?(?:\w+\.)*(\w+\.\w+) = (.+)$", re.MULTILINE)


def read_bindings(folder: str) -> Companions:
    """Returns the file's literal values by `Class.parameter`, or none if there is no file.

    A list becomes a tuple. Where the encoder's and the decoder's values differ, both are given
    in a list, which `Companions` refuses if the key is read.
    """
    path = os.path.join(folder, FILE)
    if not storage.exists(path):
        return Companions(folder, None, {})
    values: dict[str, Any] = {}
    text = files.read_bytes(path).decode(errors="replace")
    for key, literal in _BINDING.findall(re.sub(r"\\\n\s*", "", text)):
        # A macro or a reference to a function is no literal.
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(literal)
            value = tuple(map(str, value)) if isinstance(value, list | tuple) else value
            if values.setdefault(key, value) != value:
                values[key] = [values[key], value]
    return Companions(folder, path, values)
