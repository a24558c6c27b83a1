"""Decodes a text file into lines."""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator

from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.files import open_bytes

MAX_ROW_CHARACTERS = 16_000_000

_BLOCK_BYTES = 1 << 16
_MAX_SAMPLED_BLOCKS = 256
# The detector rejects an encoding if the sample ends inside a character. So the sample ends after
# a byte-order mark, or with the first line that is not ASCII, or after a whole character of it.
_SAMPLE = re.compile(
    rb"\0\0\xfe\xff|[\xfe\xff]{2}(\0\0)?|[\0-\x7f]*[^\r\n]{0,4096}[\x80-\xbf]{0,3}"
)
# The detector takes other alphabets for Windows-1252, in which their words are all accents.
_RUN_OF_ACCENTS = re.compile("[^\0-\x7f\xa0…—–“”„‘’«»•·°]{4}")
_BINARY_FORMATS = {b"PK\3\4": "xlsx", b"PAR1": "parquet", b"\xd0\xcf\x11\xe0": "xls"}
_FIX = "Save the file as UTF-8, or name a data file's encoding with --encoding."

# A strict decoder fails on a whole buffer, so bad bytes are marked in order to name their line.
_BAD_BYTES = "\udc80"
codecs.register_error("seqsmith.mark", lambda error: (_BAD_BYTES, error.end))


def detect_encoding(path: str) -> str:
    """Returns the encoding of the start of a file. The default, as for ASCII, is UTF-8."""
    with open_bytes(path) as stream:
        blocks = (stream.read(_BLOCK_BYTES) for _ in range(_MAX_SAMPLED_BLOCKS))
        start = next((x for x in blocks if not x.isascii()), b"") + stream.read(_BLOCK_BYTES)
    sample = next(_SAMPLE.finditer(start))[0]
    with contextlib.suppress(UnicodeDecodeError):
        sample.decode("utf-8")
        return "utf_8"
    import charset_normalizer  # Slow to import, and most files are UTF-8.

    match = charset_normalizer.from_bytes(
        sample,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
        # With no text to score, an encoding that decodes the sample wins, however odd it reads.
        steps=1,
        chunk_size=0,
    ).best()
    if match is None or (match.encoding == "cp1252" and _RUN_OF_ACCENTS.search(str(match))):
        return "utf_8"  # Reading then stops at the line that does not decode.
    if match.encoding == "cp1252":
        warn_once(f"{path} is not UTF-8, so it is read as Windows-1252. Is that wrong? {_FIX}")
    return match.encoding


def read_lines(path: str, encoding: str | None = None, *, first_limit: int = 0) -> Iterator[str]:
    """Yields each line with its ending. The encoding is detected unless it is given.

    `first_limit` lets the first line be longer than a row, since it may be a whole document.
    """
    encoding = encoding or detect_encoding(path)
    with open_bytes(path) as stream:
        head = stream.peek(4096)  # type: ignore[attr-defined]
        if b"\0" in head and (kind := _BINARY_FORMATS.get(head[:4])):
            raise InputError(
                f"{path} is not text, but looks like .{kind}. Rename it, or save it as CSV."
            )
        number, limit = 1, max(first_limit, MAX_ROW_CHARACTERS)
        try:
            # A stray carriage return in a line must not put two aligned files out of step.
            start = head.decode(encoding, "ignore")
            ending = "\r" if start.count("\r") > 2 * start.count("\n") else "\n"
            text = io.TextIOWrapper(stream, encoding, errors="seqsmith.mark", newline=ending)
            while line := text.readline(limit + 1):
                if len(line) > limit:
                    raise InputError(
                        f"{path}, line {number}: longer than the limit of "
                        f"{limit:,} characters. Put one example on each line."
                    )
                if _BAD_BYTES in line:
                    raise UnicodeError
                if "\0" in line:
                    raise InputError(
                        f"{path}, line {number}: a NUL character, as in a binary file, or in "
                        f"UTF-16 without its byte-order mark. Remove it if it is a stray. {_FIX}"
                    )
                # Concatenated files have a byte-order mark at the start of each part.
                yield line.lstrip("\ufeff")
                number, limit = number + 1, MAX_ROW_CHARACTERS
        except UnicodeError:
            name = codecs.lookup(encoding).name.upper()
            raise InputError(f"{path}, line {number}: not {name} text. {_FIX}") from None
