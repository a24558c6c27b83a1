"""Reads each data set as rows of `inputs` and `targets`, in the splits train, dev and test."""

import gzip
import json
import pathlib
import random
from typing import Any

Rows = list[dict[str, Any]]
Splits = dict[str, Rows]

_SENTIMENTS = ("NEGATIVE", "POSITIVE")
_HELD_OUT_SENTENCES = 800
_FEWEST_WORDS_OF_A_SENTENCE = 8


def _lines(path: pathlib.Path) -> list[str]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().removesuffix("\n").split("\n")


def scitldr(data: pathlib.Path) -> Splits:
    def read(split: str) -> Rows:
        rows = map(json.loads, _lines(data / f"scitldr/{split}.jsonl.gz"))
        return [{"inputs": row["source"], "targets": row["target"]} for row in rows]

    return {split: read(split) for split in ("train", "dev", "test")}


def multi30k(data: pathlib.Path) -> Splits:
    def read(name: str) -> Rows:
        english, german = (_lines(data / f"multi30k/{name}.{x}.gz") for x in ("en", "de"))
        return [{"inputs": en, "targets": [de]} for en, de in zip(english, german, strict=True)]

    return {"train": read("train"), "dev": read("val"), "test": read("test_2016_flickr")}


def sst2(data: pathlib.Path) -> Splits:
    """GLUE's test rows have no labels, so its dev rows are the test, and dev comes from train."""

    def read(name: str) -> Rows:
        cells = (line.split("\t") for line in _lines(data / "glue/SST-2" / name)[1:])
        return [{"inputs": text.strip(), "targets": _SENTIMENTS[int(y)]} for text, y in cells]

    train, dev = hold_out_sentences(read("train.tsv.gz"), _HELD_OUT_SENTENCES)
    return {"train": train, "dev": dev, "test": read("dev.tsv")}


def hold_out_sentences(rows: Rows, count: int) -> tuple[Rows, Rows]:
    """Returns the rows to train on, and `count` held-out rows that contain none of those.

    SST-2's training rows are the nested phrases of its sentences, so nearly every row of a random
    sample would contain a training row or lie within one. The rows held out here lie within no
    other row, and all of their phrases leave the training set with them.
    """
    by_text = {" ".join(row["inputs"].split()): row for row in rows}
    inner: set[str] = set()
    outermost = []
    for text in sorted(by_text, key=len, reverse=True):
        if text not in inner:
            outermost.append(text)
            inner |= by_text.keys() & _phrases(text)
    sentences = [text for text in outermost if len(text.split()) >= _FEWEST_WORDS_OF_A_SENTENCE]
    held_out = random.Random(0).sample(sentences, count)
    removed = {phrase for text in held_out for phrase in _phrases(text)}
    kept = [row for row in rows if " ".join(row["inputs"].split()) not in removed]
    return kept, [by_text[text] for text in held_out]


def _phrases(text: str) -> set[str]:
    """Returns every run of consecutive words, including the whole text."""
    words = text.split()
    return {" ".join(words[start:end]) for end in range(len(words) + 1) for start in range(end)}
