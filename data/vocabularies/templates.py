"""Translates between a `Template` and the post-processor of a tokenizer.json."""

import re
from collections.abc import Mapping
from typing import Any

from seqsmith.data.vocabularies.library import steps_of
from seqsmith.data.vocabularies.listed import Template


def bert_template(start: str = "[CLS]", end: str = "[SEP]") -> Template:
    return Template(start, (end,), end, (0, 1, 1))


def roberta_template(start: str = "<s>", end: str = "</s>") -> Template:
    return Template(start, (end, end), end, (0, 0, 0, 0))


def read_template(post_processor: Mapping[str, Any] | None) -> Template | None:
    """Returns None if it adds no token. Raises `ValueError` if no `Template` describes it."""
    # ByteLevel only changes offsets.
    steps = [step for step in steps_of(post_processor) if step["type"] != "ByteLevel"]
    if not steps:
        return None
    step, *others = steps
    if step["type"] in ("BertProcessing", "RobertaProcessing") and not others:
        make = bert_template if step["type"] == "BertProcessing" else roberta_template
        return make(step["cls"][0], step["sep"][0])
    if step["type"] == "TemplateProcessing" and not others:
        return _from_items(step)
    raise ValueError(f"its post_processor is {' and '.join(x['type'] for x in steps)}")


def _from_items(step: Mapping[str, Any]) -> Template | None:
    def parse(items: list[dict[str, Any]]) -> tuple[str, list[str], list[int]]:
        """Returns a letter for each item (A, B, or s for a token), the tokens and the types."""
        letters, types = "", []
        tokens: list[str] = []
        for item in items:
            ((kind, fields),) = item.items()
            is_text = kind == "Sequence"
            named = [] if is_text else step["special_tokens"][fields["id"]]["tokens"]
            letters += fields["id"] if is_text else "s" * len(named)
            tokens += named
            types += [fields["type_id"]] * (1 if is_text else len(named))
        return letters, tokens, types

    letters, tokens, types = parse(step["single"])
    if letters == "A":
        return None
    if not re.fullmatch("s?As", letters) or any(types):
        raise ValueError("its post_processor does not put at most one token at each end of a text")
    start, end = tokens[:-1], tokens[-1]
    letters, tokens, types = parse(step["pair"])
    first_start = start[0] if start else None
    if letters == "AB":  # The library's default, for a file that says nothing of pairs.
        return Template(first_start, (end,), end, (0, 1, 1))
    is_framed = tokens[: len(start)] == start and tokens[-1:] == [end]
    first_types, later_types = types[: len(start) + 1], types[len(start) + 1 :]
    if not (re.fullmatch("s" * len(start) + "As*Bs", letters) and is_framed) or any(first_types):
        raise ValueError("its post_processor does not start and end a pair as it does one text")
    return Template(first_start, tuple(tokens[len(start) : -1]), end, tuple(later_types))


def post_processor_of(template: Template, ids: Mapping[str, int]) -> dict[str, Any]:
    """Returns the post-processor that lays out an input so. `ids` has the file's ids."""

    def token(name: str, type_id: int = 0) -> dict[str, Any]:
        return {"SpecialToken": {"id": name, "type_id": type_id}}

    start = [template.start] if template.start else []
    *between_types, second_type, end_type = template.types
    first = [*map(token, start), {"Sequence": {"id": "A", "type_id": 0}}]
    second = [{"Sequence": {"id": "B", "type_id": second_type}}, token(template.end, end_type)]
    names = [*start, *template.between, template.end]
    return {
        "type": "TemplateProcessing",
        "single": [*first, token(template.end)],
        "pair": [*first, *map(token, template.between, between_types), *second],
        "special_tokens": {x: {"id": x, "ids": [ids[x]], "tokens": [x]} for x in names},
    }
