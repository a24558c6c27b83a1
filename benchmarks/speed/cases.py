"""The cases of the benchmark. Each gives, for each contender, a function that runs it once."""

import functools
import itertools
import pathlib
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from watch import Watched, watch
from workloads import Model, Workload, multi30k, scitldr

HERE = pathlib.Path(__file__).parent
_UNSTEADY_STEPS = 3
_TRAIN_BATCH, _DECODE_BATCH = 8, 16


class Result(NamedTuple):
    """`rate` and `operations` are for each second, after the start. `first` is the wait for it."""

    rate: float
    operations: float
    precision: str
    first: float
    whole: float
    peak_gib: float
    outputs: tuple[str, ...]


Contenders = dict[str, Callable[[], Result]]


@dataclass(frozen=True)
class Cases:
    """`pythons` has the interpreter of each runtime, and `peers` that of the peers."""

    model: Model
    data: pathlib.Path
    scratch: pathlib.Path
    pythons: dict[str, str]
    peers: str

    def summaries(self) -> Workload:
        pairs = scitldr(self.data, "train", 16 * _TRAIN_BATCH)
        return self.model.workload(self.scratch / "summaries.jsonl", pairs, (256, 48))

    def translations(self) -> Workload:
        pairs = list(multi30k(self.data, 600))
        return self.model.workload(self.scratch / "translations.jsonl", pairs, (128, 128))

    def abstracts(self) -> Workload:
        # Sorted by length for all: it suits each best, and results then come batch by batch.
        pairs = scitldr(self.data, "dev", 5 * _DECODE_BATCH)
        pairs.sort(key=lambda pair: -self.model.length(pair[0], 256))
        return self.model.workload(self.scratch / "abstracts.jsonl", pairs, (256, 48))

    def training(self) -> Contenders:
        rows = self.summaries()
        return self._our_trainers(rows, _TRAIN_BATCH) | self._their_trainers(rows, _TRAIN_BATCH)

    def packing(self) -> Contenders:
        rows = self.translations()
        packed = self._our_trainers(rows, _TRAIN_BATCH, "--pack")
        log = self.train("distribute", rows, "--pack", "--train_steps=1").log
        size = round(
            _TRAIN_BATCH * len(rows.lengths) / int(re.search(r"packed into (\d+)", log)[1])
        )
        print(f"{_TRAIN_BATCH} packed rows hold {size} examples, which is the others' batch.\n")
        unpacked = self._our_trainers(rows, size)["Seqsmith, distribute"]
        return (
            packed | {"Seqsmith, distribute, unpacked": unpacked} | self._their_trainers(rows, size)
        )

    def decoding(self, beams: int) -> Contenders:
        rows, converted = self.abstracts(), self.scratch / "ctranslate2"
        if not converted.exists():
            converter = pathlib.Path(self.peers).with_name("ct2-transformers-converter")
            line = [converter, "--model", self.model.folder, "--output_dir", converted]
            subprocess.run(line, check=True, capture_output=True)

        def decode(command: list[object]) -> Result:
            run = watch([*command, f"--beam_size={beams}", f"--batch_size={_DECODE_BATCH}"])
            operations = [
                self.model.operations(inputs, beams * self.model.length(line["prediction"], 48))
                for (inputs, _), line in zip(rows.lengths, run.lines, strict=True)
            ]
            return _result(run, [1] * len(operations), operations, _DECODE_BATCH, "float32")

        commands = {
            f"Seqsmith, {runtime}": [
                *self._ours(runtime, "predict", rows),
                *("--checkpoint", self.model.folder, "--data", rows.path),
            ]
            for runtime in self.pythons
        }
        commands["transformers"] = self._theirs("transformers", rows)
        commands["CTranslate2"] = [*self._theirs("ctranslate2", rows), "--converted", converted]
        return {name: functools.partial(decode, line) for name, line in commands.items()}

    def train(self, runtime: str, rows: Workload, *flags: str, resume: bool = False) -> Watched:
        folder = self.scratch / "run"
        if not resume:
            shutil.rmtree(folder, ignore_errors=True)
        line = [*self._ours(runtime, "train", rows), "--model_dir", folder, *flags]
        line += ["--init_checkpoint", self.model.folder, "--train_data", rows.path]
        return watch(line, folder / "metrics.jsonl")

    def _our_trainers(self, rows: Workload, size: int, *flags: str) -> Contenders:
        def once(runtime: str) -> Result:
            run = self.train(runtime, rows, f"--batch_size={size}", "--train_epochs=1", *flags)
            return self._trained(run, rows, re.search("bfloat16|float32", run.log)[0])

        return {f"Seqsmith, {name}": functools.partial(once, name) for name in self.pythons}

    def _their_trainers(self, rows: Workload, size: int) -> Contenders:
        def once(precision: str, grouped: bool) -> Result:
            line = [*self._theirs("train", rows), f"--batch_size={size}"]
            line += ["--bfloat16"] * (precision == "bfloat16") + ["--grouped"] * grouped
            return self._trained(watch([*line, "--output", self.scratch / "peer"]), rows, precision)

        return {
            f"transformers, {precision}{', grouped' * grouped}": functools.partial(
                once, precision, grouped
            )
            for precision, grouped in itertools.product(("bfloat16", "float32"), (False, True))
        }

    def _trained(self, run: Watched, rows: Workload, precision: str) -> Result:
        forward = sum(itertools.starmap(self.model.operations, rows.lengths))
        for_each_token = 3 * forward / sum(map(sum, rows.lengths))
        tokens = [line["tokens"] for line in run.lines]
        return _result(
            run, tokens, [n * for_each_token for n in tokens], _UNSTEADY_STEPS, precision
        )

    def _ours(self, runtime: str, command: str, rows: Workload) -> list[object]:
        line = [self.pythons[runtime], "-m", "seqsmith.pipeline", command, f"--runtime={runtime}"]
        return [*line, "--max_input_len", rows.limits[0], "--max_target_len", rows.limits[1]]

    def _theirs(self, job: str, rows: Workload) -> list[object]:
        line = [
            self.peers,
            HERE / "peers.py",
            job,
            "--model",
            self.model.folder,
            "--data",
            rows.path,
        ]
        return [*line, "--input_len", rows.limits[0], "--target_len", rows.limits[1]]


def _result(
    run: Watched, work: list[float], operations: list[float], skipped: int, precision: str
) -> Result:
    seconds = run.times[-1] - run.times[skipped - 1]
    rates = (sum(amounts[skipped:]) / seconds for amounts in (work, operations))
    outputs = tuple(line["prediction"] for line in run.lines if "prediction" in line)
    return Result(*rates, precision, run.times[0], run.seconds, run.peak_gib, outputs)
