"""The lines of a text file, however it was saved."""

import codecs
import io
import re
from collections.abc import Iterator

from seqsmith.data.errors import InputError
from seqsmith.data.files import open_bytes
from seqsmith.data.formats.notices import notice

MAX_ROW_CHARACTERS = 16_000_000

# The UTF-32 marks begin with the UTF-16 ones, so they come first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
# Western words have an accent here and there. Other alphabets, misread, have nothing else.
_NOT_WESTERN = re.compile("[^\0-\x7f\xa0…—–“”„‘’«»•·°]{4}")
_OTHER_FORMATS = {b"PK\3\4": "xlsx", b"PAR1": "parquet", b"\xd0\xcf\x11\xe0": "xls"}


def read_lines(path: str) -> Iterator[str]:
    """Yields each line with its ending. UTF-8, Windows-1252, or what a byte-order mark says."""
    with open_bytes(path) as stream:
        head = stream.peek(4096)  # type: ignore[attr-defined]
        if kind := _OTHER_FORMATS.get(head[:4]) if b"\0" in head else None:
            raise InputError(
                f"{path} is not text, but looks like .{kind}. Rename it, or save it as CSV."
            )
        encoding = next((name for mark, name in _MARKS if head.startswith(mark)), "utf-8-sig")
        # A stray carriage return inside a line must not shift two aligned files against each other.
        start = head.decode(encoding, "ignore")
        ending = "\r" if start.count("\r") > 2 * start.count("\n") else "\n"
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline=ending)
        number, is_unicode, is_windows = 1, head.startswith(codecs.BOM_UTF8), False
        try:
            while line := text.readline(MAX_ROW_CHARACTERS + 1):
                if len(line) > MAX_ROW_CHARACTERS:
                    raise InputError(
                        f"{path}, line {number}: longer than the limit of "
                        f"{MAX_ROW_CHARACTERS:,} characters. Put one example on each line."
                    )
                if not line.isascii():
                    # Some pairs in Windows-1252, such as ß“, happen to be UTF-8 too.
                    is_undecoded = bool(_UNDECODED.search(line))
                    is_windows |= is_undecoded
                    is_unicode |= not is_undecoded
                    # Files that were joined have a mark at the start of each.
                    line = line.lstrip("\ufeff") if is_unicode else _from_windows(line, path)
                if "\0" in line:
                    raise InputError(
                        f"{path}, line {number}: a NUL character, as in a binary file, or in "
                        "UTF-16 without its mark. Remove it, or save the file as UTF-8."
                    )
                if is_unicode and is_windows:
                    raise UnicodeError
                yield line
                number += 1
        except UnicodeError:
            raise InputError(
                f"{path}, line {number}: not {encoding.removesuffix('-sig').upper()} text. "
                "Save the file as UTF-8."
            ) from None


def _from_windows(line: str, path: str) -> str:
    text = line.encode(errors="surrogateescape").decode("cp1252")
    if _NOT_WESTERN.search(text):
        raise UnicodeError
    notice(f"{path} is not UTF-8, so it is read as Windows-1252. If it is not, save it as UTF-8.")
    return text
