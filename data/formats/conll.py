"""Reads CoNLL-style files: a word and its tags on each line, and a blank line after a sentence."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.formats.text_lines import MAX_ROW_CHARACTERS, read_lines
from seqsmith.data.nested import normal_name
from seqsmith.data.row import Row

UNUSED = "_"
"""The name of a column that is not read."""
_SAMPLED_LINES = 5000
_CONLLU_WIDTH, _CONLLU_UPOS = 10, 3
_ENTITY_TAG = re.compile(r"[OBI]|[BIESLU][-_].+")
# In CoNLL-U, `1-2` is a contraction whose words follow, and `8.1` is a word that was left unsaid.
_NO_WORD = re.compile(r"[0-9]+[-.][0-9]+")
# A spreadsheet quotes a cell that holds a quote or a comma.
_QUOTED = re.compile(r'"(?=.*[",;].*")(?:[^"]|"")*"')
_COMMENT_START = re.compile(r'\s*(#|"#.)')
_ADVICE = "To choose a CoNLL file's columns, name them all with --column_names, as in words,_,tags."

_Line = tuple[int, str]


@dataclass(frozen=True)
class _Layout:
    """What the start of a file shows about its lines.

    Attributes:
        tags: The values that were seen in the last column.
        is_quoted: Whether a spreadsheet may have put cells in quotes.
    """

    width: int
    has_tabs: bool
    tags: frozenset[str]
    is_quoted: bool

    def cells(self, line: str) -> list[str]:
        cells = _split(line)
        # In a file with tabs, a line without any is more often a word with a space that has no tag.
        if self.has_tabs and "\t" not in line.strip() and cells[-1] not in self.tags:
            cells = [line.strip()]
        elif not self.has_tabs:
            cells = _split(line.replace("\t", " "))
        if self.is_quoted:
            return [x[1:-1].replace('""', '"') if _QUOTED.fullmatch(x) else x for x in cells]
        return cells

    def is_comment(self, line: str, *, in_sentence: bool) -> bool:
        """Tells a comment from the word `#`, and from a hashtag."""
        if not _COMMENT_START.match(line):
            return False
        cells = self.cells(line)
        if len(cells) != self.width:
            # Inside a sentence, a word that lacks its tag must not pass for a comment.
            return not in_sentence or len(line.split()) > self.width
        if in_sentence or self.width == 1:
            return False
        if self.has_tabs:
            return "\t" not in line.strip() or cells[0].startswith("# ")
        word, tag = cells[0], cells[-1]
        is_tag = tag in self.tags or tag == "#" or tag.isupper() or _ENTITY_TAG.fullmatch(tag)
        return word == "#" and (not is_tag or "=" in line)


def read_conll(path: str, encoding: str | None, names: Sequence[str]) -> Iterator[Row | InputError]:
    """Yields a row for each sentence, with the lists `words` and `tags`, or those of `names`."""
    lines = enumerate((line.rstrip("\r\n") for line in read_lines(path, encoding)), 1)
    sample = list(itertools.islice(lines, _SAMPLED_LINES))
    layout = _find_layout([line for _, line in sample])
    if _is_header(next((line for _, line in sample if line.strip()), ""), names):
        number, _ = sample.pop(next(i for i, (_, line) in enumerate(sample) if line.strip()))
        warn_once(f"{path}, line {number} names the columns, and is passed over.")
    tables = [
        [cells for _, line in sentence if len(cells := layout.cells(line)) == layout.width]
        for sentence in _sentences(sample, layout, path)
    ]
    is_numbered = _is_numbered(tables, layout.width)
    if names and tables and len(names) != layout.width:
        raise InputError(
            f"{path} has {layout.width} columns, but --column_names names {len(names)}. "
            f"Name each one, with {UNUSED} for those that are not needed."
        )
    names = names or _usual_names(list(itertools.chain(*tables)), layout.width, is_numbered)
    for sentence in _sentences(itertools.chain(sample, lines), layout, path):
        yield _row(sentence, layout, names, path, is_numbered=is_numbered)


def _split(line: str) -> list[str]:
    """Splits at tabs if there are any, since a word may then hold spaces."""
    cells = line.split("\t" if "\t" in line.strip(" \t") else " ")
    return [stripped for cell in cells if (stripped := cell.strip(" \t"))]


def _is_break(line: str) -> bool:
    return not line.strip() or line.lstrip().startswith("-DOCSTART-")


def _is_header(line: str, names: Sequence[str]) -> bool:
    cells = [normal_name(cell) for cell in _split(line)]
    words, tags = {"word", "words", "token", "tokens"}, {"tag", "tags", "label", "labels"}
    is_usual = bool(words.intersection(cells) and tags.intersection(cells[1:]))
    return is_usual or (len(names) > 1 and cells == [normal_name(name) for name in names])


def _find_layout(lines: Sequence[str]) -> _Layout:
    filled = [line for line in lines if not _is_break(line)]
    words = [line for line in filled if not _COMMENT_START.match(line)]
    if not words:
        words = [
            x for x in filled if not x.startswith("# ") or _ENTITY_TAG.fullmatch(_split(x)[-1])
        ]
    with_tabs = [line for line in words if "\t" in line.strip()]
    has_tabs = 2 * len(with_tabs) > len(words)
    table = [_split(line) for line in (with_tabs if has_tabs else words)]
    width = Counter(map(len, table)).most_common(1)[0][0] if table else 1
    tags = frozenset(cells[-1] for cells in table if len(cells) == width)
    with_quotes = [cell for cells in table for cell in cells if '"' in cell]
    return _Layout(width, has_tabs, tags, has_tabs and all(map(_QUOTED.fullmatch, with_quotes)))


def _sentences(lines: Iterable[_Line], layout: _Layout, path: str) -> Iterator[list[_Line]]:
    sentence: list[_Line] = []
    size = 0
    for number, line in itertools.chain(lines, [(0, "")]):
        if _is_break(line):
            if sentence:
                yield sentence
            sentence, size = [], 0
        elif not layout.is_comment(line, in_sentence=bool(sentence)):
            sentence.append((number, line))
            size += len(line)
            if size > MAX_ROW_CHARACTERS:
                raise InputError(
                    f"{path}, line {sentence[0][0]}: a sentence of over {MAX_ROW_CHARACTERS:,} "
                    "characters. Put a blank line after each sentence."
                )


def _is_numbered(tables: Sequence[Sequence[Sequence[str]]], width: int) -> bool:
    """Returns whether the first column counts the words, in most sentences."""
    counted = 0
    for table in tables:
        ids = [cells[0] for cells in table if not _NO_WORD.fullmatch(cells[0])]
        if ids and ids[0].isascii() and ids[0].isdigit() and len(ids[0]) < 10:
            counted += ids == [str(int(ids[0]) + index) for index in range(len(ids))]
    if width == 2 and all(_ENTITY_TAG.fullmatch(cells[1]) for x in tables for cells in x):
        return False
    return width > 1 and 2 * counted > len(tables)


def _usual_names(table: Sequence[Sequence[str]], width: int, is_numbered: bool) -> list[str]:
    """Returns a name for each column: `words`, `tags` or `UNUSED`."""
    names = [UNUSED] * width
    names[int(is_numbered)] = "words"
    columns = {i: {cells[i] for cells in table} for i in range(int(is_numbered) + 1, width)}
    filled = [i for i, values in columns.items() if not values <= {"_", "-"}]
    entities = [i for i in filled if all(map(_ENTITY_TAG.fullmatch, columns[i] - {"_", "-"}))]
    if is_numbered and width == _CONLLU_WIDTH and _CONLLU_UPOS in filled:
        names[_CONLLU_UPOS] = "tags"
    elif is_numbered and entities:
        # GermEval and Universal NER put the main entities first, and nested ones after them.
        names[entities[0]] = "tags"
    elif filled:
        # CoNLL-2003 puts the entities last, after chunks that are tagged in the same way.
        names[filled[-1]] = "tags"
    return names


def _row(
    sentence: Sequence[_Line], layout: _Layout, names: Sequence[str], path: str, is_numbered: bool
) -> Row | InputError:
    table = []
    for number, line in sentence:
        cells = layout.cells(line)
        if is_numbered and _NO_WORD.fullmatch(cells[0]):
            continue
        if len(cells) != layout.width:
            return InputError(
                f"{path}, line {number}: {len(cells)} column(s), but most lines have "
                f"{layout.width}. Fill each column, and use tabs if a word holds a space."
            )
        table.append(cells)
    values = {name: [x[i] for x in table] for i, name in enumerate(names) if name != UNUSED}
    return Row(values, f"{path}, line {sentence[0][0]}", advice=_ADVICE)
