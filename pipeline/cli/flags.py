"""Declares the commands, and the flags that each takes. Nothing here imports TensorFlow."""

from collections.abc import Mapping

from seqsmith.pipeline.cli.command import Command
from seqsmith.pipeline.cli.tpu_flags import TPU_COMMANDS
from seqsmith.pipeline.config.flags import (
    COLUMNS,
    DATA_HELP,
    FILE_FORM,
    GENERAL,
    INFERENCE_FLAGS,
    MODEL,
    MODEL_IDENTITY,
    OVERRIDES,
    READING,
    SOURCE_HELP,
    TRAIN_AND_EVAL,
    TRAIN_FLAGS,
    Flag,
    without,
)

_REWARD_FUNCTION = Flag("MODULE:NAME", "Your reward, a function of (prediction, reference).")
_EVALUATE = {
    **INFERENCE_FLAGS,
    **TRAIN_AND_EVAL,
    "wait": Flag("", "Follow a running job, and evaluate each new checkpoint."),
    "teacher_checkpoint": Flag("SRC", "Report the distillation losses too.", "distill.teacher"),
    "output_dir": Flag("DIR", "Write PEGASUS's predictions-*.txt and text_metrics-*.txt there."),
    "model_dir": Flag(
        "SRC", "PEGASUS's flag for both --checkpoint and --output_dir.", instead_of="checkpoint"
    ),
    "param_overrides": OVERRIDES,
    "eval_tag": Flag("TEXT", "Text to put in the names of the files in --output_dir."),
    "evaluate_test": Flag("", "Use test_pattern, and name the output files .test, not .dev."),
}
_CANDIDATES = {
    "num_candidates": Flag("N", "Give the N best, or N sampled, texts.", "decode.num_candidates")
}
_PER_ROW = {
    "keep_columns": Flag("A,B", "Copy these columns of each row into its line.", is_list=True),
    "output": Flag("FILE", "Write the lines to this new file, and not to standard output."),
    **INFERENCE_FLAGS,
}
_NOT_FOR_EMBED = ("task", "targets_column", "max_target_len", "max_decode_len", "beam_size", "seed")
_EMBED = {
    **without(_PER_ROW, *_NOT_FOR_EMBED),
    "output": Flag("FILE", "A new .jsonl file, or a .npy file for one array of [rows, width]."),
}
_NOT_FOR_GLUE = (
    *("train_data", "eval_data", "task", "pack", "param_overrides", "student_decoder_layers"),
    *("weight_column", "max_target_len", "max_decode_len", "beam_size", *COLUMNS),
    *("train_init_checkpoint", "train_warmup_steps", "reward", *READING),
)
_GLUE = {
    "task_name": Flag("NAME", "CoLA, SST-2, MRPC, STS-B, QQP, MNLI, QNLI, RTE or WNLI."),
    "data_dir": Flag("DIR", "The task's folder of TSV files, or its parent; or the word tfds."),
    **without(TRAIN_FLAGS, *_NOT_FOR_GLUE),
    "batch_size": Flag("N", "Examples per step. Default: 16.", "train.batch_size"),
    "learning_rate": Flag("X", "Default: 5e-5.", "optimizer.learning_rate"),
    "schedule": Flag("NAME", "linear (default), cosine, ...", "optimizer.schedule"),
}
_PEGASUS_ONLY = ("param_overrides", "train_init_checkpoint", "train_warmup_steps")
_DISTIL = {
    # The flags that a new run needs come first in the help.
    "teacher_checkpoint": Flag("SRC", SOURCE_HELP, "distill.teacher"),
    **without(TRAIN_FLAGS, "teacher_checkpoint", "reward", *_PEGASUS_ONLY),
    "eval_data": Flag("DATA", "The rows that both models are compared on.", "eval.data"),
    "init_checkpoint": Flag(
        "SRC", "Start the student from this model, and not the teacher.", "warm_start.checkpoint"
    ),
}
_REQUIRED = ("checkpoint", "data")
_OPEN = {"checkpoint": Flag("SRC", SOURCE_HELP), **MODEL_IDENTITY, **GENERAL}
_OUTPUT = {"output": Flag("DIR", "The new folder to write.")}


def _edit_command(
    name: str, summary: str, flags: Mapping[str, Flag], *required: str
) -> dict[str, Command]:
    needed = ("checkpoint", "output", *required)
    command = Command(summary, f"checkpoint_edit:{name}", {**_OUTPUT, **flags}, needed)
    return {f"checkpoint {name}": command}


