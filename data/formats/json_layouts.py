"""Finds the rows in a JSON document that is one object: SQuAD's, or a list under one key."""

from collections.abc import Iterator
from typing import Any

from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.nested import is_conversation
from seqsmith.data.row import Row

# An object with one of these keys is an example, whatever lists it holds.
_INPUT_KEYS = frozenset({"inputs", "context", "words"})
# So is one that has a text under one of these. A document about its rows would say `title`.
_TEXT_KEYS = _INPUT_KEYS | {"text", "sentence", "question", "input", "document", "article"}
_IF_ONE_ROW = "If it is one row, name it .jsonl."


def is_squad(value: Any) -> bool:
    articles = value.get("data") if isinstance(value, dict) else None
    first = articles[0] if isinstance(articles, list) and articles else None
    paragraphs = first.get("paragraphs") if isinstance(first, dict) else None
    return isinstance(paragraphs, list) and all(
        isinstance(x, dict) and "qas" in x for x in paragraphs[:1]
    )


def squad_rows(document: dict[str, Any], path: str) -> Iterator[Row | InputError]:
    """Yields a flat row for each question of SQuAD 1.1 or 2.0."""
    number = 0
    for a, article in enumerate(document["data"], 1):
        for p, paragraph in enumerate(_listed(article, "paragraphs", f"{path}, article {a}"), 1):
            for question in _listed(paragraph, "qas", f"{path}, article {a}, paragraph {p}"):
                number += 1
                yield _question_row(article, paragraph, question, f"{path}, question {number}")


def _listed(parent: Any, key: str, place: str) -> list[Any]:
    if not (isinstance(parent, dict) and isinstance(parent.get(key), list)):
        raise InputError(f"{place}: no list {key!r}, which SQuAD's format has there. Add it.")
    return parent[key]


def _question_row(
    article: dict[str, Any], paragraph: dict[str, Any], question: Any, place: str
) -> Row | InputError:
    if not isinstance(question, dict):
        return InputError(f"{place}: not a JSON object. Fix or remove it.")
    values = {"title": article.get("title", "")}
    values |= {key: value for key, value in paragraph.items() if key != "qas"} | question
    if "answers" in question or question.get("is_impossible") is True:
        answers = [] if question.get("is_impossible") is True else question["answers"]
        if not (isinstance(answers, list) and all(isinstance(x, dict) for x in answers)):
            return InputError(f"{place}: 'answers' is not a list of objects. Fix or remove it.")
        values["answers"] = {key: [x.get(key) for x in answers] for key in ("text", "answer_start")}
    return Row(values, place)


def key_of_rows(document: dict[str, Any], path: str) -> tuple[str, list[Any]] | None:
    """Returns the dotted key of the one list of rows, with that list. None if there is no list."""
    if _INPUT_KEYS & document.keys() or _has_own_text(document):
        return None
    level = list(document.items())
    while level:
        lists = [(key, value) for key, value in level if _holds_rows(value)]
        if len(lists) > 1:
            keys = ", ".join(f"{key!r:.60}" for key, _ in lists[:10])
            raise InputError(
                f"{path} holds several lists of rows: {keys}. Save each as a file. {_IF_ONE_ROW}"
            )
        if lists:
            warn_once(f"The rows of {path} are those under {lists[0][0]!r:.60}. {_IF_ONE_ROW}")
            return lists[0]
        inner = [(key, value) for key, value in level if isinstance(value, dict)]
        level = [(f"{key}.{name}", x) for key, value in inner for name, x in value.items()]
    return None


def _has_own_text(document: dict[str, Any]) -> bool:
    """Returns whether the object has a text, or a list of words, under a key of examples."""
    words = document.get("words") or document.get("tokens")
    is_sentence = isinstance(words, list) and all(isinstance(word, str) for word in words)
    return is_sentence or any(isinstance(document.get(key), str) for key in _TEXT_KEYS)


def _holds_rows(value: Any) -> bool:
    is_listed = isinstance(value, list) and any(isinstance(item, dict) for item in value)
    return is_listed and not is_conversation(value)


def refuse_whole_columns(document: dict[str, Any], path: str) -> None:
    """Refuses an object whose values are a table's columns, which would pass for one row."""
    if _has_own_text(document):
        return
    several = {
        key: value
        for key, value in document.items()
        if isinstance(value, list | dict) and len(value) > 1 and not is_conversation(value)
    }
    shapes = [len(x) if isinstance(x, list) else frozenset(x) for x in several.values()]
    # pandas keys each column by the numbers of the rows.
    is_indexed = any(isinstance(x, dict) and all(map(str.isdigit, x)) for x in several.values())
    lists = [key for key, value in several.items() if isinstance(value, list)]
    if len(set(shapes)) < len(shapes) or is_indexed or len(lists) == len(document) == 1:
        raise InputError(
            f"{path} is one object that holds whole columns or tables. Save its rows as an "
            f'array, as pandas does with orient="records". {_IF_ONE_ROW}'
        )
    if lists:
        warn_once(
            f"{path} is read as one row, though {lists[0]!r:.60} is a list. If that is a whole "
            "column, save the rows as an array of objects."
        )
