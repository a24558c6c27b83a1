"""Opens the binary files that optional libraries read."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import IO, Any

from seqsmith.data import storage
from seqsmith.data.errors import InputError
from seqsmith.data.files import open_bytes, stored_path


def import_extra(module: str, extra: str, path: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"To read {path}, install Seqsmith's extra: in its folder, pip install '.[{extra}]'"
        ) from None


@contextlib.contextmanager
def open_seekable(path: str, kind: str) -> Iterator[IO[bytes]]:
    """Opens a file, and reports any exception as damage: the libraries raise many kinds."""
    with open_bytes(path):  # It gives a clear error if the path is not a file.
        pass
    stored = stored_path(path)
    try:
        with storage.open_file(stored, "rb") as file:
            yield file
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is cut short, damaged or not {kind} ({error!s:.100}). Save it again."
        ) from None