COMMANDS = {
    "train": Command(
        "Train or fine-tune a model, or resume a run.",
        "run:train",
        {**TRAIN_FLAGS, "reward_function": _REWARD_FUNCTION},
    ),
    "evaluate": Command(
        "Print a checkpoint's loss and metrics as one JSON object.",
        "run:evaluate",
        _EVALUATE,
        _REQUIRED,
    ),
    "predict": Command(
        "Print a prediction for each row, as JSON Lines.",
        "per_row:predict",
        {**_PER_ROW, **_CANDIDATES},
        _REQUIRED,
    ),
    "score": Command(
        "Print each target's log-probability, as JSON Lines.", "per_row:score", _PER_ROW, _REQUIRED
    ),
    "embed": Command(
        "Print an encoder's embedding of each row, as JSON Lines.",
        "per_row:embed",
        _EMBED,
        _REQUIRED,
    ),
    "distil": Command(
        "Train a smaller student from a teacher, and compare their quality, size and speed.",
        "distil:distil",
        _DISTIL,
    ),
    "glue": Command(
        "Fine-tune on a GLUE task, print its metrics and write its submission files.",
        "glue:glue",
        _GLUE,
        ("task_name", "data_dir", "model_dir"),
    ),
    "run": Command(
        "Run your own TensorFlow 1 or Estimator program, unmodified: SCRIPT.py ARGS, or -m MODULE.",
        "programs:run",
        {
            "tf2": Flag("", "The program was written for TensorFlow 2.0 to 2.15."),
            "m": Flag("MODULE", "Run a module, as python -m does."),
            "check": Flag(
                "PATH", "List what a file or folder uses that is not provided. Runs nothing."
            ),
        },
        tensorflow=False,
    ),
    "report": Command(
        "Write one HTML page with the curves, best checkpoint and predictions of runs.",
        "report:report",
        {
            "model_dir": Flag("DIR", "One run, or several to compare.", repeats=True),
            "output": Flag("FILE", "Default: report.html in the first --model_dir."),
            "verbose": GENERAL["verbose"],
        },
        ("model_dir",),
        takes_rest="model_dir",
    ),
    "export": Command(
        "Write a SavedModel, an ONNX model, or a folder for transformers.",
        "export:export",
        {
            "checkpoint": Flag("SRC", SOURCE_HELP),
            **_OUTPUT,
            "format": Flag("NAME", "savedmodel (default), onnx, huggingface or peft."),
            "text": Flag("", "Add a signature that takes text. It needs tensorflow-text."),
            "precision": Flag("NAME", "For onnx: float32 (default) or int8.", "eval.precision"),
            "data": Flag("DATA", "For onnx: compare with the original on the first 64 rows."),
            **READING,
            **without(MODEL, "targets_column"),
            **_CANDIDATES,
            **GENERAL,
        },
        ("checkpoint", "output"),
    ),
    "checkpoint inspect": Command(
        "Print a checkpoint's format and sizes, and what a warm start would load.",
        "checkpoint_inspect:inspect",
        {
            **_OPEN,
            "tensors": Flag("", "List every weight's name and shape."),
            "settings": Flag("", "List every setting's value, and where it came from."),
        },
        ("checkpoint",),
    ),
    **_edit_command("convert", "Write any checkpoint as a model directory.", _OPEN),
    **_edit_command(
        "strip",
        "Copy a checkpoint without the optimizer's slots.",
        {name: _OPEN[name] for name in ("checkpoint", "verbose")},
    ),
    **_edit_command(
        "average",
        "Average the weights of several checkpoints.",
        {
            **_OPEN,
            "checkpoint": Flag("SRC", "One run's folder, or repeat the flag.", repeats=True),
            "last": Flag("N", "Average the folder's newest N checkpoints. Default: all."),
        },
    ),
    **_edit_command(
        "remap",
        "Move a model to another vocabulary, matching embeddings by token.",
        {**_OPEN, "new_vocab": Flag("SRC", "The new vocabulary: a file, or a checkpoint.")},
        "new_vocab",
    ),
    **_edit_command(
        "extend",
        "Lengthen a table of learned positions.",
        {**_OPEN, "max_positions": Flag("N", "The new number of positions.")},
        "max_positions",
    ),
    "data check": Command(
        "Print what a data file holds, what is wrong with it, and the lengths that suit it.",
        "data:check",
        {
            "data": Flag("DATA", DATA_HELP),
            "eval_data": Flag("DATA", "Report which of these rows are also in --data."),
            **FILE_FORM,
            "checkpoint": Flag("SRC", "Count tokens with this model's vocabulary and settings."),
            **{name: MODEL[name] for name in ("task", "vocab", "max_input_len", "max_target_len")},
            **COLUMNS,
            **GENERAL,
        },
        ("data",),
    ),
    "data distil": Command(
        "Write a training file whose targets are a teacher's predictions.",
        "data:distil",
        {**INFERENCE_FLAGS, "output": Flag("FILE", "The .jsonl file to write.")},
        (*_REQUIRED, "output"),
    ),
    "data vocab": Command(
        "Build a vocabulary from the texts of a data file.",
        "data:vocab",
        {
            "data": Flag("DATA", DATA_HELP),
            "output": Flag("FILE", "The .model file to write."),
            **READING,
            "vocab_size": Flag("N", "The maximum size. Default: 8000 pieces.", "vocab.size"),
            "unit": Flag(
                "NAME", "pieces (default), words, characters, bytes or amino_acids.", "vocab.unit"
            ),
            "task": Flag("NAME", "The task whose columns to read. Default: seq2seq."),
            "layout": Flag(
                "NAME",
                "t5 (default); pegasus, which keeps line breaks; plain, with [MASK].",
                "vocab.layout",
            ),
            **COLUMNS,
            **GENERAL,
        },
        ("data", "output"),
    ),
    **TPU_COMMANDS,
}
