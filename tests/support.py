"""What several test files share."""

import json
import os
import pathlib
import pkgutil
import random
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from seqsmith.data import Feature
from seqsmith.model_fns import Loss, Mean, Task, Weight
from seqsmith.model_fns.estimator import has_estimator
from seqsmith.pipeline.checkpoints.huggingface.folder import HubUnreachable, download
from seqsmith.pipeline.cli.arguments import Arguments
from seqsmith.pipeline.cli.entry import COMMANDS, parse_flags

ROOT = pathlib.Path(__file__).parent.parent
RUNTIMES = ["estimator", "distribute"] if has_estimator() else ["distribute"]
IS_2_15 = tf.__version__.startswith("2.15.")
# The default in tests that are not marked `estimator`, so that CI's two versions cover both.
USUAL_RUNTIME = "estimator" if IS_2_15 else "distribute"

_WORDS = ["red", "green", "blue", "cat", "dog", "bird", "runs", "sleeps", "sings", "here"]
_random = random.Random(0)
_sentences = [_random.sample(_WORDS, 2 + number % 5) for number in range(40)]
PAIRS = [
    {"inputs": text, "targets": " ".join(text.split()[::-1][: 1 + number % 4])}
    for number, text in enumerate(dict.fromkeys(map(" ".join, _sentences)))
][:32]


def runtime_cases(exhaustive=None):
    """Both runtimes as parameters. CI leaves out the one that `exhaustive` names."""
    marks = {"estimator": [pytest.mark.estimator], "distribute": [pytest.mark.newest_tensorflow]}
    if exhaustive:
        marks[exhaustive].append(pytest.mark.exhaustive)
    return [pytest.param(name, marks=marks[name]) for name in marks]


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(relative):
    """A path under the folder of reference files, which lies beside the checkout."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        unavailable(f"the reference file {path} is missing")
    return path


def hub_folder(model):
    try:
        return pathlib.Path(download(f"hf:{model}"))
    except HubUnreachable as error:
        unavailable(str(error))


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read_jsonl(path):
    return [json.loads(line) for line in pathlib.Path(path).read_text().splitlines()]


def tensors(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def assert_same_tensors(one, other, atol):
    one, other = tensors(one), tensors(other)
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_allclose(one[name], other[name], atol=atol, rtol=0, err_msg=name)


def summaries(folder):
    """From tag to {step: value}."""
    found = {}
    for path in sorted(pathlib.Path(folder).glob("events.*")):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                if value.HasField("tensor"):
                    found.setdefault(value.tag, {})[event.step] = tf.make_ndarray(
                        value.tensor
                    ).item()
    return found


def command(*words, settings=None):
    assignments = [f"--set={key}={value}" for key, value in (settings or {}).items()]
    return [sys.executable, "-m", "seqsmith.pipeline", *map(str, words), *assignments]


def run(*words, settings=None, **options):
    line = command(*words, settings=settings)
    return subprocess.run(line, capture_output=True, text=True, timeout=600, cwd=ROOT, **options)


def results(*words, settings=None):
    """What a command would print, from a run in this process."""
    words = command(*words, settings=settings)[3:]
    name = next(name for name in COMMANDS if name.split() == words[: len(name.split())])
    chosen = COMMANDS[name]
    arguments = Arguments.of(chosen, parse_flags(chosen, words[len(name.split()) :]))
    function = pkgutil.resolve_name(f"seqsmith.pipeline.cli.commands.{chosen.function}")
    return list(function(arguments))


def contents(folder):
    return {path: path.read_bytes() for path in pathlib.Path(folder).rglob("*") if path.is_file()}


class Line(Task):
    """Fits y = x . slope + offset. Its graph is small, so whole runs take a moment."""

    def features(self):
        return {"x": Feature("float32", (2,)), "y": Feature("float32", target=True)}

    def weights(self):
        return {"slope": Weight((2, 1), stddev=0.1), "offset": Weight((1,))}

    def predict(self, context, batch):
        x = context.dropout(tf.cast(batch["x"], context.dtype), self.dropout, "x")
        y = tf.matmul(x, context.weight("slope"))[:, 0] + context.weight("offset")
        return {"y": tf.cast(y, tf.float32)}

    def measure(self, context, batch):
        error = self.predict(context, batch)["y"] - batch["y"]
        return {"squared": Loss(tf.square(error)), "absolute": Mean(tf.abs(error))}

    dropout = 0.0


class NoisyLine(Line):
    dropout = 0.2


POINTS = [{"x": [i / 7 - 1, (i * 5 % 13) / 6 - 1], "y": 2 * (i / 7 - 1) + 0.5} for i in range(13)]
