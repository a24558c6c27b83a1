"""From a source and the user's settings to a resolved config and a task."""

import dataclasses
import importlib
import logging
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from seqsmith.data import files
from seqsmith.data.errors import InputError
from seqsmith.data.features import Feature, needed_features
from seqsmith.data.packing import packed_features
from seqsmith.data.readers import Data
from seqsmith.data.vocabulary import Vocabulary, train_pieces
from seqsmith.model_fns.networks.config import PRESETS
from seqsmith.model_fns.steps import Recipe
from seqsmith.model_fns.task import Task
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.text_pairs import texts_of
from seqsmith.model_fns.warm_start import WarmStart, plan_warm_start
from seqsmith.model_fns.weights import Weight
from seqsmith.pipeline import shrinking
from seqsmith.pipeline.config import TASK_SECTIONS, Config, WarmStartConfig
from seqsmith.pipeline.formats.detect import open_source
from seqsmith.pipeline.formats.source import Source
from seqsmith.pipeline.model_dir import Manifest
from seqsmith.pipeline.settings import Settings, build_config, only, settings_of, typed

log = logging.getLogger(__name__)

SEQ2SEQ = "seq2seq"
DEFAULT_VOCABULARY_PIECES = 8000
TaskChoice = Task | str | None
Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Job:
    """A task with every setting decided. `vocabulary` is None for a user's own task."""

    task: Task
    task_name: str
    config: Config
    source: Source | None
    vocabulary: Vocabulary | None = None

    def recipe(self) -> Recipe:
        train = self.config.train
        return Recipe(
            optimizer=self.config.optimizer,
            train_steps=train.steps,
            seed=train.seed,
            precision=train.precision or "float32",
            eval_precision=self.config.eval.precision,
            micro_batch_size=train.micro_batch_size,
            recompute=train.recompute,
            on_tpu=self.config.runtime.use_tpu,
        )

    def features(self, mode: str) -> dict[str, Feature]:
        """Of a batch for "train", "eval" or "predict"."""
        features = needed_features(self.task, targets=mode != "predict")
        return packed_features(features) if mode == "train" and self.config.train.pack else features

    def plan_warm_start(self) -> WarmStart | None:
        if self.source is None:
            return None
        plan = match_weights(self.task.weights(), self.source, self.config.warm_start)
        return dataclasses.replace(plan, checkpoint=self.source.checkpoint)

    def manifest(self, *sections: str) -> Manifest:
        """What describes the model, and the given sections of settings besides."""
        settings = only(
            settings_of(self.config), [*sections, *TASK_SECTIONS * bool(self.vocabulary)]
        )
        fingerprints = {"vocab.file": self.vocabulary.fingerprint} if self.vocabulary else {}
        return Manifest(self.task_name, settings, fingerprints)


def match_weights(
    weights: Mapping[str, Weight], source: Source, rules: WarmStartConfig
) -> WarmStart:
    """A plan from the shapes alone. Its checkpoint is the source as it lies, unconverted."""
    rename = [*rules.rename, *shrinking.layer_rules(rules, source)]
    return plan_warm_start(
        weights, source.location, rename=rename, new=rules.new, stored=source.shapes
    )


def load_task(
    checkpoint: Path | None = None, *, settings: Mapping[str, Any] | None = None
) -> tuple[Task, str | None]:
    """The built-in task of a checkpoint, and the TensorFlow prefix of its weights.

    Both are for `make_model_fn`. With no checkpoint, `settings` must name `warm_start.preset`
    and `vocab.file`, and the prefix is None.
    """
    given = typed(settings)
    if checkpoint is not None:
        given["warm_start.checkpoint"] = os.fspath(checkpoint)
    job = resolve_job(given, None, named_source(given))
    return job.task, job.source.checkpoint if job.source else None


def named_source(given: Settings) -> Source | None:
    name = given.get("warm_start.checkpoint")
    return open_source(name, given.get("warm_start.model_config")) if name else None


def resolve_job(
    given: Settings, task: TaskChoice, source: Source | None, text: Data | None = None
) -> Job:
    """Layers `given` over what the source or the preset says.

    Args:
        text: To train a vocabulary on, if a model from scratch is given none.
    """
    if task is None and source and source.task not in (None, SEQ2SEQ):
        # A saved file must never decide which code is imported.
        raise InputError(f"This model belongs to the task {source.task}. Name it with --task.")
    if task in (None, SEQ2SEQ):
        return seq2seq_job(described(given, source), given, source, text)
    own = _import_task(task) if isinstance(task, str) else task
    if not isinstance(own, Task):
        raise InputError(f"The task must be an instance of seqsmith.model_fns.Task, not {own!r}.")
    of_network = (f"warm_start.{key}" for key in ("preset", "encoder_layers", "decoder_layers"))
    if unused := [*only(given, TASK_SECTIONS), *filter(given.get, of_network)]:
        raise InputError(f"{', '.join(unused)}: only for built-in tasks. Set it in your own class.")
    return Job(own, f"{type(own).__module__}:{type(own).__qualname__}", build_config(given), source)


