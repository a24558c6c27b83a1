"""Reads and writes files through `storage`, so that `gs://` works like a local path."""

import contextlib
import fnmatch
import functools
import gzip
import hashlib
import io
import json
import os
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

from seqsmith.data import disk, storage
from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.storage import is_local

STANDARD_INPUT = "<stdin>"
"""The path under which standard input is opened, and named in messages."""
_BLOCK_BYTES = 1 << 20
_COARSEST_TICK_SECONDS = 2
_DIGEST = re.compile(rb"[0-9a-f]{64}")


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def list_names(folder: str) -> list[str]:
    """Returns the sorted names in a folder, or an empty list if the folder does not exist."""
    if not storage.is_folder(folder):
        return []
    return sorted(storage.list_folder(folder))


def matching_paths(folder: str, patterns: Iterable[str]) -> list[str]:
    """Returns the paths of the files in a folder whose names match any of the shell patterns."""
    names = list_names(folder)
    found = {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
    return [os.path.join(folder, name) for name in sorted(found)]


def cache_root() -> str:
    """Returns the folder for converted checkpoints and tokenised data."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("SEQSMITH_CACHE_DIR") or os.path.join(user_cache, "seqsmith")


def stored_path(path: str) -> str:
    """Returns `path`; or, for standard input, the path of a copy that can be read many times."""
    return _copy_of(sys.stdin).name if path == STANDARD_INPUT else path


@functools.cache
def _copy_of(stream: Any) -> IO[bytes]:
    """Copies a text stream's bytes to a temporary file, which is removed when Python exits."""
    if not hasattr(stream, "buffer"):
        raise InputError("This process has no standard input to read. Name a file.")
    copy = tempfile.NamedTemporaryFile(prefix="seqsmith-stdin-")  # noqa: SIM115
    shutil.copyfileobj(stream.buffer, copy)
    copy.flush()
    return copy


class _RawFile(io.RawIOBase):
    """Lets Python's own buffering and decoding read a gfile."""

    def __init__(self, path: str) -> None:
        self._file = storage.open_file(path, "rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._file.read(len(buffer))
        buffer[: len(block)] = block
        return len(block)


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[IO[bytes]]:
    """Opens a file, and decompresses it if its content is gzip, whatever its name."""
    stored = stored_path(path)
    if not storage.exists(stored):
        raise InputError(f"{path} does not exist. Check the path.")
    if storage.is_folder(stored):
        raise InputError(f"{path} is a folder. Name a file in it.")
    if is_local(path) and not os.path.isfile(stored):
        raise InputError(
            f"{path} is a pipe or device, which cannot be read twice. Save it first, or send "
            "data to standard input and name that as in jsonl:- or lines:-."
        )
    try:
        with _open_buffered(stored) as file:
            stream: Any = file
            if file.peek(3)[:3] == b"\x1f\x8b\x08":
                stream = gzip.GzipFile(fileobj=file)
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from None


@contextlib.contextmanager
def _open_buffered(path: str) -> Iterator[Any]:
    denied = PermissionError if is_local(path) else tf.errors.PermissionDeniedError
    try:
        file = io.BufferedReader(
            io.FileIO(path) if is_local(path) else _RawFile(path), _BLOCK_BYTES
        )
        file.peek(1)  # A remote file is opened only by the first read.
    except denied:
        raise InputError(f"{path} cannot be read: permission denied.") from None
    with file:
        yield file


def read_bytes(path: str) -> bytes:
    with open_bytes(path) as stream:
        return stream.read()


def read_json_object(path: str) -> dict[str, Any]:
    try:
        value = json.loads(read_bytes(path))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, {{...}}.")
    return value


def digest(path: str) -> str:
    """Returns the SHA-256 of a file's decompressed content."""
    summary = hashlib.sha256()
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            summary.update(block)
    return summary.hexdigest()


def unpacked_size(path: str) -> int:
    with open_bytes(path) as stream:
        if isinstance(stream, gzip.GzipFile):
            return stream.seek(0, io.SEEK_END)
    return storage.size(stored_path(path))


def remembered_digest(path: str) -> str:
    """Returns the `digest` of a local file, from the cache unless the file has changed."""
    stat = os.stat(path)
    # A second write within one tick of the file system's clock would leave no trace.
    if time.time() - stat.st_ctime < _COARSEST_TICK_SECONDS:
        return digest(path)
    state = (os.path.realpath(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    note = os.path.join(cache_root(), "digests", hashlib.sha256(repr(state).encode()).hexdigest())
    if storage.exists(note) and _DIGEST.fullmatch(noted := read_bytes(note)):
        return noted.decode()
    found = digest(path)
    # A cache that is full or read-only only costs time.
    with contextlib.suppress(OSError):
        storage.make_folder(os.path.dirname(note))
        write_atomically(note, found)
    return found


def sync(path: str) -> None:
    """Flushes a local file or folder to disk."""
    if is_local(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_atomically(path: str, content: bytes | str) -> None:
    """Replaces a file, so that a reader sees either the old content or all of the new."""
    partial = f"{path}.{os.urandom(16).hex()}.partial"
    try:
        with disk.plain_errors(path):
            with storage.open_file(partial, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
            sync(partial)
            storage.replace(partial, path)
    finally:
        storage.remove(partial)


def write_json(path: str, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2) + "\n")


@contextlib.contextmanager
def scratch_folder(parent: str) -> Iterator[str]:
    """Creates a temporary folder in `parent`, and removes it when the context ends."""
    folder = os.path.join(parent, f"{os.urandom(16).hex()}.partial")
    try:
        with disk.plain_errors(parent):
            storage.make_folder(folder)
            yield folder
    finally:
        storage.remove(folder)


def publish(scratch: str, folder: str, *, last: str) -> None:
    """Moves a scratch folder's files into `folder`, which is complete once it holds `last`.

    Files move one by one, because object stores cannot rename a folder atomically. Two processes
    may safely publish the same content at once.
    """
    storage.make_folder(folder)
    for name in sorted(list_names(scratch), key=lambda name: name == last):
        sync(os.path.join(scratch, name))
        storage.replace(os.path.join(scratch, name), os.path.join(folder, name))
    sync(folder)
