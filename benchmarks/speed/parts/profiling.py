"""Where Seqsmith's time goes, by kind of op."""

import itertools
import pathlib
import sys

from bench import PROGRAMS, Bench
from contenders import Case
from models import BART, DISTILBERT_SST2, T5
from tables import print_table
from trainings import packed_translations, sentiments, summaries
from watch import watch
from workloads import scitldr, sst2, write_rows

_OPERATORS_SHOWN = 6


def tensorflow_profile(bench: Bench) -> None:
    def measure(*arguments: object) -> dict[str, float]:
        return watch([sys.executable, PROGRAMS / "profile_tensorflow.py", *arguments]).lines[0]

    cases = {}
    for job in (summaries(bench), packed_translations(bench), sentiments(bench)):
        name = f"Training {job.model.name} on {job.name}"
        cases[name] = ["train", job.task, job.model.folder, job.path, *job.settings()]
    job = summaries(bench)
    settings = [*job.settings(), f"train.batch_size={bench.size(16, quick=1)}"]
    name = f"Greedy decoding with {T5.name}, float32"
    cases[name] = ["predict", job.task, T5.folder, job.path, *settings]

    rows = {}
    for name, arguments in cases.items():
        with bench.attempt(name):
            shares = measure("shares", *arguments)
            rows[name] = {part.capitalize(): f"{share:.0%}" for part, share in shares.items()}
    print_table("Shares of the time in TensorFlow", rows)

    grappler = measure("grappler", "train", job.task, job.model.folder, job.path, *job.settings())
    print(
        f"With all of Grappler on, a training step takes {grappler['later_step_ratio']:.2f} times "
        f"as long, and the first takes {grappler['first_step_delay']:.0f} s longer.\n",
        flush=True,
    )


def int8_profile(bench: Bench) -> None:
    cases = {}
    for model, beam_size in itertools.product((T5, BART), (1, 4)):
        examples = scitldr(bench.data, "dev", bench.size(32), model.prefix)
        name = f"{model.name}, {'greedy' if beam_size == 1 else f'beam {beam_size}'}"
        cases[name] = Case(bench, model, beam_size), examples
    examples = sst2(bench.data, "dev", bench.size(256))
    cases["DistilBERT"] = Case(bench, DISTILBERT_SST2, beam_size=None, batch_size=32), examples

    rows = {}
    for name, (case, examples) in cases.items():
        with bench.attempt(f"int8 profile of {name}"):
            path = write_rows(bench.scratch / "rows/profiled.jsonl", examples)
            rows[name] = {"Operators": _largest_shares(case, path)}
    print_table("Shares of the time in ONNX Runtime, int8", rows)


def _largest_shares(case: Case, path: pathlib.Path) -> str:
    program = [sys.executable, PROGRAMS / "profile_onnx.py"]
    [shares] = watch([*program, case.model.folder, path, *case.settings("int8")]).lines
    largest = dict(itertools.islice(shares.items(), _OPERATORS_SHOWN))
    largest["others"] = 1 - sum(largest.values())
    return ", ".join(f"{name} {share:.0%}" for name, share in largest.items())
