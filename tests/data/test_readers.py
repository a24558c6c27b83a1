import csv
import gzip
import io
import json
import re
import tracemalloc
import zipfile
from decimal import Decimal

import openpyxl
import pyarrow.parquet
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from seqsmith import pipeline
from seqsmith.data import InputError, Row
from seqsmith.data.formats import text_lines
from seqsmith.data.readers import FilesConfig, SkipBadRows, map_rows, read_rows
from tests.support import PAIRS, shared
from tests.task_cases import BERT

ROWS = [('Zoë said "hi", twice', "007"), ("NA", "null"), ("two\nlines", "x;y")]


def texts(data):
    return [(row.text("inputs"), row.text("targets")) for row in read_rows(data)]


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([("inputs", "targets"), *rows])
    return text.getvalue()


def write_records(path, rows, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, text in zip(("inputs", "targets"), row, strict=True):
                example.features.feature[name].bytes_list.value.append(text.encode())
            writer.write(example.SerializeToString())


CLEAN = {
    "a.jsonl": "\r\n".join(json.dumps({"inputs": a, "targets": b}) for a, b in ROWS),
    "a.csv": table(ROWS),
    "b.csv": table(ROWS, delimiter=";", lineterminator="\n") + "\n;\n",
    "c.csv": table(ROWS, quoting=csv.QUOTE_ALL).replace('"inputs"', " Inputs "),
    "a.tsv": table(ROWS, delimiter="\t"),
    "misnamed.tsv": table(ROWS, delimiter=";"),
    "ruled.csv": table([("-----", "---"), *ROWS]),
    "typed.csv": 'inputs, targets\n"Zoë said ""hi"", twice", 007\nNA, null\n"two\nlines", "x;y"',
    "titled.csv": "Tickets, all;\n\n" + table(ROWS, delimiter=";"),
    "titled.tsv": "# Exported\ttoday\n" + table(ROWS, delimiter="\t").replace("o\n", "o\r\n"),
    "hinted.CSV": "sep=|\r\n" + table(ROWS, delimiter="|").rstrip(),
    "joined.csv": table(ROWS[:1], lineterminator="\r") + table(ROWS[1:]).replace("\r\n", "\r"),
    "array.json": json.dumps([{"Inputs": a, "targets": b} for a, b in ROWS], indent=2),
    "objects.json": "".join(json.dumps({"inputs": a, "targets": b}, indent=1) for a, b in ROWS),
}


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, encoding, packed):
    path = tmp_path / f"my données {name}{'.gz' * packed}"
    content = CLEAN[name].encode(encoding)
    path.write_bytes(gzip.compress(content) if packed else content)
    assert texts(path) == ROWS


@given(
    st.sampled_from([0, 1, 65_533, 65_534, 65_535]),
    st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1),
    st.sampled_from([1, 5000]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]),
)
def test_any_unicode_text_is_read_back(tmp_path_factory, ascii_length, odd, times, encoding):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    text = "a" * ascii_length + odd * times
    mark = "" if encoding.startswith("utf-8") else "\ufeff"
    path.write_bytes((mark + text).encode(encoding))
    assert "".join(text_lines.read_lines(str(path))) == text


def test_windows_1252_is_found_late_in_a_file_and_announced(tmp_path, caplog):
    (path := tmp_path / "a.txt").write_bytes(b"plain text\n" * 200_000 + b"caf\xe9")
    assert list(text_lines.read_lines(str(path)))[-1] == "café"
    assert "read as Windows-1252" in caplog.text and "--encoding" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16-le"])
@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "inputs,targets\nпривет,b\n"),
        ("a.tsv", "inputs\ttargets\nпривет\tb\n"),
        ("misnamed.tsv", "inputs;targets\nпривет;b\n"),
        ("a.jsonl", '{"inputs": "привет"}'),
        ("a.txt", "привет\n"),
        ("a.fasta", ">привет\nACD\n"),
    ],
)
def test_a_named_encoding_overrides_the_detection(tmp_path, name, content, encoding, skip):
    (tmp_path / name).write_bytes(content.encode(encoding))
    (row,) = read_rows(FilesConfig(encoding=encoding, skip_bad_rows=skip).read(tmp_path / name))
    assert "привет" in row.values()


