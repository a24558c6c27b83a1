"""Declares a run's settings. Those of a model, loss or optimizer are declared with its code."""

import pkgutil
import types
import typing
from dataclasses import dataclass
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import FilesConfig
from seqsmith.data.settings import Section, setting
from seqsmith.data.vocabulary import VocabConfig
from seqsmith.model_fns.core.lora import LoraConfig
from seqsmith.model_fns.decoding.config import DecodeConfig
from seqsmith.model_fns.networks.config import PRESETS, ModelConfig
from seqsmith.model_fns.step.recipe import PRECISIONS
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.columns import DataConfig
from seqsmith.model_fns.tasks.distillation import DistillConfig
from seqsmith.model_fns.tasks.labels import HeadsConfig
from seqsmith.model_fns.tasks.rewards.config import RewardConfig
from seqsmith.optimizers.config import OptimizerConfig
from seqsmith.pipeline.config.catalog import TASK_CLASSES


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Section):
    """Sets the training data, the length of the run, and what is saved."""

    section = "train"

    model_dir: str | None = setting(None, "Where the run is saved, and resumed from.")
    data: str | None = setting(None, "The training data.")
    steps: int | None = setting(None, "Total updates, including those before a resume.", least=1)
    epochs: float | None = setting(None, "Epochs, instead of steps. Default: 3.", least=1e-9)
    batch_size: int = setting(8, "Examples in each update, across all devices.", least=1)
    micro_batch_size: int | None = setting(
        None, "Examples that a device computes at once. Gradients are accumulated.", least=1
    )
    recompute: bool = setting(False, "Recompute activations in the backward pass to save memory.")
    pack: bool = setting(False, "Fill each row with several examples. A batch then counts rows.")
    round_lengths: bool = setting(
        False, "Pad long batches to fewer distinct lengths, to save memory. A new run turns it on."
    )
    precision: str | None = setting(
        None,
        "The compute dtype; weights stay float32. Default: bfloat16 where it is faster on a CPU.",
        choices=PRECISIONS,
    )
    seed: int = setting(0, "Seeds weights, data order, dropout and sampling.", least=0, below=2**63)
    save_checkpoints_steps: int = setting(1000, "Steps between checkpoints.", least=1)
    keep_checkpoints: int = setting(5, "Newest checkpoints kept, besides the best.", least=1)
    log_steps: int | None = setting(
        None, "Steps between summaries. Default: a thousandth of the run, or 1.", least=1
    )

    def __post_init__(self) -> None:
        if self.precision == "int8":
            raise InputError(
                "Training cannot compute in int8. Train in float32 or bfloat16, and then predict "
                "or evaluate in int8."
            )
        super().__post_init__()
        if self.steps is not None and self.epochs is not None:
            raise InputError("Give --train_steps or --train_epochs, not both.")


@dataclass(frozen=True, kw_only=True)
class EvalConfig(Section):
    """Controls evaluation during training. Other commands use its batch size and precision too."""

    section = "eval"

    data: str | None = setting(None, "Data to evaluate during training and at its end.")
    rows: int | None = setting(None, "Evaluate only this many rows, from the start.", least=1)
    every_steps: int | None = setting(None, "Default: train.save_checkpoints_steps.", least=1)
    at_start: bool = setting(False, "Evaluate at step 0 too. That evaluation never counts as best.")
    metric: str = setting("loss", "The metric that chooses the best checkpoint.")
    higher_is_better: bool | None = setting(
        None,
        "Default: what the task declares. Failing that, a guess from the name, with a warning.",
    )
    patience: int | None = setting(
        None, "Stop after this many evaluations in a row without a new best.", least=1
    )
    batch_size: int | None = setting(
        None, "Total across devices. Default: what training computes at once, else 16.", least=1
    )
    precision: str = setting(
        "float32",
        "The compute dtype. int8 runs on a CPU through ONNX Runtime, outside training only.",
        choices=(*PRECISIONS, "int8"),
    )

    @property
    def is_int8(self) -> bool:
        return self.precision == "int8"


@dataclass(frozen=True, kw_only=True)
class WarmStartConfig(Section):
    """Sets where the network and its initial weights come from."""

    section = "warm_start"

    checkpoint: str | None = setting(
        None, "A model directory, checkpoint, folder or hf:OWNER/NAME."
    )
    preset: str | None = setting(None, "A network to train from scratch.", choices=tuple(PRESETS))
    model_config: str | None = setting(None, "A JSON config with the original project's keys.")
    rename: tuple[str, ...] = setting(
        (), "Rules REGEX=>REPLACEMENT for the checkpoint's names, after their conversion to ours."
    )
    new: tuple[str, ...] = setting((), "Regular expressions for variables that are not loaded.")
    encoder_layers: int | None = setting(None, "Evenly spaced encoder layers to keep.", least=1)
    decoder_layers: int | None = setting(None, "Evenly spaced decoder layers to keep.", least=1)


@dataclass(frozen=True, kw_only=True)
class RuntimeConfig(Section):
    """Sets where and how steps run. It is never inherited, since a run may change machines."""

    section = "runtime"

    name: str | None = setting(
        None,
        "Default: estimator, if it is installed and can do the job.",
        choices=("estimator", "distribute"),
    )
    eager: bool = setting(False, "Run op by op, for debugging (distribute).")
    cpu_devices: int = setting(
        1, "Mirror over this many logical CPUs (distribute).", least=1, most=64
    )
    use_tpu: bool = setting(False, "Run on a TPU.")
    tpu: str | None = setting(None, "The TPU's name. Default: this machine's own.")
    master: str | None = setting(None, "The TPU's grpc:// address, instead of its name.")
    num_shards: int | None = setting(
        None, "The number of TPU devices to expect. Default: any.", least=1
    )
    iterations_per_loop: int | None = setting(
        None, "Steps for each call from the host. Default: 100 on a TPU, else 1.", least=1
    )
    stall_seconds: float = setting(
        3600.0, "Give up after this long without progress; 0 waits for ever.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.use_tpu and (self.tpu or self.master):
            raise InputError("--tpu and --master name a TPU, but --use_tpu is missing. Add it.")
        if self.use_tpu and (self.eager or self.cpu_devices > 1):
            raise InputError("A TPU cannot run with runtime.eager or runtime.cpu_devices.")

    @property
    def steps_per_loop(self) -> int:
        return self.iterations_per_loop or (100 if self.use_tpu else 1)


class Config(types.SimpleNamespace):
    """Holds every section of settings by name: those listed here, and any that a task declares."""

    train: TrainConfig
    optimizer: OptimizerConfig
    eval: EvalConfig
    files: FilesConfig
    warm_start: WarmStartConfig
    lora: LoraConfig
    distill: DistillConfig
    reward: RewardConfig
    runtime: RuntimeConfig
    data: DataConfig
    vocab: VocabConfig
    model: ModelConfig
    decode: DecodeConfig
    heads: HeadsConfig

    def with_sections(self, **sections: Any) -> "Config":
        return Config(**(vars(self) | sections))


TASKS: dict[str, type[BuiltInTask]] = {
    name: pkgutil.resolve_name(f"seqsmith.model_fns.tasks.{place}")
    for name, place in TASK_CLASSES.items()
}
_DECLARED = {kind.section: kind for task in TASKS.values() for kind in task.sections().values()}
SECTIONS: dict[str, Any] = typing.get_type_hints(Config) | _DECLARED
TASK_SECTIONS = ("vocab", *_DECLARED)
"""These sections describe a built-in task, and are inherited from its checkpoints."""
