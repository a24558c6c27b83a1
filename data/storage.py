"""Reaches local paths through Python, and remote ones such as `gs://` through `tf.io.gfile`.

Local files thus need no TensorFlow. A failure is an `OSError` for them, and an `OpError` otherwise.
"""

import fnmatch
import os
import re
import shutil
from typing import IO, Any

from seqsmith.data.lazy_tensorflow import tf

WILDCARD = re.compile(r"[*?[]")


def is_local(path: str) -> bool:
    return "://" not in os.fspath(path)


def exists(path: str) -> bool:
    return os.path.exists(path) if is_local(path) else tf.io.gfile.exists(path)


def is_folder(path: str) -> bool:
    return os.path.isdir(path) if is_local(path) else tf.io.gfile.isdir(path)


def size(path: str) -> int:
    return os.path.getsize(path) if is_local(path) else tf.io.gfile.stat(path).length


def list_folder(path: str) -> list[str]:
    if is_local(path):
        return os.listdir(path)
    return [name.rstrip("/") for name in tf.io.gfile.listdir(path)]


def open_file(path: str, mode: str) -> IO[Any]:
    """Opens a file. Text is UTF-8, and its line breaks are left as they are."""
    if not is_local(path):
        return tf.io.gfile.GFile(path, mode)
    return open(path, mode) if "b" in mode else open(path, mode, encoding="utf-8", newline="")


def make_folder(path: str) -> None:
    """Makes a folder and its parents, unless it exists."""
    if is_local(path):
        os.makedirs(path or os.curdir, exist_ok=True)
    else:
        tf.io.gfile.makedirs(path)


def replace(path: str, destination: str) -> None:
    """Moves a file within one file system, over any file that is at `destination`."""
    if is_local(path):
        os.replace(path, destination)
    else:
        tf.io.gfile.rename(path, destination, overwrite=True)


def remove(path: str) -> None:
    """Removes a file, or a folder with all that it holds. Neither need exist."""
    if is_folder(path):
        (shutil.rmtree if is_local(path) else tf.io.gfile.rmtree)(path)
    elif exists(path):
        (os.remove if is_local(path) else tf.io.gfile.remove)(path)


def glob(pattern: str) -> list[str]:
    """Returns the paths that match a shell pattern, in no order. Hidden names match too."""
    if is_local(pattern):
        return _local_glob(pattern)
    try:
        return tf.io.gfile.glob(pattern)
    except tf.errors.NotFoundError:
        return []


def _local_glob(pattern: str) -> list[str]:
    """Matches as `tf.io.gfile` does. Python's `glob` would skip hidden folders, and misread `^`."""
    if not WILDCARD.search(pattern):
        return [pattern] if os.path.exists(pattern or os.curdir) else []
    parent, name = os.path.split(pattern.rstrip("/"))
    name = re.sub(r"\\(.)", r"[\1]", name.replace("[^", "[!"))
    return [
        os.path.join(folder, match)
        for folder in _local_glob(parent)
        if os.path.isdir(folder or os.curdir) and os.access(folder or os.curdir, os.R_OK)
        for match in fnmatch.filter(os.listdir(folder or os.curdir), name)
    ]