@pytest.mark.parametrize("encoding", ["utf-9", "base64", ""])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(InputError, match=f"files.encoding .* is '{encoding}', but must be"):
        FilesConfig(encoding=encoding)


FIELD = st.text("ab ,;\"\t\n'é", min_size=1, max_size=8).filter(lambda s: s == s.strip())


@given(st.lists(st.tuples(FIELD, FIELD), min_size=1, max_size=4))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("tables") / "a.csv"
    path.write_bytes(table(rows).encode())
    assert texts(path) == rows


@pytest.mark.parametrize(
    "rows",
    [
        [('"Open quote', "a"), ("middle", "b"), ('closed here"', "c")],
        [('"Hello," she said', "a")],
        [('"Quoted"', "a")],
    ],
)
def test_bare_quotes_in_a_tsv_stay_text(tmp_path, rows, caplog):
    path = tmp_path / "a.tsv"
    path.write_text("inputs\ttargets\n" + "".join(f"{a}\t{b}\n" for a, b in rows))
    assert texts(path) == rows
    assert ("line 3 is read as a row" in caplog.text) == (len(rows) == 3)


@pytest.mark.parametrize(
    ("name", "encoding", "rows"),
    [
        ("a.tsv", "utf-16", [("Kočka čte, čeká 不", "č č č č č")]),
        ("a.csv", "cp1252", [("„Spaß“", "«\xa0café\xa0» à")]),
        ("a.csv", "utf-8", [("def f():", "    return 1")]),
        ("a.tsv", "utf-8", [("one", "def f():\n\treturn 1"), ("two", "b")]),
    ],
)
def test_text_that_resembles_a_files_own_marks(tmp_path, name, encoding, rows):
    content = table(rows, delimiter="\t" if "tsv" in name else ",", lineterminator="\n")
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert texts(tmp_path / name) == rows


def test_a_quoted_tsv_is_known_with_one_column_or_an_early_bad_row(tmp_path):
    (path := tmp_path / "a.tsv").write_text('inputs\n"Dear Bob\nplease call"\nsecond\n')
    assert [row["inputs"] for row in read_rows(path)] == ["Dear Bob\nplease call", "second"]
    path.write_text(table([("short",), *ROWS], delimiter="\t"))
    assert texts(SkipBadRows(path)) == ROWS


@pytest.mark.parametrize(("file", "count"), [("MRPC/train", 3668), ("RTE/test", 3000)])
def test_real_tsv_files_with_unbalanced_quotes_lose_no_row(file, count):
    assert sum(1 for _ in read_rows(shared(f"data/glue/{file}.tsv"))) == count


