"""Keeps a corpus's files, models and results in one folder, so that nothing is done twice."""

import functools
import hashlib
import json
import pathlib
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from experiments import Corpus, Settings
from splits import Rows

from seqsmith import pipeline
from seqsmith.data.files import write_atomically

Record = dict[str, Any]

_QUICK_ROWS = 24


def read_jsonl(path: pathlib.Path) -> list[Any]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def _write_jsonl(path: pathlib.Path, values: Iterable[Any]) -> None:
    write_atomically(str(path), "".join(json.dumps(value) + "\n" for value in values))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


class Workspace:
    """Trains and predicts for one corpus. Its results are the lines of `results.jsonl`."""

    def __init__(self, corpus: Corpus, data: pathlib.Path, runs: pathlib.Path, quick: bool) -> None:
        self.corpus = corpus
        self.quick = quick
        # Another teacher gets another folder, so that no table mixes the students of two.
        self.folder = runs.absolute() / f"{corpus.name}-{_digest([corpus.teacher, quick])}"
        self._results = self.folder / "results.jsonl"
        if not self._results.exists():
            (self.folder / "predictions").mkdir(parents=True, exist_ok=True)
            for split, rows in corpus.read(data).items():
                _write_jsonl(self.file(split), rows[:_QUICK_ROWS] if quick else rows)
            self._results.touch()

    def file(self, split: str) -> pathlib.Path:
        return self.folder / f"{split}.jsonl"

    def rows(self, split: str) -> Rows:
        return read_jsonl(self.file(split))

    def records(self, **wanted: Any) -> list[Record]:
        """Returns the results that have these values, oldest first."""
        found = read_jsonl(self._results)
        return [x for x in found if all(x.get(key) == value for key, value in wanted.items())]

    def append(self, record: Record) -> Record:
        with self._results.open("a") as results:
            print(json.dumps(record), file=results)
        print(json.dumps(record), file=sys.stderr)
        return record

    @functools.cached_property
    def teacher(self) -> str:
        """The teacher's checkpoint. If it is to be trained here, the first use does that."""
        given = self.corpus.teacher
        return given if isinstance(given, str) else str(self.train("train", given))

    def train(self, command: str, settings: Settings) -> pathlib.Path:
        """Runs or resumes a command, and returns its model directory.

        Each run has a process of its own, so that no run's time depends on those before it.
        """
        folder = self.folder / f"{command}-{_digest(settings)}"
        finished = folder / "finished"
        if not finished.exists():
            words = [sys.executable, "-m", "seqsmith.pipeline", command, f"--model_dir={folder}"]
            words += [f"--task={self.corpus.task}", f"--train_data={self.file('train')}"]
            for key, value in ({"train.keep_checkpoints": 1} | settings).items():
                words.append(
                    f"--set={key}={value if isinstance(value, str) else json.dumps(value)}"
                )
            if subprocess.run(words, stdout=subprocess.DEVNULL).returncode:
                raise SystemExit(f"The run in {folder} failed, for the reason above.")
            finished.touch()
        return folder

    def predictions(self, checkpoint: str, split: str, *, sampled: bool = False) -> list[str]:
        """Returns the model's outputs with its own decoding settings, or else plain samples."""
        path = self.folder / "predictions" / f"{split}-{_digest([checkpoint, sampled])}.jsonl"
        if not path.exists():
            settings = {"decode.temperature": 1.0, "decode.beam_size": 1} if sampled else {}
            results = pipeline.predict(checkpoint, self.file(split), settings=settings)
            _write_jsonl(path, (result["prediction"] for result in results))
        return read_jsonl(path)


def training_seconds(model_dir: pathlib.Path) -> float:
    """Returns the wall time of a run's training loop, summed over all of its resumes."""
    return sum(record["seconds"] for record in read_jsonl(model_dir / "invocations.jsonl"))
