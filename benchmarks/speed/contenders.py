"""The command line of each program that predicts, in each of its settings."""

import itertools
import os
from dataclasses import dataclass

from bench import PROGRAMS, Bench, Command
from conversions import to_ctranslate2, to_onnxruntime, to_our_export
from models import Model
from workloads import MAX_INPUT_LEN, MAX_TARGET_LEN

CORES = len(os.sched_getaffinity(0))
# These make beam search score and stop as CTranslate2's does, which cannot force a last token.
_COMMON_RULES = (
    *("decode.beam_alpha=1", "decode.beam_start=0", "decode.early_stopping=true"),
    "decode.forced_last_id=null",
    # Removing the space before a full stop would hide a token from the count.
    "vocab.clean_up_spaces=false",
)


@dataclass(frozen=True)
class Contender:
    """One of `programs/with_*.py`, in one setting. `program` is its name in the tables."""

    program: str
    setting: str
    command: Command

    @property
    def name(self) -> str:
        return f"{self.program}, {self.setting}"


@dataclass(frozen=True)
class Case:
    """What all contenders are asked to do. `beam_size` is None for a classifier."""

    bench: Bench
    model: Model
    beam_size: int | None
    batch_size: int = 16

    def settings(self, precision: str) -> list[str]:
        """Returns Seqsmith's settings, as KEY=VALUE."""
        of_engine = [f"eval.precision={precision}", f"eval.batch_size={self.batch_size}"]
        return of_engine + self._model_settings()

    def seqsmith(self, precision: str, *flags: str) -> Contender:
        """Returns Seqsmith with its default runtime."""
        command = self._ours("estimator", self.model.folder, self.settings(precision))
        return Contender("Seqsmith", precision, [*command, *flags])

    def predictor(self, precision: str) -> Contender:
        """Returns a `Predictor`, which gives all results at once, as the peers' calls do."""
        command = self.seqsmith(precision, "--predictor").command
        return Contender("Seqsmith", f"{precision}, Predictor", command)

    def seqsmith_runtime(self, runtime: str) -> Contender:
        settings = [*self.settings("float32"), f"runtime.name={runtime}"]
        command = self._ours(runtime, self.model.folder, settings)
        return Contender("Seqsmith", f"float32, {runtime}", command)

    def seqsmith_export(self) -> Contender:
        flags = as_flags(self._model_settings())
        folder = to_our_export(self.bench, self.model, f"beam-{self.beam_size}", flags)
        command = self._ours("estimator", folder, [f"eval.batch_size={self.batch_size}"])
        return Contender("Seqsmith", "float32, ONNX export", command)

    def transformers(self) -> Contender:
        return Contender("transformers", "float32", self._theirs("with_transformers.py"))

    def ctranslate2(self, precision: str) -> list[Contender]:
        converted = to_ctranslate2(self.bench, self.model, precision)
        command = [*self._theirs("with_ctranslate2.py"), "--converted", converted]
        contenders = []
        for in_flight, is_packed in itertools.product(self._batches_in_flight(), (True, False)):
            setting = f"{precision}, {in_flight} in flight, {'packed' if is_packed else 'unpacked'}"
            switch = ["env", f"CT2_PACKED_GEMM={int(is_packed)}"]
            flags = ["--precision", precision, "--in_flight", in_flight]
            contenders.append(Contender("CTranslate2", setting, [*switch, *command, *flags]))
        return contenders

    def onnxruntime(self) -> list[Contender]:
        converted = to_onnxruntime(self.bench, self.model)
        command = [*self._theirs("with_onnxruntime.py"), "--converted", converted]
        return [
            Contender("ONNX Runtime", f"int8, {count} in flight", [*command, "--in_flight", count])
            for count in self._batches_in_flight()
        ]

    def _batches_in_flight(self) -> list[int]:
        """Returns the ways to use the cores: all on one batch, or each on a batch of its own."""
        return [1] if self.batch_size == 1 else sorted({1, CORES})

    def _model_settings(self) -> list[str]:
        settings = [f"data.max_input_len={MAX_INPUT_LEN}"]
        if self.beam_size:
            settings.append(f"decode.beam_size={self.beam_size}")
            settings += [f"decode.max_decode_len={MAX_TARGET_LEN}", *_COMMON_RULES]
        return settings

    def _ours(self, runtime: str, checkpoint: object, settings: list[str]) -> Command:
        program = [self.bench.pythons[runtime], PROGRAMS / "with_seqsmith.py"]
        return [*program, "--checkpoint", checkpoint, *as_flags(settings)]

    def _theirs(self, program: str) -> Command:
        return [
            *(self.bench.peers, PROGRAMS / program, "--model", self.model.folder),
            *("--batch_size", self.batch_size, "--beam_size", self.beam_size or 1),
            *("--max_input_len", MAX_INPUT_LEN, "--max_decode_len", MAX_TARGET_LEN),
        ]


def as_flags(settings: list[str]) -> list[str]:
    return [f"--set={setting}" for setting in settings]
