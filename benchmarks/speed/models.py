"""The benchmark's models: their files, their tokens, and how much arithmetic they need."""

import functools
import json
import pathlib
from dataclasses import dataclass
from typing import Any

import huggingface_hub.utils
import tokenizers

huggingface_hub.utils.disable_progress_bars()

_FILES = ["*config.json", "tokenizer.json", "spiece.model", "vocab.*", "merges.txt"]


@dataclass(frozen=True)
class Model:
    """A model of the hub. `prefix` is the text that asks it for a summary."""

    name: str
    repository: str
    prefix: str = ""

    @functools.cached_property
    def folder(self) -> pathlib.Path:
        """The downloaded files, which every program reads."""
        path = huggingface_hub.snapshot_download(
            self.repository, allow_patterns=[*_FILES, "model.safetensors"], ignore_patterns="*/*"
        )
        return pathlib.Path(path)

    @functools.cached_property
    def _config(self) -> dict[str, int]:
        return json.loads((self.folder / "config.json").read_text())

    @functools.cached_property
    def _tokenizer(self) -> Any:
        tokenizer = tokenizers.Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        # From tokenizers 1.0 on, a `Tokenizer` must be compiled before it can encode.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def length(self, text: str, limit: int) -> int:
        """Returns the number of a text's tokens, special ones included, up to `limit`."""
        return min(len(self._tokenizer.encode(text).ids), limit)

    def operations(self, inputs: int, targets: int) -> int:
        """Counts those of the products in T5's or DistilBERT's forward pass over one example."""
        if self._config["model_type"] == "distilbert":
            hidden, ffn, layers = map(self._config.get, ("dim", "hidden_dim", "n_layers"))
            keys_and_values = layers * inputs * 2 * hidden**2
            # A classifier needs the last layer's output for the first token only.
            outputs = (layers - 1) * inputs + 1
            return 2 * (keys_and_values + outputs * 2 * hidden * (hidden + ffn + inputs))
        hidden, ffn, layers, vocab = map(
            self._config.get, ("d_model", "d_ff", "num_layers", "vocab_size")
        )
        dense = (inputs + targets) * hidden * (6 * hidden + 2 * ffn)
        attention = 2 * hidden * (inputs**2 + inputs * targets + targets**2 // 2)
        return 2 * (layers * (dense + attention) + targets * hidden * vocab)


T5 = Model("t5-small", "google-t5/t5-small", "summarize: ")
BART = Model("bart-base", "facebook/bart-base")
DISTILBERT = Model("distilbert", "distilbert/distilbert-base-uncased")
DISTILBERT_SST2 = Model(
    "distilbert-sst-2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
)
