"""The benchmark's training jobs, and how Seqsmith and transformers run each."""

import pathlib
import shutil
from dataclasses import dataclass

from bench import PROGRAMS, Bench
from contenders import as_flags
from models import DISTILBERT, T5, Model
from watch import Watched, watch
from workloads import MAX_INPUT_LEN, MAX_TARGET_LEN, Row, multi30k, scitldr, sst2, write_rows


@dataclass(frozen=True)
class Training:
    """One epoch over `rows`. `max_target_len` is 0 for a classifier."""

    bench: Bench
    model: Model
    name: str
    rows: list[Row]
    batch_size: int
    max_input_len: int
    max_target_len: int
    other_settings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Rewriting the file at each run would make it look new to the cache of tokenised data.
        write_rows(self.path, self.rows)

    @property
    def path(self) -> pathlib.Path:
        return self.bench.scratch / f"rows/{self.name}.jsonl"

    @property
    def task(self) -> str:
        return "seq2seq" if self.max_target_len else "classification"

    def settings(self) -> list[str]:
        """Returns Seqsmith's settings, as KEY=VALUE."""
        settings = [f"train.batch_size={self.batch_size}", *self.other_settings]
        settings.append(f"data.max_input_len={self.max_input_len}")
        if self.max_target_len:
            settings.append(f"data.max_target_len={self.max_target_len}")
        return settings

    def with_seqsmith(self, runtime: str, *flags: str, resume: bool = False) -> Watched:
        folder = self.bench.scratch / "run"
        if not resume:
            shutil.rmtree(folder, ignore_errors=True)
        command = [
            *(*self.bench.seqsmith("train", runtime), "--runtime", runtime, "--model_dir", folder),
            *("--init_checkpoint", self.model.folder, "--train_data", self.path),
            *("--task", self.task),
        ]
        return watch([*command, *as_flags(self.settings()), *flags], folder / "metrics.jsonl")

    def with_transformers(self, precision: str, batch_size: int) -> Watched:
        command = [
            *(self.bench.peers, PROGRAMS / "train_transformers.py", "--model", self.model.folder),
            *("--data", self.path, "--batch_size", batch_size, "--precision", precision),
            *("--max_input_len", self.max_input_len, "--max_target_len", self.max_target_len),
        ]
        return watch(command)

    def operations_per_token(self) -> float:
        """Counts those of the products in a forward and a backward pass, without padding."""
        tokens = operations = 0
        for row in self.rows:
            inputs = self.model.length(row.inputs, self.max_input_len)
            targets = self.model.length(row.targets, self.max_target_len)
            tokens += inputs + targets
            operations += 3 * self.model.operations(inputs, targets)
        return operations / tokens


def summaries(bench: Bench) -> Training:
    batch_size = bench.size(8, quick=1)
    rows = scitldr(bench.data, "train", bench.size(10, quick=4) * batch_size, T5.prefix)
    return Training(bench, T5, "SciTLDR", rows, batch_size, MAX_INPUT_LEN, MAX_TARGET_LEN)


def packed_translations(bench: Bench) -> Training:
    rows = list(multi30k(bench.data, bench.size(400, quick=24)))
    batch_size = bench.size(8, quick=1)
    return Training(bench, T5, "Multi30k", rows, batch_size, 128, 128, ("train.pack=true",))


def sentiments(bench: Bench) -> Training:
    batch_size = bench.size(32, quick=4)
    rows = sst2(bench.data, "train", bench.size(20, quick=4) * batch_size)
    settings = ("optimizer.name=adam_weight_decay",)
    return Training(bench, DISTILBERT, "SST-2", rows, batch_size, 128, 0, settings)
