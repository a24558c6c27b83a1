"""Times BERT's unmodified run_classifier.py under `seqsmith run` and on TensorFlow 1.15.

    python benchmarks/programs.py BERT_FOLDER --original TF1/bin/python --also OTHER/bin/python

Each Python trains 4 layers of 512 on rows of 128 tokens, in turns. The rate of each step is the one
that the program itself logs, and a run counts as the median of those after its third step.
"""

import argparse
import json
import os
import pathlib
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time

MODEL = {"hidden_size": 512, "num_hidden_layers": 4, "num_attention_heads": 8}
MODEL |= {"intermediate_size": 2048, "vocab_size": 30522, "type_vocab_size": 2}
LENGTH, BATCH_SIZE, STEPS, WARM_STEPS = 128, 8, 14, 3


def write_inputs(folder: pathlib.Path) -> None:
    words = [f"w{number}" for number in range(MODEL["vocab_size"] - 4)]
    (folder / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words]))
    (folder / "bert_config.json").write_text(json.dumps(MODEL))
    draw = random.Random(0)
    texts = (" ".join(draw.choices(words, k=LENGTH)) for _ in range(BATCH_SIZE * STEPS))
    rows = [f"source\t{number % 2}\t\t{text}\n" for number, text in enumerate(texts)]
    (folder / "train.tsv").write_text("".join(rows))


def train(start: list[str], script: pathlib.Path, folder: str) -> tuple[float, float]:
    """Returns the steps per second, and the seconds that the whole command takes."""
    flags = [f"--data_dir={folder}", f"--vocab_file={folder}/vocab.txt", "--task_name=cola"]
    flags += [f"--bert_config_file={folder}/bert_config.json", f"--max_seq_length={LENGTH}"]
    flags += ["--do_train", f"--train_batch_size={BATCH_SIZE}", "--num_train_epochs=1"]
    with tempfile.TemporaryDirectory() as output:
        began = time.perf_counter()
        done = subprocess.run(
            [*start, script, *flags, f"--output_dir={output}"],
            capture_output=True,
            text=True,
            env=os.environ | {"NO_GCE_CHECK": "true"},
        )
        whole = time.perf_counter() - began
    if done.returncode:
        sys.exit(done.stderr)
    # TensorFlow 1.15 prints each line twice. This is the form that both print.
    rates = re.findall(r"\] global_step/sec: (\S+)", done.stderr)
    return statistics.median(map(float, rates[WARM_STEPS - 1 :])), whole


def tensorflow_version(python: str) -> str:
    shown = subprocess.check_output([python, "-m", "pip", "show", "tensorflow"], text=True)
    return re.search(r"Version: (\S+)", shown)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bert", type=pathlib.Path, help="a checkout of google-research/bert")
    parser.add_argument("--original", required=True, help="a Python with TensorFlow 1.15")
    parser.add_argument("--also", nargs="*", default=[], help="other Pythons that have Seqsmith")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    starts = {f"TensorFlow {tensorflow_version(options.original)}": [options.original]}
    for python in [sys.executable, *options.also]:
        name = f"`seqsmith run`, TensorFlow {tensorflow_version(python)}"
        starts[name] = [python, "-m", "seqsmith.pipeline", "run"]
    runs = {name: [] for name in starts}
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(pathlib.Path(folder))
        for _ in range(options.rounds):
            for name, start in starts.items():
                runs[name].append(train(start, options.bert / "run_classifier.py", folder))

    print("| | Steps/s (range) | x TensorFlow 1.15 | Whole |\n|---|---|---|---|")
    original = None
    for name, measured in runs.items():
        rates, wholes = zip(*measured, strict=True)
        rate, whole = statistics.median(rates), statistics.median(wholes)
        original = original or rate
        spread = f"{min(rates):.2f}-{max(rates):.2f}"
        print(f"| {name} | {rate:.2f} ({spread}) | {rate / original:.2f} | {whole:.0f} s |")


if __name__ == "__main__":
    main()
