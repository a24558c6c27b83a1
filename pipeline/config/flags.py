"""Declares the flags of training and inference, most of which are shorthands for settings.

Nothing here imports TensorFlow.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from seqsmith.pipeline.config.catalog import TASK_CLASSES


@dataclass(frozen=True)
class Flag:
    """Describes a flag. `value` names its argument in the help, and is empty for a switch.

    `key` is the setting that the flag sets. `instead_of` is a required flag that it can replace.
    A flag that `is_list` takes names that commas separate.
    """

    value: str
    help: str
    key: str | None = None
    repeats: bool = False
    instead_of: str | None = None
    is_list: bool = False


def without(flags: Mapping[str, Flag], *names: str) -> dict[str, Flag]:
    return {name: flag for name, flag in flags.items() if name not in names}


GENERAL = {
    "config": Flag("FILE", "A YAML file of settings, by section. Flags override it."),
    "set": Flag("KEY=VALUE", "Any setting, as section.key=value. May be repeated.", repeats=True),
    "verbose": Flag("", "Show TensorFlow's own logs, and tracebacks."),
}
COLUMNS = {
    "inputs_column": Flag("NAME", "The input text. Default: inputs.", "data.inputs_column"),
    "targets_column": Flag("NAME", "The target. Default: targets.", "data.targets_column"),
    "pair_column": Flag("NAME", "The second text of a sentence pair.", "data.pair_column"),
    "prefix": Flag("TEXT", "Text to put before every input.", "data.prefix"),
}
MODEL_IDENTITY = {
    "task": Flag("NAME", f"{', '.join(TASK_CLASSES)}, or your module:Class."),
    "vocab": Flag("FILE", "The vocabulary, if the checkpoint has none.", "vocab.file"),
    "model_config": Flag("FILE", "The checkpoint's own JSON config.", "warm_start.model_config"),
    "base_checkpoint": Flag("SRC", "The base model of a PEFT adapter.", "lora.base"),
}
MODEL = {
    **MODEL_IDENTITY,
    **COLUMNS,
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
    "num_shards": Flag("N", "The number of TPU devices to expect.", "runtime.num_shards"),
}
TRAIN_AND_EVAL = {
    "weight_column": Flag("NAME", "Each example's weight in the loss.", "data.weight_column"),
    "iterations_per_loop": Flag("N", "Steps per host call.", "runtime.iterations_per_loop"),
}
SOURCE_HELP = "A model directory, checkpoint prefix, Hugging Face folder or hf:OWNER/NAME."
DATA_HELP = (
    "FILE.jsonl, .json, .csv, .tsv, .xlsx, .parquet, .txt, .conll or .fasta; a glob or a folder; "
    "INPUTS,TARGETS; tfrecord:GLOB; tfds:NAME-SPLIT; jsonl:- or lines:- for standard input."
)
OVERRIDES = Flag("A=X,B=Y", "Settings, under PEGASUS's parameter names.", instead_of="data")
FILE_FORM = {
    "encoding": Flag("NAME", "Text encoding. Default: detected.", "files.encoding"),
    "column_names": Flag(
        "A,B,C", "The columns of a file that has no header.", "files.column_names", is_list=True
    ),
}
READING = {
    "skip_bad_rows": Flag("", "Skip bad rows, and count them.", "files.skip_bad_rows"),
    **FILE_FORM,
}
TRAIN_FLAGS = {
    "model_dir": Flag("DIR", "Where the run is saved, and resumed from.", "train.model_dir"),
    "train_data": Flag("DATA", DATA_HELP, "train.data"),
    "eval_data": Flag("DATA", "Evaluated at each checkpoint; the best is kept.", "eval.data"),
    "init_checkpoint": Flag("SRC", SOURCE_HELP, "warm_start.checkpoint"),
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
    "lora_rank": Flag("N", "Freeze the network, and train adapters of rank N.", "lora.rank"),
    "teacher_checkpoint": Flag("SRC", "The teacher model to distil from.", "distill.teacher"),
    "student_encoder_layers": Flag(
        "N", "Keep N evenly spaced layers of the source's encoder.", "warm_start.encoder_layers"
    ),
    "student_decoder_layers": Flag("N", "Keep N decoder layers.", "warm_start.decoder_layers"),
    **READING,
    "reward": Flag("NAME", "Train with rouge1, rouge2 or rougeL as the reward.", "reward.metric"),
    "train_init_checkpoint": Flag(
        "SRC", "Like --init_checkpoint, but with PEGASUS's schedule.", "warm_start.checkpoint"
    ),
    "train_warmup_steps": Flag(
        "N", "Use PEGASUS's schedule, with N warm-up steps.", "optimizer.warmup_steps"
    ),
    "param_overrides": OVERRIDES,
    **MODEL,
    **TRAIN_AND_EVAL,
    **_RUNTIME,
    **GENERAL,
}
INFERENCE_FLAGS = {
    "checkpoint": Flag("SRC", SOURCE_HELP),
    "data": Flag("DATA", DATA_HELP),
    **READING,
    "batch_size": Flag("N", "Examples per batch. Default: 16.", "eval.batch_size"),
    "precision": Flag("NAME", "float32 (default), bfloat16 or int8.", "eval.precision"),
    **MODEL,
    **_RUNTIME,
    **GENERAL,
}
