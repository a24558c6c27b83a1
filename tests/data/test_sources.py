"""Globs, folders, standard input, nested values, and files that lack a header."""

import gzip
import hashlib
import io
import json
import sys

import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import tensorflow as tf

from seqsmith import pipeline
from seqsmith.data import InputError, Row, files
from seqsmith.data.formats.records import untransformed
from seqsmith.data.readers import (
    FilesConfig,
    SkipBadRows,
    first_rows,
    read_rows,
    reading_key,
    require_readable,
    source_files,
)
from seqsmith.data.row import class_names
from seqsmith.data.sources import absolute_source, extra_for
from tests.support import run, write_jsonl


def rows(data, *names):
    return [dict(row) for row in read_rows(FilesConfig(column_names=names).read(data))]


def column(data, name="inputs"):
    return [row.text(name) for row in read_rows(data)]


def write(path, text):
    path.write_bytes(text.encode())
    return path


def write_stream(path, table):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def write_sheet(path, lines):
    book = openpyxl.Workbook()
    for line in lines:
        book.active.append(line)
    book.save(path)
    return path


def write_record(path, text):
    example = tf.train.Example()
    example.features.feature["inputs"].bytes_list.value.append(text.encode())
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(example.SerializeToString())


WRITERS = {
    "jsonl": lambda path, text: write_jsonl(path, [{"inputs": text}]),
    "json": lambda path, text: write(path, json.dumps([{"inputs": text}])),
    "csv": lambda path, text: write(path, f"id,inputs\r\n1,{text}\r\n"),
    "tsv.gz": lambda path, text: path.write_bytes(gzip.compress(f"inputs\n{text}".encode())),
    "txt": write,
    "fasta": lambda path, text: write(path, f">x\n{text}"),
    "conll": lambda path, text: write(path, f"{text} O"),
    "xlsx": lambda path, text: write_sheet(path, [["inputs"], [text]]),
    "parquet": lambda path, text: pyarrow.parquet.write_table(pa.table({"inputs": [text]}), path),
    "arrow": lambda path, text: write_stream(path, pa.table({"inputs": [text]})),
    "feather": lambda path, text: pyarrow.feather.write_feather(pa.table({"inputs": [text]}), path),
    "tfrecord": write_record,
}


@pytest.mark.parametrize("extension", WRITERS)
def test_a_glob_or_a_folder_is_read_in_sorted_order(tmp_path, extension, caplog):
    for text in "CAB":
        WRITERS[extension](tmp_path / f"part-{text}.{extension}", text)
    for litter in (f"._part-A.{extension}", f"~$part-A.{extension}", "README.txt", "_SUCCESS"):
        write(tmp_path / litter, "\0")
    name = "words" if extension == "conll" else "inputs"
    for source in (tmp_path, tmp_path / f"part-*.{extension}", tmp_path / "*part-*"):
        assert column(absolute_source(str(source)), name) == ["A", "B", "C"]
    assert [path.split("part-")[-1][0] for path in source_files(tmp_path)] == ["A", "B", "C"]
    assert not caplog.text


def test_a_folder_names_what_it_leaves_out_and_refuses_a_mixture(tmp_path, caplog):
    with pytest.raises(InputError, match="holds no data file"):
        column(tmp_path)
    write_jsonl(tmp_path / "train.jsonl", [{"inputs": "a"}])
    write_jsonl(tmp_path / "test.jsonl", [{"inputs": "b"}])
    write(tmp_path / "more.jsonl.zst", "")
    (tmp_path / "old").mkdir()
    assert column(tmp_path) == ["b", "a"]
    assert all(x in caplog.text for x in ("more.jsonl.zst", ": old.", "several splits"))
    write(tmp_path / "c.csv", "inputs\nc")
    with pytest.raises(InputError, match=r"several kinds: \.csv, \.jsonl, \.zst.*\*\.jsonl"):
        column(tmp_path)
    assert column(f"csv:{tmp_path}") == ["c"]
    with pytest.raises(InputError, match="No file matches"):
        column(tmp_path / "*.tsv")
    assert column(write(tmp_path / "c[1].csv", "inputs\nliteral")) == ["literal"]


