"""Chooses 104 real texts with accents, emoji, other scripts, and leading and double spaces."""

import gzip
import json
import pathlib
import re

_EMOJI = re.compile("[\U0001f300-\U0001faff]")


def _lines(path: pathlib.Path) -> list[str]:
    return gzip.decompress(path.read_bytes()).decode().rstrip("\n").split("\n")


def _paragraphs(path: pathlib.Path) -> list[dict]:
    articles = json.loads(gzip.decompress(path.read_bytes()))["data"]
    return [article["paragraphs"][0] for article in articles]


def real_texts(data: pathlib.Path) -> list[str]:
    """Returns the texts. Their sources tidied spaces, so some get a leading or a double one."""
    comments = [line.split("\t")[0] for line in _lines(data / "goemotions/dev.tsv.gz")]
    german = _lines(data / "multi30k/val.de.gz")
    english, chinese = (_paragraphs(data / f"xquad/xquad.{x}.json.gz") for x in ("en", "zh"))
    texts = [
        *[text for text in comments if _EMOJI.search(text)][:24],
        *comments[:16],
        *[text for text in german if not text.isascii()][:24],
        *[paragraph["qas"][0]["question"] for paragraph in chinese][:16],
        *[x["context"] for x in english if len(x["context"]) < 1000][:24],
    ]
    texts = [text.replace(" ", "  ", 1) if n % 8 == 3 else text for n, text in enumerate(texts)]
    return [f" {text}" if n % 8 == 0 else text for n, text in enumerate(texts)]


def target_of(text: str) -> str:
    """Returns a text's first words, as a target to score."""
    return " ".join(text.split()[:8])[:60]


def masked(text: str) -> str:
    """Returns the text with RoBERTa's mask in place of its middle word, or after its only word."""
    words = text.split(" ")
    middle = max(len(words) // 2, 1)
    return " ".join([*words[:middle], "<mask>", *words[middle + 1 :]])
