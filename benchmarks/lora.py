"""Compares LoRA with full fine-tuning and with PEFT: memory, speed and outputs. It needs Linux.

python benchmarks/lora.py --data FOLDER --peers PYTHON --scratch FOLDER [PART ...]

The data folder holds scitldr/train.jsonl.gz, and the peers' Python has torch, transformers and
peft. Each part prints a line of JSON. `agreement` reads the adapters that `lora` and `peft` leave
in the scratch folder.
"""

import argparse
import dataclasses
import json
import os
import pathlib
import shutil
import sys
from typing import Any

os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "NO_GCE_CHECK": "true"}

import numpy as np
import tensorflow as tf
from speed.watch import Watched, watch
from speed.workloads import MAX_INPUT_LEN, MAX_TARGET_LEN, scitldr, write_rows

from seqsmith.data.row import Row
from seqsmith.model_fns.core.context import Context, PassOptions
from seqsmith.model_fns.core.lora import Adaptation
from seqsmith.pipeline.checkpoints.families.detect import open_source
from seqsmith.pipeline.export import for_peft
from seqsmith.pipeline.jobs.loading import Model, open_model

PARTS = ("lora", "recomputed", "full", "peft", "agreement")
LENGTHS = {"data.max_input_len": MAX_INPUT_LEN, "data.max_target_len": MAX_TARGET_LEN}
ROWS_SCORED = 2
WARM_UP_STEPS = 2


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Trains for one epoch over the rows in `scratch`, with dropout. It scores in float32."""

    model: str
    peers: str
    scratch: pathlib.Path
    rank: int
    batch_size: int
    runtime: str
    precision: str

    @property
    def rows(self) -> pathlib.Path:
        return self.scratch / "rows.jsonl"

    def lora(self) -> dict[str, float]:
        return self._train("lora", "--lora_rank", self.rank)

    def recomputed(self) -> dict[str, float]:
        return self._train("recomputed", "--lora_rank", self.rank, "--set=train.recompute=true")

    def full(self) -> dict[str, float]:
        return self._train("full")

    def peft(self) -> dict[str, float]:
        flags = ("--rank", self.rank, "--batch_size", self.batch_size)
        return costs(self._run_peer("train", "peft", *flags, "--precision", self.precision))

    def agreement(self) -> dict[str, float]:
        """Returns the largest differences between the log-probabilities of a row's target."""
        rows = [json.loads(line) for line in self.rows.read_text().splitlines()[:ROWS_SCORED]]
        ours = open_model(self.scratch / "lora", None, {})
        theirs = open_model(self.scratch / "peft", None, LENGTHS)
        shutil.rmtree(self.scratch / "exported", ignore_errors=True)
        for_peft.write(ours, str(self.scratch / "exported"))
        flags = ("--other_adapter", self.scratch / "peft", "--rows", ROWS_SCORED)
        in_peft = self._run_peer("score", "exported", *flags).lines[0]
        merged = log_probs(ours, rows, dict(ours.weights()))
        frozen, factors = ours.adapted.unmerged(), ours.adapted.trained()
        scale = ours.adapted.config.scale
        beside = Adaptation(frozen=frozenset(), adapters={}, scale=scale, dropout=0, base="")
        pairs = {
            "merged_and_unmerged": (merged, log_probs(ours, rows, frozen | factors, beside)),
            "with_and_without_adapter": (merged, log_probs(ours, rows, frozen)),
            "our_adapter_in_peft": (merged, in_peft["adapter"]),
            "its_adapter_here": (log_probs(theirs, rows, dict(theirs.weights())), in_peft["other"]),
        }
        return {name: float(np.abs(np.subtract(*pair)).max()) for name, pair in pairs.items()}

    def _train(self, name: str, *flags: object) -> dict[str, float]:
        folder = self.scratch / name
        shutil.rmtree(folder, ignore_errors=True)
        command = [
            *(sys.executable, "-m", "seqsmith.pipeline", "train", "--model_dir", folder),
            *("--init_checkpoint", self.model, "--train_data", self.rows, "--train_epochs", 1),
            *("--batch_size", self.batch_size, "--precision", self.precision),
            *("--runtime", self.runtime),
            *(f"--set={key}={value}" for key, value in LENGTHS.items()),
        ]
        run = watch([*command, *flags], folder / "metrics.jsonl")
        size = sum(path.stat().st_size for path in folder.glob("model.ckpt-*"))
        return costs(run) | {"checkpoint_mb": round(size / 1e6, 1)}

    def _run_peer(self, action: str, adapter: str, *flags: object) -> Watched:
        command = [
            *(self.peers, pathlib.Path(__file__).with_name("lora_peer.py"), action),
            *("--model", self.model, "--data", self.rows, "--adapter", self.scratch / adapter),
            *("--max_input_len", MAX_INPUT_LEN, "--max_target_len", MAX_TARGET_LEN),
        ]
        return watch([*command, *flags])


def costs(run: Watched) -> dict[str, float]:
    """Returns a run's peak memory, and its real tokens per second after the first steps."""
    tokens = sum(line["tokens"] for line in run.lines[WARM_UP_STEPS:])
    speed = tokens / (run.times[-1] - run.times[WARM_UP_STEPS - 1])
    return {"peak_gib": round(run.peak_gib, 2), "tokens_per_second": round(speed)}


def log_probs(
    model: Model, rows: list[Any], weights: dict[str, Any], adaptation: Adaptation | None = None
) -> list[float]:
    task, found = model.job.task, []
    constants = {name: tf.constant(value) for name, value in weights.items()}
    context = Context(constants, PassOptions(adaptation=adaptation))
    for row in rows:
        encoded = task.encode(Row(row, "the benchmark"), targets=True)
        batch = {name: tf.constant([encoded[name]], tf.int32) for name in ("inputs", "targets")}
        found.append(float(task.score(context, batch)["log_prob"][0]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"Any of {', '.join(PARTS)}.")
    parser.add_argument("--data", type=pathlib.Path, required=True)
    parser.add_argument("--peers", required=True)
    parser.add_argument("--scratch", type=pathlib.Path, required=True)
    parser.add_argument("--model", default="hf:google/flan-t5-base")
    parser.add_argument("--runtime", default="estimator", choices=("estimator", "distribute"))
    parser.add_argument("--precision", default="float32", choices=("float32", "bfloat16"))
    for name, default in {"rank": 8, "batch_size": 2, "steps": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    if set(given.parts) - set(PARTS) or given.steps <= WARM_UP_STEPS:
        parser.error(f"Choose parts among {PARTS}, and more than {WARM_UP_STEPS} steps.")
    source = open_source(given.model, None)
    _ = source.checkpoint  # The conversion, which is done once, is no part of a run.
    given.scratch.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(
        source.location,
        given.peers,
        given.scratch,
        given.rank,
        given.batch_size,
        given.runtime,
        given.precision,
    )
    rows = scitldr(given.data, "train", given.steps * given.batch_size, "summarize: ")
    write_rows(benchmark.rows, rows)
    for part in given.parts:
        print(json.dumps({"part": part} | getattr(benchmark, part)()), flush=True)


if __name__ == "__main__":
    main()