def test_two_globs_give_pairs_of_aligned_files(tmp_path):
    for name in ("2.en", "1.en", "1.de", "2.de"):
        write(tmp_path / name, name)
    both = f"{tmp_path}/*.en,{tmp_path}/*.de"
    assert rows(both) == [{"inputs": f"{n}.en", "targets": f"{n}.de"} for n in (1, 2)]
    write(tmp_path / "3.en", "")
    with pytest.raises(InputError, match=r"3 file\(s\) of inputs and 2 of targets"):
        rows(both)


@pytest.mark.parametrize("extension", ["jsonl", "csv", "txt", "xlsx", "parquet", "tfrecord"])
def test_standard_input_can_be_read_again(tmp_path, monkeypatch, extension):
    WRITERS[extension](tmp_path / "a", "é")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / "a").read_bytes())))
    source = absolute_source(f"{extension.replace('txt', 'lines')}:-")
    assert column(source) == column(source) == ["é"]
    assert next(read_rows(source)).place.startswith("<stdin>, ")
    with pytest.raises(InputError, match=r"Write lines:- .* jsonl:-"):
        column("-")


def test_a_files_fault_is_found_without_a_task(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"inputs": "a"}\n{oops\n')
    with pytest.raises(InputError, match="line 2: not JSON"):
        require_readable(path)
    require_readable(path, 1)
    require_readable(skipping := SkipBadRows(path))
    assert not skipping.skipped
    with pytest.raises(InputError, match="There are no rows"):
        require_readable(write(path, "\n"))
    with pytest.raises(InputError, match=r"Write lines:.*two\.en"):
        require_readable(write(tmp_path / "two.en", "a\n"))


def test_a_files_fault_is_reported_before_the_models(tmp_path):
    path, absent = write(tmp_path / "a.jsonl", "{oops"), tmp_path / "no model"
    with pytest.raises(InputError, match="line 1: not JSON"):
        list(pipeline.predict(absent, path))
    with pytest.raises(InputError, match="line 1: not JSON"):
        pipeline.train(tmp_path / "run", path, init_checkpoint=absent)


def test_the_command_predicts_each_cell_of_a_piped_column(trained):
    words = ("predict", "--checkpoint", trained, "--data", "csv:-", "--keep_columns", "inputs")
    done = run(*words, "--max_decode_len", 2, input='inputs\r\ncat\r\n""\r\ninputs\r\ndog\r\n')
    cells = [json.loads(line)["inputs"] for line in done.stdout.splitlines()]
    assert cells == ["cat", "", "inputs", "dog"], done.stderr


LABEL = {"_type": "ClassLabel", "names": ["no", "yes"]}
FEATURES = {
    "inputs": {"_type": "Value", "dtype": "string"},
    "label": LABEL,
    "old": {"_type": "Sequence", "feature": LABEL},
    "new": {"_type": "List", "feature": LABEL},
    "spans": [{"kind": LABEL}],
}
LABELLED = {"inputs": "a", "label": -1, "old": [1], "new": [0], "spans": [{"kind": 1}]}


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_class_names_come_from_the_files_metadata(tmp_path, name):
    metadata = {"huggingface": json.dumps({"info": {"features": FEATURES}})}
    table, path = pa.Table.from_pylist([LABELLED], metadata=metadata), tmp_path / name
    write_stream(path, table) if "arrow" in name else pyarrow.parquet.write_table(table, path)
    (row,) = read_rows(first_rows(path, 1))
    assert dict(row) == LABELLED
    assert {class_names(row, x) for x in ("Label", "old", "new", "spans.kind")} == {("no", "yes")}
    assert class_names(row, "inputs") == class_names(row, "label.0") == ()


def test_a_saved_dataset_is_read_in_the_order_of_its_state(tmp_path):
    (folder := tmp_path / "train").mkdir()
    for text in "abc":
        write_stream(folder / f"{text}.arrow", pa.table({"inputs": [text], "label": [1]}))
    write(
        folder / "state.json",
        json.dumps({"_data_files": [{"filename": f"{x}.arrow"} for x in "ca"]}),
    )
    write(folder / "dataset_info.json", json.dumps({"features": FEATURES}))
    assert column(folder) == ["c", "a"]
    assert class_names(next(read_rows(folder)), "label") == ("no", "yes")
    assert source_files(folder)[-1].endswith("dataset_info.json")
    assert extra_for(str(folder)) == "parquet"
    write(tmp_path / "dataset_dict.json", '{"splits": ["train"]}')
    assert column(tmp_path) == ["c", "a"]
    write(tmp_path / "dataset_dict.json", '{"splits": ["train", "test"]}')
    with pytest.raises(InputError, match=r"2 splits\. Name one: .*/train, .*/test"):
        column(tmp_path)
    (folder / "a.arrow").write_bytes((folder / "a.arrow").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"a\.arrow is cut short"):
        column(folder)


def test_tfds_tells_the_classes_of_labels_and_of_tags(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    label = tfds.features.ClassLabel(names=["O", "B-X"])
    features = {"label": label, "tags": tfds.features.Sequence(label), "text": {"en": tf.string}}
    tfds.dataset_builders.store_as_tfds_dataset(
        name="tagged_words",
        version="1.0.0",
        features=tfds.features.FeaturesDict(features),
        split_datasets={"train": [(0, {"label": -1, "tags": [1, 0], "text": {"en": "a"}})]},
        data_dir=str(tmp_path),
    )
    (row,) = read_rows("tfds:tagged_words-train")
    assert (row["label"], row["tags"], row.text("text.en")) == (-1, [1, 0], "a")
    assert (class_names(row, "label"), class_names(row, "tags")) == (("0", "1"), ("O", "B-X"))


def test_common_crawl_is_split_as_pegasus_splits_it():
    assert untransformed("common_crawl-train") == "c4/en-train"
    assert untransformed("common_crawl-validation") == "c4/en-validation[50%:]"
    assert untransformed("common_crawl-test-take_5") == "c4/en-validation[50%:]-take_5"


def test_a_dotted_path_reaches_a_nested_value():
    row = Row({"pair": {"en": "a", "v1.2": {"de": "b"}}, "x.y": 1, "x": {"y": 2}}, "here")
    assert (row["Pair.EN"], row["pair.v1.2.de"], row["x.y"]) == ("a", "b", 1)
    assert "pair.fr" not in row and row.get("pair.en.0") is None
    with pytest.raises(InputError, match=r"It has 'pair\.en', 'pair\.v1\.2\.de'"):
        row.text("inputs")
    with pytest.raises(InputError, match=r"nested values, not text.* such as 'pair\.en'"):
        row.text("pair")


def test_a_conversation_gets_advice_that_can_be_followed():
    turns = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant")]
    row = Row({"messages": turns}, "here")
    for name in ("inputs", "messages"):
        with pytest.raises(InputError, match=r"messages\.-2\.content .*messages\.-1\.content"):
            row.text(name)
    assert [row.text(f"messages.{x}content") for x in ("-2.", "-1.", "")] == ["u", "a", "s u a"]
    assert "messages.3.content" not in row


TWO = [{"inputs": "a", "targets": "x"}, {"inputs": "b", "targets": "y"}]
COLUMNS = {"inputs": ["a", "b"], "targets": ["x", "y"]}


@pytest.mark.parametrize(
    "document",
    [
        {"version": 2, "tags": ["p", "q"], "data": TWO},
        {"result": {"count": 2, "items": TWO}},
        {"schema": {"fields": [{"name": "inputs"}]}, "data": TWO},
    ],
)
def test_the_one_list_of_rows_in_a_document_is_found(tmp_path, document):
    compact = json.dumps(document)
    for text in (compact, json.dumps(document, indent=1), compact.replace("[", "[\r\n")):
        assert rows(write(tmp_path / "a.json", text)) == TWO


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"source": "desk", **COLUMNS}, "holds whole columns"),
        ({"about": {"by": "desk", "year": 2, "n": 3}, "notes": [], **COLUMNS}, "whole columns"),
        ({"source": "desk", "inputs": {"0": "a", "1": "b"}}, "holds whole columns"),
        ({"first": TWO[0], "second": TWO[1], "note": ""}, "holds whole columns"),
        ({"train": TWO, "test": TWO}, "several lists of rows: 'train', 'test'"),
    ],
)
def test_a_document_of_columns_or_of_several_tables_is_refused(tmp_path, document, message):
    with pytest.raises(InputError, match=message):
        rows(write(tmp_path / "a.json", json.dumps(document)))
    assert rows(write(tmp_path / "a.jsonl", json.dumps(document))) == [document]
    assert reading_key(tmp_path / "a.json") != reading_key(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    "row",
    [
        {"inputs": "a", "targets": ["x", "y"], "scores": [1, 2], "spans": [{"start": 0}]},
        {"id": 1, "words": ["a", "b"], "tags": ["O", "O"]},
        {"translation": {"en": "a", "de": "b"}},
        {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]},
    ],
)
def test_a_lone_row_stays_a_row(tmp_path, row, caplog):
    assert rows(write(tmp_path / "a.json", json.dumps(row))) == [row]
    assert not caplog.text


