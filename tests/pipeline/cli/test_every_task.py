"""Every command on every built-in task gives a result or a clear refusal, never a traceback."""

import pytest

from seqsmith.data.errors import InputError
from seqsmith.pipeline.cli.flags import COMMANDS
from seqsmith.pipeline.config.catalog import TASK_CLASSES
from seqsmith.pipeline.json_lines import to_json
from tests.support import PAIRS, results, write_jsonl
from tests.task_cases import (
    ASKED,
    BERT,
    DOCUMENTS,
    LABELLED,
    MANY_LABELS,
    STREAM,
    TAGGED,
    TEXT_TO_TEXT,
)

pytestmark = pytest.mark.newest_tensorflow

EAGER = {"runtime.name": "distribute", "runtime.eager": True}
MARKERS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
SHORT = {"decode.max_decode_len": 2}
JOBS = {
    "seq2seq": (TEXT_TO_TEXT | SHORT, PAIRS),
    "classification": (BERT, LABELLED),
    "regression": (BERT | {"data.targets_column": "words"}, LABELLED),
    "masked_lm": (BERT, [{"inputs": f"{row['inputs']} [MASK]"} for row in PAIRS]),
    "causal_lm": (BERT | SHORT, PAIRS),
    "lm": (STREAM | SHORT | {"train.batch_size": 2, "lm.eval_streams": 2}, PAIRS),
    "gap_sentences": (TEXT_TO_TEXT | SHORT, DOCUMENTS),
    "span_corruption": (TEXT_TO_TEXT | SHORT, DOCUMENTS),
    "multi_label": (BERT, MANY_LABELS),
    "tagging": (BERT, TAGGED),
    "question_answering": (BERT, ASKED),
    "embedding": (BERT, PAIRS),
}
USE = "--checkpoint {run} --task {task} --data {data}"
OPEN = "--checkpoint {run} --task {task} --output {new}"
TRAIN = "--task {task} --train_data {data} --model_dir {new}"
LINES = {
    "train": TRAIN + " --init_checkpoint {run}",
    "train with a teacher": TRAIN + " --teacher_checkpoint {run}",
    "evaluate": USE,
    "evaluate to files": USE + " --output_dir {new}",
    "predict": USE + " --output {new}.jsonl",
    "score": USE,
    "embed": "--checkpoint {run} --data {data}",
    "report": "--model_dir {run} --output {new}.html",
    "export": OPEN,
    "export for transformers": OPEN + " --format huggingface",
    "checkpoint inspect": "--checkpoint {run} --task {task} --tensors --settings",
    "checkpoint convert": OPEN,
    "checkpoint strip": "--checkpoint {run} --output {new}",
    "checkpoint average": OPEN,
    "checkpoint remap": OPEN + " --new_vocab {run}",
    "checkpoint extend": OPEN + " --max_positions 600",
    "data check": USE + " --eval_data {data}",
    "data distil": USE + " --output {new}.jsonl",
    "data vocab": "--task {task} --data {data} --unit words --output {new}.model",
    "tpu check": TRAIN + " --init_checkpoint {run} --accelerator_type v3-8",
}
# These take no task, or reach one only through `train` or `tpu check`.
WITHOUT_TASK = {"glue", "run", "tpu submit", "tpu status", "tpu logs", "tpu list", "tpu delete"}
TEXT_WRITERS = {"seq2seq", "gap_sentences", "span_corruption"}
REFUSED = {
    "train": {"embedding"},
    "train with a teacher": {"embedding"},
    "evaluate": {"embedding"},
    "evaluate to files": JOBS.keys() - {"seq2seq", "gap_sentences"},
    "score": {"embedding"},
    "embed": {"causal_lm", "lm", "question_answering"},  # The last has no column `inputs`.
    "export for transformers": {"causal_lm", "lm"},
    "checkpoint extend": {"lm", *TEXT_WRITERS},
    "data distil": JOBS.keys() - TEXT_WRITERS,
    "tpu check": {"embedding"},
}


def command_of(case):
    return next(name for name in COMMANDS if f"{case} ".startswith(f"{name} "))


def test_the_table_has_every_command_and_every_task():
    assert {*map(command_of, LINES), "distil"} | WITHOUT_TASK == COMMANDS.keys()
    assert JOBS.keys() == TASK_CLASSES.keys()


@pytest.fixture(scope="module", params=JOBS)
def job(request, tmp_path_factory, vocab):
    task, folder = request.param, tmp_path_factory.mktemp("job")
    settings, rows = JOBS[task]
    data = write_jsonl(folder / "rows.jsonl", rows[:4])
    # These kinds of vocabulary let a model be exported for transformers.
    if task in TEXT_WRITERS:
        settings = settings | {"vocab.file": vocab}
    elif task not in ("causal_lm", "lm"):
        words = sorted({word for row in PAIRS for word in row["inputs"].split()})
        (folder / "vocab.txt").write_text("\n".join([*MARKERS, *words]))
        settings = settings | {"vocab.file": folder / "vocab.txt"}
    # An embedding cannot be trained, so it uses the encoder of another task.
    words = ["--task", "masked_lm" if task == "embedding" else task, "--model_dir", folder / "run"]
    words += ["--train_data", data, "--eval_data", data, "--train_steps", 2]
    settings = {"train.batch_size": 2, "train.save_checkpoints_steps": 1} | settings
    results("train", *words, settings=EAGER | settings | {"eval.every_steps": 2})
    return {"task": task, "data": data, "run": folder / "run"}


@pytest.mark.parametrize("case", LINES)
def test_a_command_gives_a_result_or_a_refusal(job, case, tmp_path):
    name = command_of(case)
    flags = [word.format(new=tmp_path / "new", **job) for word in LINES[case].split()]
    settings = EAGER.copy() if "runtime" in COMMANDS[name].flags and name != "tpu check" else {}
    if "train_data" in COMMANDS[name].flags:
        settings |= {"train.steps": 1, "train.batch_size": 8 if name == "tpu check" else 2}
    if job["task"] in REFUSED.get(case, ()):
        with pytest.raises(InputError):
            results(*name.split(), *flags, settings=settings)
        assert not list(tmp_path.glob("new*/*.index"))
    else:
        printed = results(*name.split(), *flags, settings=settings)
        assert printed and all(map(to_json, printed))


# With the two of test_distil.py, these cover every recipe and both ways of timing.
DISTILLED_IN_CI = ("regression", "lm", "embedding")


@pytest.mark.parametrize(
    "job",
    [pytest.param(x, marks=[] if x in DISTILLED_IN_CI else pytest.mark.exhaustive) for x in JOBS],
    indirect=True,
)
def test_distil_gives_a_whole_comparison_or_a_refusal(job, tmp_path):
    line = f"distil {TRAIN} --teacher_checkpoint {{run}} --eval_data {{data}}"
    words = [word.format(new=tmp_path / "new", **job) for word in line.split()]
    settings = EAGER | {"train.steps": 1, "train.batch_size": 2, "model.filter_size": 8}
    if job["task"] == "embedding":
        with pytest.raises(InputError):
            results(*words, settings=settings)
        assert not list(tmp_path.glob("new/*.index"))
    else:
        (found,) = results(*words, settings=settings)
        assert found["kept"] and found["speedup"] > 0
        assert found["student"]["parameters"] < found["teacher"]["parameters"]
