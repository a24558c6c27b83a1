import json
import os
import pty
import subprocess
import sys

import pytest

from seqsmith.data.errors import InputError
from seqsmith.pipeline.cli import entry
from tests.support import PAIRS, POINTS, ROOT, command, results, run, write_jsonl


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.estimator
def test_from_text_files_to_predictions_without_noise(tmp_path, tiny):
    for column in ("inputs", "targets"):
        (tmp_path / f"{column}.txt").write_text("".join(row[column] + "\n" for row in PAIRS))
    data, vocab = f"{tmp_path}/inputs.txt,{tmp_path}/targets.txt", tmp_path / "new/my.model"
    (made,) = lines(run("data", "vocab", "--data", data, "--output", vocab, "--vocab_size", 40))
    assert made["ids"] - 100 == made["pieces"] <= 40

    loud = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    flags = ["--model_dir", tmp_path / "run", "--train_data", data, "--train_steps", 3]
    done = run("train", *flags, "--dropout", 0, settings=tiny | {"vocab.file": vocab}, env=loud)
    assert lines(done)[0]["step"] == 3
    assert "step 3/3, loss" in done.stderr
    assert len(done.stderr.splitlines()) == 5, done.stderr

    vocab.unlink()
    use = ["--checkpoint", tmp_path / "run", "--data"]
    assert len(lines(run("predict", *use, tmp_path / "inputs.txt", "--batch_size", 5))) == 32
    assert lines(run("score", *use, data))[0].keys() == {"log_prob", "target_tokens"}


def test_a_terminal_gets_a_progress_bar(tmp_path):
    data = write_jsonl(tmp_path / "points.jsonl", POINTS)
    flags = ["--model_dir", tmp_path / "run", "--train_data", data, "--task", "tests.support:Line"]
    ours, theirs = pty.openpty()
    subprocess.run(["stty", "cols", "120", "rows", "30"], stdin=theirs, check=True)
    subprocess.run(command("train", *flags), stderr=theirs, cwd=ROOT, check=True, timeout=300)
    shown = os.read(ours, 1 << 16).decode()
    assert "step 5/5 |" in shown
    assert "rate 0.001, 00:00 left" in shown


@pytest.mark.parametrize(
    ("encoding", "utf8_mode", "fix"),
    [("utf-8", "0", "Set PYTHONUTF8=1"), ("cp1252", "1", "rename")],
)
def test_a_name_that_the_locale_cannot_decode(tmp_path, encoding, utf8_mode, fix):
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": utf8_mode}
    name = os.fsdecode("données.csv".encode(encoding))
    done = run("data", "check", "--data", name, env=os.environ | locale)
    assert done.returncode == 2 and done.stderr.startswith("error: b'donn") and fix in done.stderr


def test_a_tensorflow_that_is_too_old_gets_a_remedy(tmp_path):
    (tmp_path / "tensorflow.py").write_text("__version__ = '2.14.1'")
    old = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = run("data", "check", "--data", "x.csv", "--verbose", env=old)
    assert done.returncode == 1
    assert done.stderr == "error: TensorFlow 2.14.1 is too old: pip install 'tensorflow>=2.15.1'\n"


def test_bad_input_exits_with_2_and_no_traceback(tmp_path, pairs):
    done = run("predict", "--checkpoint", tmp_path, "--data", pairs)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"error: {tmp_path} has no checkpoint")
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train --train_step 3", "Did you mean --train_steps?"),
        ("train --prefix translate this", "'this' belongs to no flag"),
        ("predict --data x", "needs --checkpoint"),
        ("train --train_data a.csv --train_data b.csv", "takes one source"),
        ("data", "data vocab"),
    ],
)
def test_usage_errors(words, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        entry.main(words.split())
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("words", ["--help", "train --help", "data vocab -h"])
def test_help_does_not_set_up_tensorflow(words):
    line = [sys.executable, "-X", "importtime", "-m", "seqsmith.pipeline", *words.split()]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "usage: seqsmith" in done.stdout
    assert "absl.flags" in done.stderr
    assert "tensorflow" not in done.stderr


def test_the_encoding_flag_reaches_every_file_that_a_command_reads(tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_bytes("inputs,targets\nпривет,да\nмир,нет\n".encode("cp1251"))
    flags = ["data", "check", "--data", tmp_path / "a.csv", "--eval_data", tmp_path / "b.csv"]
    with pytest.raises(InputError, match=r"line 2: not UTF-8.*--encoding"):
        results(*flags)
    (found,) = results(*flags, "--task=classification", "--encoding=cp1251")
    assert (found["labels"], found["overlap"]["rows"]) == ({"да": 1, "нет": 1}, 2)