def test_a_lone_object_that_may_hold_a_column_is_announced(tmp_path, caplog):
    assert len(rows(write(tmp_path / "a.json", '{"by": "desk", "inputs": ["a", "b"]}'))) == 1
    assert "is read as one row, though 'inputs' is a list" in caplog.text


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
@pytest.mark.parametrize("empty", ['""', ""])
@pytest.mark.parametrize("header", ["inputs\r\n", ""])
def test_every_cell_of_a_single_column_is_a_row(tmp_path, name, empty, header):
    cells = ["---", empty, "inputs", empty, empty, "a; b", "Total"]
    path = write(tmp_path / name, header + "\r\n".join(cells) + "\r\n\r\n")
    found = rows(path) if header else rows(path, "inputs")
    assert [row["inputs"] for row in found] == ["---", "", "inputs", "", "", "a; b", "Total"]


def test_a_single_column_keeps_its_header_and_its_last_cell(tmp_path):
    assert column(write(tmp_path / "a.csv", 'inputs\na\n""\n')) == ["a", ""]
    assert column(write(tmp_path / "a.csv", "inputs\na; b\nc; d\n")) == ["a; b", "c; d"]
    sheet = write_sheet(tmp_path / "a.xlsx", [["inputs"], ["a"], [], ["inputs"], [""]])
    assert column(sheet) == ["a", "", "inputs"]