def _import_task(name: str) -> Any:
    module_name, colon, class_name = name.partition(":")
    if not (colon and re.fullmatch(r"\w[\w.]*", module_name)):
        raise InputError(f"There is no task {name!r}. Use {SEQ2SEQ}, or your own as module:Class.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f"--task {name}: {error}. Install it, or run from its folder.") from None
    kind = getattr(module, class_name, None)
    if not (isinstance(kind, type) and issubclass(kind, Task)):
        raise InputError(
            f"--task {name}: {module_name} has no subclass of Task named {class_name}."
        )
    try:
        return kind()
    except TypeError as error:
        raise InputError(f"--task {name}: cannot make one without arguments: {error}.") from None


def seq2seq_job(
    defaults: Settings, given: Settings, source: Source | None, text: Data | None = None
) -> Job:
    start = build_config(only(given, ["warm_start"])).warm_start
    settings = defaults | given | shrinking.shrunk_depths(start, source)
    if settings.get("model.num_heads", 0) is None:
        raise InputError(
            "This checkpoint does not say how many attention heads it has. Give its parameters "
            "with --model_config FILE, or --set model.num_heads=N."
        )
    config = build_config(settings)
    if config.vocab.file:
        pieces = files.read_bytes(config.vocab.file)
    elif source is None and text is not None:
        log.info("No --vocab was given, so one is trained on the training data.")
        newline = config.vocab.layout == "pegasus"
        pieces = train_pieces(
            texts_of(text, config.data), DEFAULT_VOCABULARY_PIECES, newline=newline
        )
    else:
        raise InputError("No vocabulary was found. Name the checkpoint's with --vocab FILE.")
    vocabulary = Vocabulary(pieces, config.vocab)
    rows = embedding_rows(config, vocabulary, source, given)
    config = dataclasses.replace(config, model=dataclasses.replace(config.model, vocab_size=rows))
    task = Seq2SeqTask(
        vocabulary=vocabulary,
        model=config.model,
        data=config.data,
        loss=config.loss,
        decoding=config.decode,
    )
    return Job(task, SEQ2SEQ, config, source, vocabulary)


def described(given: Settings, source: Source | None) -> Settings:
    """The settings that the source, or else the preset, implies."""
    preset = build_config(only(given, ["warm_start"])).warm_start.preset
    if source and source.settings:
        if preset:
            raise InputError("The checkpoint has a network of its own. Leave out --preset.")
        return source.settings
    if preset:
        return typed(PRESETS[preset])
    if source:
        raise InputError(
            f"{source.location} is in no format that Seqsmith knows, or lacks its seqsmith.json. "
            "Describe its network with --set warm_start.preset=NAME, or name its --task."
        )
    raise InputError(
        "Give --init_checkpoint to fine-tune, or --preset to train from scratch: "
        f"{', '.join(PRESETS)}."
    )


def embedding_rows(
    config: Config, vocabulary: Vocabulary, source: Source | None, given: Settings
) -> int:
    """Refuses a vocabulary that the checkpoint's embeddings were not trained with."""
    rows = config.model.vocab_size or vocabulary.size
    if source and config.warm_start.new and _embeddings_are_new(config):
        rows = given.get("model.vocab_size") or vocabulary.size
    elif source:
        own = source.settings.get("vocab.file")
        fix = (
            "Use the checkpoint's own, run `seqsmith checkpoint remap`, or "
            "--set warm_start.new=embeddings to train new ones."
        )
        fingerprint = source.fingerprint
        if not fingerprint and source.owns_vocabulary and own not in (None, config.vocab.file):
            fingerprint = Vocabulary(files.read_bytes(own), config.vocab).fingerprint
        if fingerprint not in (None, vocabulary.fingerprint):
            raise InputError(
                f"{config.vocab.file} has other pieces than {source.location} learned. {fix}"
            )
        # T5 rounds its table up, to a multiple of 128 at most.
        slack = 127 if config.vocab.layout == "t5" and config.vocab.sentinels else 0
        if not (source.owns_vocabulary and own) and not 0 <= rows - vocabulary.size <= slack:
            raise InputError(
                f"{config.vocab.file} gives {vocabulary.size} ids, but the model has {rows}. {fix}"
            )
    if rows < vocabulary.size:
        raise InputError(
            f"model.vocab_size is {rows}, but the vocabulary has {vocabulary.size} ids."
        )
    return rows


def _embeddings_are_new(config: Config) -> bool:
    try:
        return any(re.search(pattern, "embeddings/weights") for pattern in config.warm_start.new)
    except re.error:
        return False  # The warm start reports the pattern.
