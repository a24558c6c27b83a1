"""Finds the paths among a program's arguments, whose meaning only the program knows.

Nothing is staged or rewritten, since an argument may name an output as well as an input.
"""

import glob
import logging
import os
import re
from collections.abc import Iterator, Sequence

from seqsmith.launch.errors import LaunchError
from seqsmith.launch.job import bucket_of

log = logging.getLogger(__name__)

_URL = re.compile(r"\w+://[^,]*")
_BUCKET = re.compile(r"gs://[a-z0-9][a-z0-9._-]+[a-z0-9]")


def named_buckets(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({bucket_of(path) for word in words for path in _BUCKET.findall(word)}))


def refuse_local_paths(words: Sequence[str]) -> None:
    """Refuses an argument that names this machine's files, and warns of one that may."""
    for word in words:
        for value in _values(word):
            path = os.path.expanduser(value)
            # A plain word such as `train` may be a folder's name by chance, and `/` may be text.
            is_path = re.search(r"\w", value) and re.search(r"[/.]", value)
            if _names_files(path) or (is_path and _matches_anything(path)):
                raise LaunchError(
                    f"The argument {word!r} names {value} on this machine, which the TPU cannot "
                    "read. Copy it to a bucket with `gcloud storage cp`, and give its gs:// path."
                )
            if os.path.isdir(path) or re.match(r"(~|\.{1,2})?/\w", value):
                log.warning(
                    "If %s is a path, it is one on the TPU's own disk, which holds none of your "
                    "files and is deleted with the TPU. Use a gs:// path.",
                    value,
                )


def _values(word: str) -> Iterator[str]:
    """Yields an argument's value, then its parts if it is like `a,b`, `key=a` or `tfrecord:a`."""
    value = word.partition("=")[2] if word.startswith("-") else word
    parts = re.split(r"[,=:]", _URL.sub("", value))
    yield from filter(None, dict.fromkeys([value, *parts]))


def _names_files(path: str) -> bool:
    """Returns whether `path` is a file, or the prefix of a checkpoint."""
    return os.path.isfile(path) or os.path.isfile(f"{path}.index")


def _matches_anything(pattern: str) -> bool:
    return os.path.exists(pattern) or next(glob.iglob(pattern), None) is not None