def test_a_row_of_empty_cells_inside_a_table_is_named(tmp_path, caplog):
    assert rows(write(tmp_path / "end.csv", "inputs,targets\na,x\n\nb,y\n,\n")) == TWO
    assert not caplog.text
    assert rows(write(tmp_path / "a.csv", "inputs,targets\na,x\n,\nb,y\n")) == TWO
    assert "line 3 has only empty cells" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "# id,inputs\n1,a\n2,b\n",
        "#id,inputs\n1,a\n2,b\n",
        "# Exported today\n# id;inputs\r\nx;a\r\ny;b\r\n",
        "# row number,inputs\none,a\ntwo,b\n",
        "# Exported,today\nid,inputs\n1,a\n2,b\n",
    ],
)
def test_a_header_may_start_with_a_hash(tmp_path, text):
    path = write(tmp_path / "a.csv", text)
    assert column(path) == ["a", "b"]
    assert "id" not in text or len(column(path, "id")) == 2


def test_column_names_stand_in_for_a_header(tmp_path, caplog):
    path = write(tmp_path / "a.csv", '"3",""\n"2"," Late, again"\n')
    expected = [{"label": "3", "text": ""}, {"label": "2", "text": " Late, again"}]
    assert rows(path, "label", "text") == expected
    assert (
        rows(write_sheet(tmp_path / "a.xlsx", [[3], [2, " Late, again"]]), "label", "text")
        == expected
    )
    with pytest.raises(InputError, match=r"no column 'inputs'.* --column_names a,b,c"):
        column(write(tmp_path / "b.csv", "1,a\n2,b\n"))
    with pytest.raises(InputError, match=r"line 1: 2 field\(s\), but --column_names has 3"):
        rows(path, "a", "b", "c")
    with pytest.raises(InputError, match=r"two columns are named 'x'.* --column_names"):
        rows(write(tmp_path / "b.tsv", "x\tx\n"))
    assert "line 1 may be a header or a title, but is read as a row" in caplog.text
    assert rows(write(tmp_path / "c.csv", "Label,Text\n3,\n"), "label", "text") == expected[:1]
    assert "line 1 names the columns" in caplog.text
    named = [FilesConfig(column_names=names).read(path) for names in (("a", "b"), ("b", "a"))]
    assert reading_key(named[0]) != reading_key(named[1])
    with pytest.raises(InputError, match="must be different names"):
        FilesConfig(column_names=("a", "A"))


def test_a_remembered_digest_that_was_cut_short_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(files, "_COARSEST_TICK_SECONDS", -10)
    path = str(write(tmp_path / "a", "text"))
    files.remembered_digest(path)
    (note,) = (tmp_path / "cache/digests").iterdir()
    note.write_bytes(b"")
    assert files.remembered_digest(path) == hashlib.sha256(b"text").hexdigest()
