"""Remembers, in the cache, answers that are slow to work out."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from seqsmith.data import files, storage
from seqsmith.data.errors import InputError

Answer = TypeVar("Answer")


def remembered(question: object, work_out: Callable[[], Answer]) -> Answer:
    """Returns the noted answer to a question, or else calls `work_out` and notes its result.

    Args:
        question: JSON values that determine the answer, such as a name and the digests of files.
        work_out: Returns JSON values. If it raises, nothing is noted.
    """
    try:
        return recall(question)
    except KeyError:
        pass
    answer = work_out()
    note(question, answer)
    return answer


def recall(question: object) -> Any:
    """Returns the noted answer. Raises `KeyError` if there is none, or if its note is damaged."""
    try:
        return files.read_json_object(_path_of(question))["answer"]
    except InputError:
        raise KeyError(question) from None


def note(question: object, answer: object) -> None:
    path = _path_of(question)
    # A cache that is full or read-only only costs time.
    with contextlib.suppress(OSError):
        storage.make_folder(os.path.dirname(path))
        files.write_atomically(path, json.dumps({"answer": answer}))


def _path_of(question: object) -> str:
    name = hashlib.sha256(json.dumps(question).encode()).hexdigest()[:32]
    return os.path.join(files.cache_root(), "notes", name)
