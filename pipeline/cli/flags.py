"""The commands and their flags. Nothing here imports TensorFlow."""

from collections.abc import Mapping
from dataclasses import dataclass

from seqsmith.pipeline.config.catalog import TASK_CLASSES


@dataclass(frozen=True)
class Flag:
    """`key` is the setting that the flag is short for. One with no `value` is a switch.

    It may be given in place of the required flag `instead_of`.
    """

    value: str
    help: str
    key: str | None = None
    repeats: bool = False
    instead_of: str | None = None


@dataclass(frozen=True)
class Command:
    """`function` is `module:name`, and is imported only when the command runs.

    It takes `Arguments`; or, without `tensorflow`, the dict of the flags given. It yields what to
    print: dicts as JSON, strings as they are. Words that follow no flag go to `takes_rest`.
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
    "config": Flag("FILE", "YAML with any settings, by section. Flags override it."),
    "set": Flag("KEY=VALUE", "Any setting, as section.key=value. May be repeated.", repeats=True),
    "verbose": Flag("", "Show TensorFlow's own logs, and tracebacks."),
}
_COLUMNS = {
    "inputs_column": Flag("NAME", "Default: inputs.", "data.inputs_column"),
    "targets_column": Flag("NAME", "Default: targets.", "data.targets_column"),
    "pair_column": Flag("NAME", "A second text, for an encoder's tasks.", "data.pair_column"),
    "prefix": Flag("TEXT", "Put before every input.", "data.prefix"),
}
_DESCRIPTION = {
    "task": Flag("NAME", f"{', '.join(TASK_CLASSES)}, or your module:Class."),
    "vocab": Flag("FILE", "The vocabulary, if the checkpoint has none.", "vocab.file"),
    "model_config": Flag(
        "FILE", "JSON with the original project's keys.", "warm_start.model_config"
    ),
}
_MODEL = {
    **_DESCRIPTION,
    **_COLUMNS,
    "max_input_len": Flag("N", "Tokens kept of an input.", "data.max_input_len"),
    "max_target_len": Flag("N", "Tokens kept of a target.", "data.max_target_len"),
    "max_decode_len": Flag("N", "Most tokens generated.", "decode.max_decode_len"),
    "beam_size": Flag("N", "1 is greedy.", "decode.beam_size"),
    "seed": Flag("N", "For every random draw.", "train.seed"),
}
_RUNTIME = {
    "runtime": Flag("NAME", "estimator or distribute.", "runtime.name"),
    "use_tpu": Flag("", "Run on this machine's TPU.", "runtime.use_tpu"),
    "tpu": Flag("NAME", "The TPU, if it is not this machine's.", "runtime.tpu"),
    "master": Flag("ADDRESS", "The TPU's grpc:// address.", "runtime.master"),
    "num_shards": Flag("N", "TPU cores.", "runtime.num_shards"),
}
_MEASURING = {
    "weight_column": Flag("NAME", "A factor for each example's loss.", "data.weight_column"),
    "iterations_per_loop": Flag("N", "Steps for each host call.", "runtime.iterations_per_loop"),
}
_SOURCE = "A model directory, checkpoint prefix, Hugging Face folder or hf:OWNER/NAME."
_DATA = (
    "FILE.jsonl, .csv, .tsv, .xlsx, .parquet, .txt or .fasta; INPUTS,TARGETS; tfrecord:GLOB; "
    "tfds:NAME-SPLIT."
)
_OVERRIDES = Flag("A=X,B=Y", "Parameters under PEGASUS's names.", instead_of="data")
_ENCODING = {"encoding": Flag("NAME", "Of text files. Default: detected.", "files.encoding")}
_READING = {
    "skip_bad_rows": Flag("", "Pass over bad rows and count them.", "files.skip_bad_rows"),
    **_ENCODING,
}
_REWARD_FUNCTION = Flag("MODULE:NAME", "Train on your function of (prediction, reference).")
TRAIN_FLAGS = {
    "model_dir": Flag("DIR", "Where the run is saved, and resumed from.", "train.model_dir"),
    "train_data": Flag("DATA", _DATA, "train.data"),
    "eval_data": Flag("DATA", "Evaluated at each checkpoint; the best is kept.", "eval.data"),
    "init_checkpoint": Flag("SRC", _SOURCE, "warm_start.checkpoint"),
    "preset": Flag(
        "NAME", "Train from scratch: tiny, t5-small, pegasus-base, ...", "warm_start.preset"
    ),
    "train_steps": Flag("N", "Updates in all, counting those before a resume.", "train.steps"),
    "train_epochs": Flag("X", "Passes over the data, instead. Default: 3.", "train.epochs"),
    "batch_size": Flag("N", "Examples in each update. Default: 8, for lm 32.", "train.batch_size"),
    "micro_batch_size": Flag(
        "N", "Examples that a device computes at once.", "train.micro_batch_size"
    ),
    "pack": Flag("", "Fill each row with several examples. A batch counts rows.", "train.pack"),
    "optimizer": Flag(
        "NAME",
        "adafactor, adafactor_t5, adafactor_unscaled, adam_weight_decay, adam or sgd. "
        "Default: the task's.",
        "optimizer.name",
    ),
    "learning_rate": Flag("X", "Default: 1e-3 for adafactor.", "optimizer.learning_rate"),
    "schedule": Flag(
        "NAME",
        "constant, linear, cosine, inverse_sqrt, pegasus, bigbird.",
        "optimizer.schedule",
    ),
    "dropout": Flag("X", "Default: the checkpoint's, or 0.1.", "model.dropout"),
    "precision": Flag("NAME", "float32 or bfloat16. Default: the faster.", "train.precision"),
    "save_checkpoints_steps": Flag("N", "Default: 1000.", "train.save_checkpoints_steps"),
    "teacher_checkpoint": Flag("SRC", "Distil this model into the one trained.", "distill.teacher"),
    "student_encoder_layers": Flag(
        "N", "Start from this many of its layers, evenly spaced.", "warm_start.encoder_layers"
    ),
    "student_decoder_layers": Flag("N", "The same for the decoder.", "warm_start.decoder_layers"),
    **_READING,
    "reward": Flag("NAME", "Train on rouge1, rouge2 or rougeL itself.", "reward.metric"),
    "train_init_checkpoint": Flag(
        "SRC", "--init_checkpoint, with PEGASUS's schedule.", "warm_start.checkpoint"
    ),
    "train_warmup_steps": Flag(
        "N", "Chooses PEGASUS's schedule, with this warm-up.", "optimizer.warmup_steps"
    ),
    "param_overrides": _OVERRIDES,
    **_MODEL,
    **_MEASURING,
    **_RUNTIME,
    **_GENERAL,
}
_USE = {
    "checkpoint": Flag("SRC", _SOURCE),
    "data": Flag("DATA", _DATA),
    **_READING,
    "batch_size": Flag("N", "Examples at once. Default: 16.", "eval.batch_size"),
    "precision": Flag("NAME", "float32 (default) or bfloat16.", "eval.precision"),
    **_MODEL,
    **_RUNTIME,
    **_GENERAL,
}
_EVALUATE = {
    **_USE,
    **_MEASURING,
    "wait": Flag("", "Follow a running job: one line for each new checkpoint."),
    "teacher_checkpoint": Flag("SRC", "Report the distillation losses too.", "distill.teacher"),
    "output_dir": Flag("DIR", "Write PEGASUS's predictions-*.txt and text_metrics-*.txt there."),
    "model_dir": Flag(
        "SRC", "As in PEGASUS: --checkpoint and --output_dir.", instead_of="checkpoint"
    ),
    "param_overrides": _OVERRIDES,
    "eval_tag": Flag("TEXT", "Goes into the names of those files."),
    "evaluate_test": Flag("", "Use test_pattern, and name those files .test, not .dev."),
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
    "batch_size": Flag("N", "Examples in each update. Default: 16.", "train.batch_size"),
    "learning_rate": Flag("X", "Default: 5e-5.", "optimizer.learning_rate"),
    "schedule": Flag("NAME", "linear (default), cosine, ...", "optimizer.schedule"),
}
_NEEDED = ("checkpoint", "data")
_OPEN = {"checkpoint": Flag("SRC", _SOURCE), **_DESCRIPTION, **_GENERAL}
_OUTPUT = {"output": Flag("DIR", "The new folder to write.")}
# These commands are for a TPU that does not exist yet, and so has no address.
_TPU_TRAIN = without(TRAIN_FLAGS, "tpu", "master")
_ACCELERATOR = {"accelerator_type": Flag("TYPE", "Such as v3-8, v4-8, v5litepod-8 or v6e-8.")}
_TPU = {
    "name": Flag("NAME", "The job, and its TPU."),
    "project": Flag("ID", "Default: gcloud's core/project."),
    "zone": Flag("ZONE", "Default: gcloud's compute/zone."),
}
_JOB = {
    **_TPU,
    "model_dir": Flag("DIR", "For a job whose TPU is gone, if another machine submitted it."),
}
_SUBMIT = {
    **_TPU,
    **_ACCELERATOR,
    "spot": Flag("", "Cheaper capacity, which may be preempted."),
    "queued": Flag("", "Wait in Google's queue until a TPU is free."),
    "image": Flag("NAME", "A tpu-vm-tf-... image. Default: by the accelerator type."),
    "service_account": Flag("EMAIL", "What the TPU runs as. Default: Compute Engine's."),
    "extra_package": Flag(
        "PATH", "Your code: a .py, folder, .whl or .tar.gz. May be repeated.", repeats=True
    ),
    "watch": Flag("", "Stay until the job ends, and recreate a preempted TPU."),
    "max_restarts": Flag("N", "For --watch. Default: 10."),
    "keep": Flag("", "Do not delete the TPU when the job ends."),
    "skip_check": Flag("", "Do not run `tpu check` first."),
    "dry_run": Flag("", "Print the commands and the script, and change nothing in the cloud."),
    **_TPU_TRAIN,
}


def _editing(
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
        _NEEDED,
    ),
    "predict": Command(
        "Print a prediction for each row, as JSON Lines.", "run:predict", _USE, _NEEDED
    ),
    "score": Command(
        "Print each target's log-probability, as JSON Lines.", "run:score", _USE, _NEEDED
    ),
    "glue": Command(
        "Fine-tune on a GLUE task, print its metrics and write its submission files.",
        "glue:glue",
        _GLUE,
        ("task_name", "data_dir", "model_dir"),
    ),
    "report": Command(
        "Write one HTML page with the curves, best checkpoint and predictions of runs.",
        "report:report",
        {
            "model_dir": Flag("DIR", "One run, or several to compare.", repeats=True),
            "output": Flag("FILE", "Default: report.html in the first of them."),
            "verbose": _GENERAL["verbose"],
        },
        ("model_dir",),
        takes_rest="model_dir",
    ),
    "export": Command(
        "Write a SavedModel, or a folder for transformers.",
        "export:export",
        {
            "checkpoint": Flag("SRC", _SOURCE),
            **_OUTPUT,
            "format": Flag("NAME", "savedmodel (default) or huggingface."),
            "text": Flag("", "Add a signature on text, which needs tensorflow-text."),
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
    **_editing("convert", "Write any checkpoint as a model directory.", _OPEN),
    **_editing(
        "strip",
        "Copy a checkpoint without the optimizer's slots.",
        {name: _OPEN[name] for name in ("checkpoint", "verbose")},
    ),
    **_editing(
        "average",
        "Average the weights of several checkpoints.",
        {
            **_OPEN,
            "checkpoint": Flag("SRC", "Repeat it, or name one run's folder.", repeats=True),
            "last": Flag("N", "Of the folder's checkpoints. Default: all."),
        },
    ),
    **_editing(
        "remap",
        "Carry the embeddings over to another vocabulary, by token.",
        {**_OPEN, "new_vocab": Flag("SRC", "The vocabulary file to move to, or a checkpoint.")},
        "new_vocab",
    ),
    **_editing(
        "extend",
        "Lengthen a table of learned positions.",
        {**_OPEN, "max_positions": Flag("N", "Its new length.")},
        "max_positions",
    ),
    "data check": Command(
        "Print what a data file holds, what is wrong with it, and the lengths that suit it.",
        "data:check",
        {
            "data": Flag("DATA", _DATA),
            "eval_data": Flag("DATA", "Look for its rows in --data."),
            **_ENCODING,
            "checkpoint": Flag("SRC", "Count tokens with its vocabulary and its settings."),
            **{name: _MODEL[name] for name in ("task", "vocab", "max_input_len", "max_target_len")},
            **_COLUMNS,
            **_GENERAL,
        },
        ("data",),
    ),
    "data distil": Command(
        "Write a training file whose targets are a teacher's decodes.",
        "data:distil",
        {**_USE, "output": Flag("FILE", "The .jsonl file to write.")},
        (*_NEEDED, "output"),
    ),
    "data vocab": Command(
        "Build a vocabulary from the texts of a data file.",
        "data:vocab",
        {
            "data": Flag("DATA", _DATA),
            "output": Flag("FILE", "The .model file to write."),
            **_READING,
            "vocab_size": Flag("N", "Most tokens. Default: 8000 pieces.", "vocab.size"),
            "unit": Flag(
                "NAME", "pieces (default), words, characters, bytes or amino_acids.", "vocab.unit"
            ),
            "task": Flag("NAME", "Whose columns to read. Default: seq2seq."),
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
        "Train on a new Cloud TPU, which is deleted when the job ends.",
        "tpu_launch:submit",
        _SUBMIT,
        ("name", "accelerator_type"),
    ),
    "tpu status": Command(
        "Print a job's state and exit status.", "tpu_jobs:status", _JOB, ("name",), tensorflow=False
    ),
    "tpu logs": Command("Print a job's log.", "tpu_jobs:logs", _JOB, ("name",), tensorflow=False),
    "tpu delete": Command(
        "End a job, and delete its TPU.", "tpu_jobs:delete", _TPU, ("name",), tensorflow=False
    ),
}
