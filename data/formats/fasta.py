"""Reads FASTA files, where a line that starts with `>` is followed by a sequence's lines."""

import re
from collections.abc import Iterator

from seqsmith.data.errors import InputError
from seqsmith.data.formats.text_lines import MAX_ROW_CHARACTERS, read_lines
from seqsmith.data.row import Row

_NOT_A_RESIDUE = re.compile(r"[^A-Za-z*.-]")
_ATTRIBUTE = re.compile(r"(?<!\S)(\w+)=(\S+)")


def read_fasta(path: str, encoding: str | None) -> Iterator[Row]:
    """Yields rows with the columns `inputs`, `id`, and each KEY=VALUE of the `>` line."""
    header = place = ""
    parts: list[str] = []
    for number, line in enumerate(map(str.strip, read_lines(path, encoding)), 1):
        if line.startswith(">"):
            if header:
                yield _row(header, "".join(parts), place)
            header, place = line, f"{path}, line {number}"
            parts, length = [], 0
        elif line and not line.startswith((";", "#")):
            if not header:
                raise InputError(f"{path}, line {number}: not FASTA. Start each entry with >NAME.")
            parts.append("".join(line.split()))
            if stray := _NOT_A_RESIDUE.search(parts[-1]):
                raise InputError(f"{path}, line {number}: {stray[0]!r} is no residue. Remove it.")
            length += len(line)
            if length > MAX_ROW_CHARACTERS:
                raise InputError(f"{place}: over {MAX_ROW_CHARACTERS:,} residues. Split it up.")
    if header:
        yield _row(header, "".join(parts), place)


def _row(header: str, sequence: str, place: str) -> Row:
    if not sequence.strip("*"):
        raise InputError(f"{place}: this entry has no sequence. Fill it or remove it.")
    header = header.removeprefix(">")
    name = next(iter(header.split()), "")
    return Row(dict(_ATTRIBUTE.findall(header)) | {"inputs": sequence, "id": name}, place)
