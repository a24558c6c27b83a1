"""Writes originals.json: what BERT and PEGASUS report on real TensorFlow 1.15.5.

Run it as `python record_originals.py ../shared/reference`, with a Python 3.7 that has that version
and the packages that PEGASUS imports.
"""

import json
import pathlib
import subprocess
import sys
import tempfile

import published
import tensorflow as tf


def python(words, folder):
    return subprocess.check_output([sys.executable, *words], cwd=folder, text=True)


def record(reference, folder):
    published.unpack(reference, folder)
    python(published.bert_evaluation_command(reference, folder), folder)
    model = folder / "reference"
    published.copy_checkpoint(reference / "upstream/pegasus", 700, model)
    python(published.pegasus_command(reference, folder, "evaluate", model), folder / "pegasus")
    loss = python(published.pegasus_command(reference, folder, "loss", model), folder / "pegasus")
    return {
        "tensorflow": tf.__version__,
        "bert": published.bert_results(folder / "evaluated"),
        "pegasus": json.loads(loss),
        "pegasus_predictions": published.pegasus_predictions(model, 700),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        recorded = record(pathlib.Path(sys.argv[1]).resolve(), pathlib.Path(scratch))
    path = pathlib.Path(__file__).with_name("originals.json")
    path.write_text(json.dumps(recorded, indent=2) + "\n")
