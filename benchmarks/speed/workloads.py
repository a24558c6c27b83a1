"""The benchmark's model and rows, and how much arithmetic they need."""

import gzip
import itertools
import json
import pathlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import huggingface_hub
import sentencepiece

Pair = tuple[str, str]


@dataclass(frozen=True)
class Workload:
    """A JSON Lines file, the tokens kept of each side, and each row's two lengths."""

    path: pathlib.Path
    limits: tuple[int, int]
    lengths: list[tuple[int, int]]


class Model:
    """t5-small, as a folder that all three programs read."""

    def __init__(self) -> None:
        wanted = ["*config.json", "tokenizer.json", "spiece.model", "model.safetensors"]
        self.folder = pathlib.Path(
            huggingface_hub.snapshot_download("google-t5/t5-small", allow_patterns=wanted)
        )
        self._config = json.loads((self.folder / "config.json").read_text())
        self._pieces = sentencepiece.SentencePieceProcessor(str(self.folder / "spiece.model"))

    def length(self, text: str, limit: int) -> int:
        return min(len(self._pieces.encode(text)) + 1, limit)

    def workload(self, path: pathlib.Path, pairs: list[Pair], limits: tuple[int, int]) -> Workload:
        lengths = [(self.length(a, limits[0]), self.length(b, limits[1])) for a, b in pairs]
        return Workload(write_pairs(path, pairs), limits, lengths)

    def operations(self, inputs: int, targets: int) -> int:
        """In the products of one example's forward pass, without padding."""
        hidden, ffn, layers, vocab = map(
            self._config.get, ("d_model", "d_ff", "num_layers", "vocab_size")
        )
        dense = (inputs + targets) * hidden * (6 * hidden + 2 * ffn)
        attention = 2 * hidden * (inputs**2 + inputs * targets + targets**2 // 2)
        return 2 * (layers * (dense + attention) + targets * hidden * vocab)


def write_pairs(path: pathlib.Path, pairs: Iterable[Pair]) -> pathlib.Path:
    with path.open("w") as file:
        file.writelines(json.dumps({"inputs": a, "targets": b}) + "\n" for a, b in pairs)
    return path


def scitldr(data: pathlib.Path, split: str, count: int) -> list[Pair]:
    with gzip.open(data / f"scitldr/{split}.jsonl.gz") as file:
        rows = map(json.loads, itertools.islice(file, count))
        return [("summarize: " + " ".join(row["source"]), row["target"][0]) for row in rows]


def multi30k(data: pathlib.Path, count: int) -> Iterator[Pair]:
    """The training set, from its start again if more rows are wanted than it has."""
    english, german = (
        gzip.decompress((data / f"multi30k/train.{language}.gz").read_bytes()).splitlines()
        for language in ("en", "de")
    )
    for source, target in itertools.islice(
        itertools.cycle(zip(english, german, strict=True)), count
    ):
        yield f"translate English to German: {source.decode()}", target.decode()
