"""Random rows come back from every table and JSON form, however the file was saved."""

import csv
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seqsmith.data.readers import FilesConfig, read_rows

NAMES = ("inputs", "targets", "note")
LOOKALIKES = ["", "inputs", "NA", "null", "007", "1,5", "---", "# note", "Total", "sep=;", '"a"']
# A space at the edge of a cell is padding in a table that was typed by hand.
CELLS = st.sampled_from(LOOKALIKES) | st.text("ab1 ,;|#\"'\t\né€", max_size=8).map(str.strip)
# As Linux, Notepad, Excel and PowerShell save text.
SAVINGS = st.sampled_from(
    [("utf-8", "\n"), ("utf-8", "\r\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)


@st.composite
def tables(draw):
    """Draws rows of one to three columns, but none that the manual says a table leaves out."""
    names = NAMES[: draw(st.integers(1, len(NAMES)))]
    row = st.tuples(*[CELLS] * len(names))
    if len(names) > 1:
        row = row.filter(lambda x: any(x) and set(x) != {"---"} and "Total" not in x)
    return [dict(zip(names, x, strict=True)) for x in draw(st.lists(row, min_size=1, max_size=5))]


def save(path, text, saving, packed=False):
    encoding, ending = saving
    content = text.replace("\n", ending).encode(encoding)
    path.write_bytes(gzip.compress(content) if packed else content)
    return path


def read(data, names=()):
    return [dict(row) for row in read_rows(FilesConfig(column_names=tuple(names)).read(data))]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("round_trips")


def delimited(rows, *, header=True, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n", **dialect)
    if header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("header", ["plain", "commented", "none"])
@settings(max_examples=60)
@given(rows=tables(), delimiter=st.sampled_from(",;|"), saving=SAVINGS, packed=st.booleans())
def test_csv(folder, header, rows, delimiter, saving, packed):
    names = list(rows[0])
    if header != "plain":
        # Without a sure header, only the first row can show what the file is like.
        rows = [dict.fromkeys(names, "first row."), *rows]
    delimiter = delimiter if len(names) > 1 else ","
    text = delimited(rows, header=header != "none", delimiter=delimiter)
    path = save(folder / "a.csv", "# " * (header == "commented") + text, saving, packed)
    found = read_rows(FilesConfig(column_names=tuple(names) * (header == "none")).read(path))
    assert [{name: row[name] for name in names} for row in found] == rows


@given(tables(), SAVINGS, st.booleans())
@example([{"inputs": "a\tb"}], ("utf-8", "\n"), True)
def test_tsv(folder, rows, saving, quoted):
    if quoted:
        text = delimited(rows, delimiter="\t", quoting=csv.QUOTE_ALL)
    else:
        # A TSV without quoting cannot hold tabs or line breaks, and its quotes are ambiguous.
        plain = str.maketrans('\t\n"', "tnq")
        rows = [{name: cell.translate(plain) for name, cell in row.items()} for row in rows]
        text = delimited(rows, delimiter="\t")
    assert read(save(folder / "a.tsv", text, saving)) == rows


@settings(max_examples=25)
@given(tables(), st.booleans())
def test_xlsx(folder, rows, has_header):
    # A sheet has no last row that is empty, and no way to tell its header from a row like it.
    names = list(rows[0])
    rows = [dict.fromkeys(names, "first"), *rows, dict.fromkeys(names, "last")]
    book = openpyxl.Workbook()
    for line in [names] * has_header + [list(row.values()) for row in rows]:
        book.active.append(line)
    book.save(folder / "a.xlsx")
    assert read(folder / "a.xlsx", () if has_header else names) == rows


def json_lines(rows, **options):
    return "".join(json.dumps(row, ensure_ascii=False, **options) + "\n" for row in rows)


JSON_FORMS = {
    "lines.jsonl": json_lines,
    "lines.json": json_lines,
    "objects.json": lambda rows: json_lines(rows, indent=2),
    "array.json": json.dumps,
    "indented.json": lambda rows: json_lines([rows], indent=1),
    "keyed.json": lambda rows: json_lines([{"version": 1, "data": rows}]),
    "deep.json": lambda rows: json_lines([{"result": {"rows": rows}}], indent=1),
}


@settings(max_examples=150)
@given(st.sampled_from(list(JSON_FORMS)), tables(), st.text(), SAVINGS, st.booleans())
def test_json(folder, name, rows, text, saving, packed):
    rows = [row | {"nested": {"text": text}} for row in rows]
    path = save(folder / name, JSON_FORMS[name](rows), saving, packed)
    assert read(path) == rows
    assert {row["nested.text"] for row in read_rows(path)} == {text}


@settings(max_examples=25)
@given(tables(), st.integers(1, 3))
def test_parquet_and_arrow(folder, rows, at_once):
    table = pa.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, folder / "a.parquet", row_group_size=at_once)
    pyarrow.feather.write_feather(table, folder / "a.feather", chunksize=at_once)
    with pa.ipc.new_stream(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table, at_once)
    assert [read(folder / f"a.{x}") for x in ("parquet", "feather", "arrow")] == [rows] * 3


@settings(max_examples=25)
@given(st.lists(tables(), min_size=1, max_size=3), SAVINGS)
def test_shards(tmp_path_factory, parts, saving):
    shards = tmp_path_factory.mktemp("shards")
    for number, rows in enumerate(parts):
        save(shards / f"{number}.csv", delimited(rows), saving)
    assert read(shards) == read(shards / "*.csv") == [row for rows in parts for row in rows]


WORDS = st.sampled_from(["#", "#tag", "-", "_", "O", "1", "2", "1-2", '"', ",", "é", "a\xa0b"])
TAGGED = st.lists(st.tuples(WORDS, st.sampled_from(["O", "B-X", "I-X"])), min_size=1, max_size=4)


@given(st.lists(TAGGED, min_size=1, max_size=3), st.sampled_from(" \t"), st.booleans(), SAVINGS)
def test_conll(folder, sentences, separator, numbered, saving):
    lines = []
    for sentence in sentences:
        lines.append("# text = " + " ".join(word for word, _ in sentence))
        for number, pair in enumerate(sentence, 1):
            lines.append(separator.join([str(number)] * numbered + list(pair)))
        lines.append("")
    rows = read(save(folder / "a.conll", "\n".join(lines), saving))
    assert [list(zip(row["words"], row["tags"], strict=True)) for row in rows] == sentences


@settings(max_examples=25)
@given(st.lists(st.tuples(st.text(), st.lists(st.text(), max_size=2)), min_size=1), SAVINGS)
def test_squad(folder, contexts, saving):
    paragraphs = [
        {"context": context, "qas": [{"question": x, "answers": []} for x in questions]}
        for context, questions in contexts
    ]
    text = json_lines([{"data": [{"paragraphs": paragraphs}]}], indent=1)
    found = [
        (row["context"], row["question"]) for row in read(save(folder / "q.json", text, saving))
    ]
    assert found == [(context, x) for context, questions in contexts for x in questions]
