"""Declares the commands and their flags. Nothing here imports TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass

from seqsmith.pipeline.config.catalog import TASK_CLASSES


@dataclass(frozen=True)
class Flag:
    """Describes a flag. `value` names its argument in the help, and is empty for a switch.

    `key` is the setting that the flag sets. `instead_of` is a required flag that it can replace.
    """

    value: str
    help: str
    key: str | None = None
    repeats: bool = False
    instead_of: str | None = None


@dataclass(frozen=True)
class Command:
    """Describes a command. `function` is `module:name` in commands/, imported only to run it.

    The function takes `Arguments`, or the flags as a dict if `tensorflow` is false. It yields dicts
    to print as JSON, or strings. Positional arguments are added to the flag `takes_rest`.
    """

    summary: str
    function: str
    flags: Mapping[str, Flag]
    required: tuple[str, ...] = ()
    tensorflow: bool = True
    takes_rest: str | None = None


def without(flags: Mapping[str, Flag], *names: str) -> dict[str, Flag]:
    return {name: flag for name, flag in flags.items() if name not in names}


_GENERAL = {
    "config": Flag("FILE", "A YAML file of settings, by section. Flags override it."),
    "set": Flag("KEY=VALUE", "Any setting, as section.key=value. May be repeated.", repeats=True),
    "verbose": Flag("", "Show TensorFlow's own logs, and tracebacks."),
}
_COLUMNS = {
    "inputs_column": Flag("NAME", "The input text. Default: inputs.", "data.inputs_column"),
    "targets_column": Flag("NAME", "The target. Default: targets.", "data.targets_column"),
    "pair_column": Flag("NAME", "The second text of a sentence pair.", "data.pair_column"),
    "prefix": Flag("TEXT", "Text to put before every input.", "data.prefix"),
}
_MODEL_IDENTITY = {
    "task": Flag("NAME", f"{', '.join(TASK_CLASSES)}, or your module:Class."),
    "vocab": Flag("FILE", "The vocabulary, if the checkpoint has none.", "vocab.file"),
    "model_config": Flag("FILE", "The checkpoint's own JSON config.", "warm_start.model_config"),
}
_MODEL = {
    **_MODEL_IDENTITY,
    **_COLUMNS,
    "max_input_len": Flag("N", "Truncate inputs to N tokens.", "data.max_input_len"),
    "max_target_len": Flag("N", "Truncate targets to N tokens.", "data.max_target_len"),
    "max_decode_len": Flag("N", "Generate at most N tokens.", "decode.max_decode_len"),
    "beam_size": Flag("N", "The beam width. 1 is greedy search.", "decode.beam_size"),
    "seed": Flag("N", "The random seed.", "train.seed"),
}
_RUNTIME = {
    "runtime": Flag("NAME", "estimator or distribute.", "runtime.name"),
    "use_tpu": Flag("", "Run on this machine's TPU.", "runtime.use_tpu"),
    "tpu": Flag("NAME", "The TPU, if it is not this machine's.", "runtime.tpu"),
    "master": Flag("ADDRESS", "The TPU's grpc:// address.", "runtime.master"),
    "num_shards": Flag("N", "The number of TPU cores.", "runtime.num_shards"),
}
_TRAIN_AND_EVAL = {
    "weight_column": Flag("NAME", "Each example's weight in the loss.", "data.weight_column"),
    "iterations_per_loop": Flag("N", "Steps per host call.", "runtime.iterations_per_loop"),
}
_SOURCE_HELP = "A model directory, checkpoint prefix, Hugging Face folder or hf:OWNER/NAME."
_DATA_HELP = (
    "FILE.jsonl, .csv, .tsv, .xlsx, .parquet, .txt or .fasta; INPUTS,TARGETS; tfrecord:GLOB; "
    "tfds:NAME-SPLIT."
)
_OVERRIDES = Flag("A=X,B=Y", "Settings, under PEGASUS's parameter names.", instead_of="data")
_ENCODING = {"encoding": Flag("NAME", "Text encoding. Default: detected.", "files.encoding")}
_READING = {
    "skip_bad_rows": Flag("", "Skip bad rows, and count them.", "files.skip_bad_rows"),
    **_ENCODING,
}
_REWARD_FUNCTION = Flag("MODULE:NAME", "Your reward, a function of (prediction, reference).")
TRAIN_FLAGS = {
    "model_dir": Flag("DIR", "Where the run is saved, and resumed from.", "train.model_dir"),
    "train_data": Flag("DATA", _DATA_HELP, "train.data"),
    "eval_data": Flag("DATA", "Evaluated at each checkpoint; the best is kept.", "eval.data"),
    "init_checkpoint": Flag("SRC", _SOURCE_HELP, "warm_start.checkpoint"),
    "preset": Flag(
        "NAME", "Train from scratch: tiny, t5-small, pegasus-base, ...", "warm_start.preset"
    ),
    "train_steps": Flag("N", "Total steps, including those before a resume.", "train.steps"),
    "train_epochs": Flag("X", "Epochs, instead of --train_steps. Default: 3.", "train.epochs"),
    "batch_size": Flag("N", "Examples per step. Default: 8, or 32 for lm.", "train.batch_size"),
    "micro_batch_size": Flag("N", "Examples per pass on a device.", "train.micro_batch_size"),
    "pack": Flag("", "Pack examples into rows. --batch_size then counts rows.", "train.pack"),
    "optimizer": Flag(
        "NAME",
        "adafactor, adafactor_t5, adafactor_unscaled, adam_weight_decay, adam or sgd. "
        "Default: the task's.",
        "optimizer.name",
    ),
    "learning_rate": Flag("X", "Default: 1e-3 for adafactor.", "optimizer.learning_rate"),
    "schedule": Flag(
        "NAME", "constant, linear, cosine, inverse_sqrt, pegasus, bigbird.", "optimizer.schedule"
    ),
    "dropout": Flag("X", "Default: the checkpoint's, or 0.1.", "model.dropout"),
    "precision": Flag("NAME", "float32 or bfloat16. Default: the faster one.", "train.precision"),
    "save_checkpoints_steps": Flag("N", "Default: every 1000.", "train.save_checkpoints_steps"),
    "teacher_checkpoint": Flag("SRC", "The teacher model to distil from.", "distill.teacher"),
    "student_encoder_layers": Flag(
        "N", "Keep N evenly spaced layers of the source's encoder.", "warm_start.encoder_layers"
    ),
    "student_decoder_layers": Flag("N", "Keep N decoder layers.", "warm_start.decoder_layers"),
    **_READING,
    "reward": Flag("NAME", "Train with rouge1, rouge2 or rougeL as the reward.", "reward.metric"),
    "train_init_checkpoint": Flag(
        "SRC", "Like --init_checkpoint, but with PEGASUS's schedule.", "warm_start.checkpoint"
    ),
    "train_warmup_steps": Flag(
        "N", "Use PEGASUS's schedule, with N warm-up steps.", "optimizer.warmup_steps"
    ),
    "param_overrides": _OVERRIDES,
    **_MODEL,
    **_TRAIN_AND_EVAL,
    **_RUNTIME,
    **_GENERAL,
}
_INFERENCE = {
    "checkpoint": Flag("SRC", _SOURCE_HELP),
    "data": Flag("DATA", _DATA_HELP),
    **_READING,
    "batch_size": Flag("N", "Examples per batch. Default: 16.", "eval.batch_size"),
    "precision": Flag("NAME", "float32 (default) or bfloat16.", "eval.precision"),
    **_MODEL,
    **_RUNTIME,
    **_GENERAL,
}
_EVALUATE = {
    **_INFERENCE,
    **_TRAIN_AND_EVAL,
    "wait": Flag("", "Follow a running job, and evaluate each new checkpoint."),
    "teacher_checkpoint": Flag("SRC", "Report the distillation losses too.", "distill.teacher"),
    "output_dir": Flag("DIR", "Write PEGASUS's predictions-*.txt and text_metrics-*.txt there."),
    "model_dir": Flag(
        "SRC", "PEGASUS's flag for both --checkpoint and --output_dir.", instead_of="checkpoint"
    ),
    "param_overrides": _OVERRIDES,
    "eval_tag": Flag("TEXT", "Text to put in the names of the files in --output_dir."),
    "evaluate_test": Flag("", "Use test_pattern, and name the output files .test, not .dev."),
}
_NOT_FOR_GLUE = (
    *("train_data", "eval_data", "task", "pack", "param_overrides", "student_decoder_layers"),
    *("weight_column", "max_target_len", "max_decode_len", "beam_size", *_COLUMNS),
    *("train_init_checkpoint", "train_warmup_steps", "reward", *_READING),
)
_GLUE = {
    "task_name": Flag("NAME", "CoLA, SST-2, MRPC, STS-B, QQP, MNLI, QNLI, RTE or WNLI."),
    "data_dir": Flag("DIR", "The task's folder of TSV files, or its parent; or the word tfds."),
    **without(TRAIN_FLAGS, *_NOT_FOR_GLUE),
    "batch_size": Flag("N", "Examples per step. Default: 16.", "train.batch_size"),
    "learning_rate": Flag("X", "Default: 5e-5.", "optimizer.learning_rate"),
    "schedule": Flag("NAME", "linear (default), cosine, ...", "optimizer.schedule"),
}
_REQUIRED = ("checkpoint", "data")
_OPEN = {"checkpoint": Flag("SRC", _SOURCE_HELP), **_MODEL_IDENTITY, **_GENERAL}
_OUTPUT = {"output": Flag("DIR", "The new folder to write.")}
# `tpu check` and `tpu submit` are for a TPU that does not exist yet, and so has no address.
_TPU_TRAIN = without(TRAIN_FLAGS, "tpu", "master")
_ACCELERATOR = {"accelerator_type": Flag("TYPE", "Such as v3-8, v4-8, v5litepod-8 or v6e-8.")}
_TPU = {
    "name": Flag("NAME", "The name of the job and of its TPU."),
    "project": Flag("ID", "Default: gcloud's core/project."),
    "zone": Flag("ZONE", "Default: gcloud's compute/zone."),
}
_JOB = {
    **_TPU,
    "model_dir": Flag("DIR", "Needed if the TPU is gone and another machine submitted the job."),
}
_SUBMIT = {
    **_TPU,
    **_ACCELERATOR,
    "spot": Flag("", "Use cheaper capacity, which may be preempted."),
    "queued": Flag("", "Wait in Google's queue until a TPU is free."),
    "image": Flag("NAME", "A tpu-vm-tf-... image. Default: chosen for the accelerator type."),
    "service_account": Flag("EMAIL", "The account that the TPU uses. Default: Compute Engine's."),
    "extra_package": Flag(
        "PATH", "Your code: a .py, folder, .whl or .tar.gz. May be repeated.", repeats=True
    ),
    # Its value is a list, since the program's arguments are added to it.
    "script": Flag(
        "FILE", "Run this program as `seqsmith run` does. Put its arguments after --.", repeats=True
    ),
    "tf2": Flag("", "The script was written for TensorFlow 2.0 to 2.15."),
    "watch": Flag("", "Wait until the job ends, and recreate a preempted TPU."),
    "max_restarts": Flag("N", "How often --watch may restart the job. Default: 10."),
    "keep": Flag("", "Do not delete the TPU when the job ends."),
    "skip_check": Flag("", "Do not run `tpu check` first, or `run --check` for --script."),
    "dry_run": Flag("", "Print the commands and the script, and change nothing in the cloud."),
    **_TPU_TRAIN,
}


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
        "Print a prediction for each row, as JSON Lines.", "run:predict", _INFERENCE, _REQUIRED
    ),
    "score": Command(
        "Print each target's log-probability, as JSON Lines.", "run:score", _INFERENCE, _REQUIRED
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
            "verbose": _GENERAL["verbose"],
        },
        ("model_dir",),
        takes_rest="model_dir",
    ),
    "export": Command(
        "Write a SavedModel, or a folder for transformers.",
        "export:export",
        {
            "checkpoint": Flag("SRC", _SOURCE_HELP),
            **_OUTPUT,
            "format": Flag("NAME", "savedmodel (default) or huggingface."),
            "text": Flag("", "Add a signature that takes text. It needs tensorflow-text."),
            **without(_MODEL, "inputs_column", "targets_column", "pair_column"),
            **_GENERAL,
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
            "data": Flag("DATA", _DATA_HELP),
            "eval_data": Flag("DATA", "Report which of these rows are also in --data."),
            **_ENCODING,
            "checkpoint": Flag("SRC", "Count tokens with this model's vocabulary and settings."),
            **{name: _MODEL[name] for name in ("task", "vocab", "max_input_len", "max_target_len")},
            **_COLUMNS,
            **_GENERAL,
        },
        ("data",),
    ),
    "data distil": Command(
        "Write a training file whose targets are a teacher's predictions.",
        "data:distil",
        {**_INFERENCE, "output": Flag("FILE", "The .jsonl file to write.")},
        (*_REQUIRED, "output"),
    ),
    "data vocab": Command(
        "Build a vocabulary from the texts of a data file.",
        "data:vocab",
        {
            "data": Flag("DATA", _DATA_HELP),
            "output": Flag("FILE", "The .model file to write."),
            **_READING,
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
            **_COLUMNS,
            **_GENERAL,
        },
        ("data", "output"),
    ),
    "tpu check": Command(
        "Check on this machine that a training job will compile and fit on a TPU.",
        "tpu_launch:check",
        {
            **_ACCELERATOR,
            "install_compiler": Flag("", "Install Google's TPU compiler, once. Give it alone."),
            **_TPU_TRAIN,
        },
    ),
    "tpu submit": Command(
        "Train, or run your program, on a new Cloud TPU, which is deleted when the job ends.",
        "tpu_launch:submit",
        _SUBMIT,
        ("name", "accelerator_type"),
        takes_rest="script",
    ),
    "tpu status": Command(
        "Print a job's state and exit status.", "tpu_jobs:status", _JOB, ("name",), tensorflow=False
    ),
    "tpu logs": Command("Print a job's log.", "tpu_jobs:logs", _JOB, ("name",), tensorflow=False),
    "tpu delete": Command(
        "End a job, and delete its TPU.", "tpu_jobs:delete", _TPU, ("name",), tensorflow=False
    ),
}