def test_workbooks_and_parquet_files(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [("Tickets",), (), ("inputs", "targets", "note"), *ROWS, (7, 1.5)]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert texts(tmp_path / "a.xlsx") == [*ROWS, ("7", "1.5")]
    sheet.append(["=A4", "b"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="row 8: a formula has no saved result"):
        texts(tmp_path / "a.xlsx")
    columns = dict(zip(("inputs", "targets"), zip(*ROWS, strict=True), strict=True))
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    assert texts(tmp_path / "a.parquet") == ROWS


def test_merged_cells_fill_their_rows_and_no_error_passes_for_text(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    for row in [("inputs", "targets"), ("a", "both"), ("b",), ("c", "#REF!")]:
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(path)
    pairs = map_rows(
        lambda row: (row.text("inputs"), row.text("targets")), data := SkipBadRows(path)
    )
    assert list(pairs) == [("a", "both"), ("b", "both")]
    assert "row 4: column 'targets' holds the spreadsheet's error #REF!" in data.skipped[2]


def test_a_result_that_was_never_calculated_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(("inputs", "targets"))
    book.active.append(("== History ==", "b"))
    book.save(tmp_path / "a.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new,
    ):
        for name in old.namelist():
            # As XlsxWriter stores it.
            new.writestr(name, re.sub(rb"</f><v( ?/>|></v>)", b"</f><v>0</v>", old.read(name)))
    assert openpyxl.load_workbook(tmp_path / "b.xlsx", data_only=True).active["A2"].value == 0
    with pytest.raises(InputError, match="row 2: a formula has no saved result"):
        texts(tmp_path / "b.xlsx")


@pytest.mark.parametrize(
    ("delimiter", "written", "read"),
    [
        (";", ["1,5", "1,234", "1.234,5", "−2", "1 234,5"], [1.5, 1.234, 1234.5, -2, 1234.5]),
        (",", ["1.234", "1,234.5", "1,234,567", "1e-3", " 007"], [1.234, 1234.5, 1234567, 1e-3, 7]),
        (",", ["0,125", "1,234"], "line 3: .* comma may be decimal or mark thousands"),
        (";", ["3.800", "0.5"], [3.8, 0.5]),
        (";", ["950", "12.500"], "line 3: .* point may be decimal or mark thousands"),
        (",", ["12.000", "1,5"], "line 3: .* but the file also has '12.000'"),
        (",", ["12.500", "1.250.000"], "line 3: .* but the file also has '12.500'"),
        (",", ["1_0"], "not a finite number"),
    ],
)
def test_numbers_are_read_as_they_were_meant_or_refused(tmp_path, delimiter, written, read):
    (tmp_path / "a.csv").write_text(table([("a", x) for x in written], delimiter=delimiter))
    numbers = (row.number("targets") for row in read_rows(tmp_path / "a.csv"))
    if isinstance(read, list):
        assert list(numbers) == read
    else:
        with pytest.raises(InputError, match=read):
            list(numbers)


@given(
    st.sampled_from(["csv", "tsv", "jsonl", "fasta", "txt"]),
    st.lists(
        st.sampled_from([*map(str.encode, '",;\t\r\n{}[]:>#é1 '), b"inputs", b"\xff\xfe", b"\xe9"])
    ),
)
def test_any_bytes_give_rows_or_a_message(tmp_path_factory, extension, parts):
    path = tmp_path_factory.getbasetemp() / f"any.{extension}"
    path.write_bytes(b"".join(parts))
    try:
        places = [row.place for row in read_rows(path)]
    except InputError as error:
        places = [str(error)]
    assert all(place.startswith(str(path)) for place in places)


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1), st.sampled_from([None, 1]))
def test_whatever_json_holds_is_read_back(tmp_path_factory, rows, indent):
    objects = [{"inputs": a, "targets": b} for a, b in rows]
    lines = (json.dumps(x, ensure_ascii=False, indent=indent) for x in objects)
    path = tmp_path_factory.getbasetemp() / "any.json"
    for text in ("\n".join(lines), json.dumps(objects, indent=indent)):
        path.write_bytes(text.encode())
        assert texts(path) == rows


def test_line_aligned_files(tmp_path):
    (tmp_path / "a,1.en").write_bytes("one\r\n\r\nstray\rreturn\u2028here".encode())
    (tmp_path / "a.de").write_text("eins\nzwei\ndrei\n")
    both = f"{tmp_path}/a,1.en,{tmp_path}/a.de"
    assert texts(both) == [("one", "eins"), ("", "zwei"), ("stray\rreturn\u2028here", "drei")]
    (tmp_path / "a.de").write_text("eins\n\ndrei\n\n  \n")
    assert texts(both) == [("one", "eins"), ("", ""), ("stray\rreturn\u2028here", "drei")]
    (tmp_path / "a.de").write_text("eins\n")
    with pytest.raises(InputError, match=r"a\.de ends at line 1,"):
        texts(both)


def test_stray_and_no_break_spaces_change_no_token_and_no_label(tiny):
    stray, clean = " red\xa0cat  ", "red cat"
    bert = {"vocab.file": shared("reference/upstream/bert/vocab.txt"), "vocab.layout": "plain"}
    bert |= {"warm_start.preset": "bert-tiny", "data.max_input_len": 16}
    bert["heads.labels"] = ["dog", clean]
    for name, settings in (("seq2seq", tiny), ("classification", bert)):
        task, _ = pipeline.load_task(task=name, settings=settings)
        one, other = (Row({"inputs": x, "targets": x}, "here") for x in (stray, clean))
        assert task.encode(one, targets=True) == task.encode(other, targets=True)


def test_tfrecords_by_glob_packed_or_not(tmp_path):
    write_records(tmp_path / "part-0", ROWS[:1])
    write_records(tmp_path / "part-1", ROWS[1:], "GZIP")
    assert texts(f"tfrecord:{tmp_path}/part-*") == ROWS
    assert len(texts(shared("data/pegasus/data.tfrecord"))) > 1


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_tfrecord_cut_anywhere_in_its_last_record_is_refused(tmp_path, compression):
    path = tmp_path / "a.tfrecord"
    write_records(path, ROWS[:2], compression)
    start = 20 if compression else path.stat().st_size + 1
    write_records(path, ROWS, compression)
    whole = path.read_bytes()
    for size in range(start, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(
            InputError, match=r"not a whole|gzip" if compression else "record 3: not a"
        ):
            texts(path)


def test_a_locally_built_tfds_dataset_is_read_trained_on_and_evaluated(tmp_path, monkeypatch, tiny):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    tfds.dataset_builders.store_as_tfds_dataset(
        name="word_pairs",
        version="1.0.0",
        features=tfds.features.FeaturesDict(
            {"inputs": tfds.features.Text(), "targets": tfds.features.Text()}
        ),
        split_datasets={"train": list(enumerate(PAIRS))},
        data_dir=str(tmp_path),
        disable_shuffling=True,
    )
    expected = [(row["inputs"], row["targets"]) for row in PAIRS]
    assert texts("tfds:word_pairs-train") == expected
    assert texts("tfds:word_pairs-train-shard_2-take_3") == expected[:6:2]
    with pytest.raises(InputError, match=r"no split 'test'\. The dataset has train"):
        texts("tfds:word_pairs-test")
    with pytest.raises(InputError, match="TFDS cannot find 'no_such_pairs'"):
        texts("tfds:no_such_pairs-train")
    result = pipeline.train(
        tmp_path / "run",
        "tfds:word_pairs-train",
        eval_data="tfds:word_pairs-train-take_5",
        settings=tiny | {"train.steps": 1, "model.dropout": 0},
    )
    assert result["best"]["examples"] == 5


def test_a_list_is_joined_as_input_and_kept_apart_as_references():
    row = Row({"source": ["One.", "Two."], "n": 7}, "here")
    assert (row.text("source"), row.texts("source")) == ("One. Two.", ["One.", "Two."])
    assert (row.text("n"), row.get("other")) == ("7", None)
    assert texts([{"inputs": Decimal("1.50"), "targets": "b"}]) == [("1.50", "b")]
    with pytest.raises(InputError, match="'targets' holds null or NaN"):
        texts([{"inputs": "a", "targets": float("nan")}])


GOOD = b'{"inputs": "a", "targets": "b"}\n'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", b"inputs\ttargets\n" + b"a\tb\n" * 35 + b"lonely\n", "line 37: 1 field"),
        ("a.csv", b'inputs,targets\n"a\nb",c\nd,e,f\n', "line 4: 3 field"),
        ("a.csv", b'inputs,targets\na,b\n"never closed,c\nd,e\n', "line 3: cannot be parsed"),
        ("a.csv", b"inputs,inputs\na,b\n", "two columns are named 'inputs'"),
        ("a.csv", b"text,summary\na,b\n", "no column 'inputs'. It has 'text', 'summary'"),
        (
            "a.csv",
            "inputs,targets\né,b\n".encode() + b"caf\xe9,c\n",
            "line 3: not UTF-8.*--encoding",
        ),
        ("a.csv", "inputs,targets\nпривет,b\n".encode("cp1251"), "line 2: not UTF-8"),
        ("a.jsonl", (GOOD * 2).decode().encode("utf-16") + b"{", "line 3: not UTF-16"),
        ("a.csv", "inputs,targets\n".encode("utf-16-le"), "line 1: a NUL character"),
        ("a.csv", b"inputs,targets,n\na,b,1\nTotal,,1\n", "line 3: this looks like a sum"),
        ("a.csv", b"inputs\ntwo, three\none\nfour\n", "line 2: 2 field"),
        ("a.csv", b"PK\3\4\0\0", "looks like .xlsx"),
        ("a.xlsx", b"inputs,targets\n", "not an xlsx workbook"),
        ("a.parquet", b"PAR1 cut short", "not a Parquet file"),
        ("a.json", b'[\n{"inputs": "a"},\n]', "line [23]: not JSON"),
        ("a.json", b'[{"inputs": "a", "targets": "b"}, 7]', "item 2: not a JSON object"),
        ("a.jsonl", b'{"inputs": "a", "inputs": "b"}', "line 1: .*'inputs' occurs twice"),
        ("a.jsonl", GOOD + b"\n{oops}\n", "line 3: not JSON"),
        (
            "a.jsonl",
            GOOD + b'{"inputs": "a", "targets": null}',
            "line 2: column 'targets' holds null",
        ),
        ("a.jsonl", b'{"inputs": "a", "targets": []}', "line 1: column 'targets' is an empty list"),
        ("a.jsonl", b'{"inputs": "\\ud800", "targets": "b"}', "line 1: .* not valid Unicode"),
        ("a.jsonl", b"[" * 100_000, "line 1: not JSON"),
        ("a.jsonl", b'{"a":' + b"[" * 100 + b"]" * 100 + b"}", "line 1: nested over the limit"),
        ("a.jsonl.gz", gzip.compress(GOOD * 1000)[:-20], "damaged gzip"),
        ("a.txt", b"one\n", "Give two line-aligned files"),
        ("a.txt", b"inputs\ttargets\r\na\tb\r\n", "has columns, between tabs. Write tsv:"),
        ("a.json", b'{"inputs": ["a", "b"], "targets": ["x", "y"]}', "holds whole columns"),
        ("a.tsv", b'"inputs"\t"targets"\n"say \\"hi\\""\t"b"\n', "line 2: cannot be parsed"),
        ("a.dat", GOOD, "Write FORMAT:"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as raised:
        texts(tmp_path / name)
    assert name in str(raised.value)


def test_bad_rows_are_skipped_only_on_request_and_counted(tmp_path):
    path, settings = (
        tmp_path / "a.csv",
        BERT | {"runtime.name": "distribute", "runtime.eager": True},
    )
    path.write_text("inputs,targets\ncat,1\nlonely\ndog,many\nbird,3\na,b,c\n")
    with pytest.raises(InputError, match="line 3"):
        pipeline.train(tmp_path / "run", path, task="regression", settings=settings)
    skipping = {"files.skip_bad_rows": True, "runtime.name": "distribute", "runtime.eager": True}
    run = pipeline.train(
        tmp_path / "run", path, eval_data=path, task="regression", settings=settings | skipping
    )
    assert (run["skipped_rows"], run["best"]["skipped_rows"], run["best"]["examples"]) == (3, 3, 2)
    scores = pipeline.score(tmp_path / "run", path, settings=skipping)
    assert [line.get("skipped", "").partition(": ")[0][-6:] for line in scores] == [
        "",
        "line 3",
        "line 4",
        "",
        "line 6",
    ]
    with pytest.raises(InputError, match="line 3"):
        pipeline.evaluate(tmp_path / "run", path)
    with pytest.raises(InputError, match=r"Every row is bad\. .*no column 'text'"):
        pipeline.evaluate(
            tmp_path / "run", path, settings=skipping | {"data.inputs_column": "text"}
        )


def test_a_row_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_lines, "MAX_ROW_CHARACTERS", 100)
    (tmp_path / "a.jsonl").write_bytes(GOOD + b"x" * 101)
    with pytest.raises(InputError, match="line 2: longer than the limit"):
        texts(tmp_path / "a.jsonl")
    with pytest.raises(InputError, match="row 1: column 'inputs' is longer than the limit"):
        texts([{"inputs": "x" * 16_000_001}])


def test_reading_does_not_hold_the_file(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text((json.dumps({"inputs": "word " * 2000}) + "\n") * 3000)
    tracemalloc.start()
    count = sum(1 for _ in read_rows(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3000
    assert peak < path.stat().st_size / 5
