"""CoNLL-style columns, and SQuAD's nested JSON."""

import csv
import gzip
import io
import json

import pytest

from seqsmith.data import InputError
from seqsmith.data.formats import text_lines
from seqsmith.data.readers import FilesConfig, SkipBadRows, read_rows
from tests.support import shared

SENTENCES = [
    (["#", "1", "in", "Zürich", "#", '"'], ["O", "O", "O", "B-LOC", "O", "O"]),
    (["#tbt", ",", "Ann", "Lee"], ["O", "O", "B-PER", "I-PER"]),
]
LINES = {
    "two columns": lambda n, word, tag: [word, tag],
    "CoNLL-2003": lambda n, word, tag: [word, "NN", "B-NP", tag],
    "numbered": lambda n, word, tag: [n, word, tag],
    "Universal NER": lambda n, word, tag: [n, word, tag, "-", "someone"],
    "GermEval": lambda n, word, tag: [n, word, tag, "O"],
}


def table(form):
    lines = [["-DOCSTART-", "-X-", "-X-", "O"], [], ["# newdoc"], ["# id = 5"]]
    for words, tags in SENTENCES:
        lines.append([f"# text = {' '.join(words)}"])
        pairs = enumerate(zip(words, tags, strict=True), 1)
        lines += [*(LINES[form](str(n), *pair) for n, pair in pairs), []]
    return lines


def sentences(data, *names):
    rows = read_rows(FilesConfig(column_names=names).read(data))
    return [(row["words"], row.get("tags")) for row in rows]


@pytest.mark.parametrize("form", LINES)
@pytest.mark.parametrize("separator", [" ", "\t", "   "])
@pytest.mark.parametrize(
    ("name", "encoding", "ending"),
    [("a.conll", "utf-8", "\n"), ("a.IOB2.gz", "utf-8-sig", "\r\n"), ("a.bio", "utf-16", " \r\n")],
)
def test_words_and_tags_are_found_in_each_form(tmp_path, form, separator, name, encoding, ending):
    content = ending.join(map(separator.join, table(form))).rstrip().encode(encoding)
    (tmp_path / name).write_bytes(gzip.compress(content) if ".gz" in name else content)
    assert sentences(tmp_path / name) == SENTENCES


@pytest.mark.parametrize("form", LINES)
def test_a_spreadsheet_may_pad_and_quote_the_columns(tmp_path, form):
    text = io.StringIO()
    csv.writer(text, delimiter="\t").writerows([*x, *[""] * (5 - len(x))] for x in table(form))
    (tmp_path / "a.txt").write_bytes(text.getvalue().replace("\n,\t", '\n","\t').encode("cp1252"))
    assert sentences(f"conll:{tmp_path}/a.txt") == SENTENCES


def test_conllu_gives_parts_of_speech_for_its_words_alone(tmp_path):
    words = [("1-2", "du", "_"), ("1", "de", "ADP"), ("2", "le", "DET"), ("2.1", "_", "_")]
    words.append(("3", "10 000", "NUM"))
    lines = ["\t".join([n, word, "_", tag, tag.lower(), *"_0___"]) for n, word, tag in words]
    (path := tmp_path / "a.conllu").write_text("# sent_id = 1\n" + "\n".join(lines))
    assert sentences(path) == [(["de", "le", "10 000"], ["ADP", "DET", "NUM"])]
    assert sentences(path, "_", "words", "_", "_", "tags", *"_____")[0][1] == ["adp", "det", "num"]
    with pytest.raises(InputError, match="has 10 columns, but --column_names names 2"):
        sentences(path, "words", "tags")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# a comment\n#\nhi\n\nthere", [(["#", "hi"], None), (["there"], None)]),
        ("1 O\n2 O\n", [(["1", "2"], ["O", "O"])]),
        ("1\thi\n2\tthere\n", [(["hi", "there"], None)]),
        ("# id 7\tdomain=en\nhi _ _ O\n", [(["hi"], ["O"])]),
        ("word\ttag\nhi\tINTJ\n\n#\tSYM\n", [(["hi"], ["INTJ"]), (["#"], ["SYM"])]),
        ("# only a comment\n", []),
    ],
)
def test_lines_that_could_be_taken_two_ways(tmp_path, text, expected):
    (tmp_path / "a.iob").write_text(text)
    assert sentences(tmp_path / "a.iob") == expected


@pytest.mark.parametrize("bad", ["New York", "#", "a\tb\tO"])
def test_a_line_of_another_width_spoils_only_its_sentence(tmp_path, bad):
    (path := tmp_path / "a.conll").write_text(f"a\tO\n{bad}\nb\tO\n\nc\tO\n")
    with pytest.raises(InputError, match=r"line 2: \d column\(s\), but most lines have 2"):
        sentences(path)
    assert sentences(SkipBadRows(path)) == [(["c"], ["O"])]


def test_universal_ner_loses_no_word():
    path = shared("data/uner/en_ewt-ud-dev.iob2.gz")
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")
    expected = [tuple(line.split("\t")[1:3]) for line in lines if line[:1].isdigit()]
    found = sentences(path)
    assert len(found) == sum(line.startswith("# sent_id") for line in lines)
    assert [pair for words, tags in found for pair in zip(words, tags, strict=True)] == expected


CONTEXT = "Zoë left at noon."
NOON = [{"text": "noon", "answer_start": 12}, {"text": "at noon", "answer_start": 9}]
QUESTIONS = [
    {"id": "a", "question": "When?", "answers": NOON},
    {
        "id": "b",
        "question": "Why?",
        "answers": [],
        "is_impossible": True,
        "plausible_answers": NOON,
    },
    {"id": "c", "question": "Who?"},
]
SQUAD = {
    "version": "v2.0",
    "data": [{"title": "T", "paragraphs": [{"context": CONTEXT, "qas": QUESTIONS}]}],
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_squad_gives_a_flat_row_for_each_question(tmp_path, indent, encoding, monkeypatch):
    # SQuAD's training file is one line, and longer than any row may be.
    monkeypatch.setattr(text_lines, "MAX_ROW_CHARACTERS", 100)
    text = json.dumps(SQUAD, indent=indent, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    keys = ("id", "title", "question", "context", "answers")
    assert [tuple(map(row.get, keys)) for row in read_rows(tmp_path / "a.json")] == [
        ("a", "T", "When?", CONTEXT, {"text": ["noon", "at noon"], "answer_start": [12, 9]}),
        ("b", "T", "Why?", CONTEXT, {"text": [], "answer_start": []}),
        ("c", "T", "Who?", CONTEXT, None),
    ]


def test_a_fault_in_squad_is_placed(tmp_path):
    paragraphs = [{"context": "a", "qas": [QUESTIONS[0], {"answers": "noon"}]}, {"context": "b"}]
    (path := tmp_path / "a.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))
    with pytest.raises(InputError, match="question 2: 'answers' is not a list"):
        list(read_rows(path))
    with pytest.raises(InputError, match="article 1, paragraph 2: no list 'qas'"):
        list(read_rows(SkipBadRows(path)))


def test_xquad_has_its_published_number_of_questions():
    assert sum(1 for _ in read_rows(shared("data/xquad/xquad.en.json.gz"))) == 1190
