"""Holds records for one process to read back, without TensorFlow and in bounded memory."""

import marshal
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO

_CHUNK_BYTES = 2 << 20


class Spool:
    """Records in order. All but the last few megabytes are in a temporary file with no name.

    Any number of threads may iterate over it at once.
    """

    def __init__(self, records: Iterable[bytes]) -> None:
        self._file: IO[bytes] | None = None
        self._chunk_sizes: list[int] = []
        self._last: list[bytes] = []
        size = 0
        for record in records:
            self._last.append(record)
            size += len(record)
            if size >= _CHUNK_BYTES:
                self._write_chunk()
                size = 0

    def _write_chunk(self) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="seqsmith-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._chunk_sizes.append(self._file.write(marshal.dumps(self._last)))
        self._file.flush()
        self._last = []

    def __iter__(self) -> Iterator[bytes]:
        offset = 0
        for size in self._chunk_sizes:
            assert self._file is not None
            yield from marshal.loads(os.pread(self._file.fileno(), size, offset))
            offset += size
        yield from self._last
