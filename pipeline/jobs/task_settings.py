"""Fits the settings to a built-in task, and makes the task from them."""

from collections.abc import Iterator

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, map_rows
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.optimizers.config import OptimizerConfig
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import DEFAULTS, build_config, section_of, select_sections
from seqsmith.pipeline.config.sections import TASK_SECTIONS, TASKS, Config
from seqsmith.pipeline.jobs.precedence import Layer, LayeredSettings

_BERT_OPTIMIZER = {
    "optimizer.name": "adam_weight_decay",
    "optimizer.schedule": "linear",
    "optimizer.clip_norm": 1.0,
}
# These describe one task's data files, so a checkpoint does not pass them on to another task.
_DATA_FILE_KEYS = (
    *("data.inputs_column", "data.targets_column", "data.pair_column", "masking.weight"),
    *("heads.labels", "heads.regression_column"),
)


def make_task(name: str, config: Config, vocabulary: Vocabulary) -> BuiltInTask:
    kind = TASKS[name]
    if vocabulary.is_wordpiece and "decoder" in kind.stacks:
        raise InputError(f"BERT's vocabulary cannot end a text, so {name} needs another --vocab.")
    sections = {field: getattr(config, x.section) for field, x in kind.sections().items()}
    return kind(vocabulary=vocabulary, **sections)


def texts_of(name: str, data: Data, config: Config) -> Iterator[str]:
    """Yields every text that the task reads in the data."""
    for texts in map_rows(lambda row: list(TASKS[name].texts(row, config.data)), data):
        yield from texts


def settings_for_task(
    name: str, inherited: LayeredSettings, given: LayeredSettings, source: Source | None
) -> LayeredSettings:
    """Returns the given settings, the inherited ones that suit the task, and its own defaults."""
    kind = TASKS[name]
    read = select_sections(
        DEFAULTS, ["vocab", *(section.section for section in kind.sections().values())]
    )
    dropped = (select_sections(DEFAULTS, TASK_SECTIONS).keys() - read.keys()) | set(
        kind.refused_keys
    )
    for key, value in given.items():
        if key in dropped and value != DEFAULTS[key]:
            raise InputError(f"{key} means nothing to --task {name}. Leave it out.")
    if source and source.task not in (None, name):
        dropped.update(_DATA_FILE_KEYS)
    settings = inherited.select(lambda key: key not in dropped) | given

    optimizer = section_of(OptimizerConfig, {**_BERT_OPTIMIZER, **given}).name
    if len(kind.stacks) == 1 and optimizer == _BERT_OPTIMIZER["optimizer.name"]:
        rate = {} if source else {"optimizer.learning_rate": kind.rate_from_scratch}
        settings = settings.add(Layer.TASK, _BERT_OPTIMIZER | rate)
    if kind.batch_size:
        settings = settings.add(Layer.TASK, {"train.batch_size": kind.batch_size})
    for stack in ("encoder", "decoder"):
        key = f"model.num_{stack}_layers"
        if stack not in kind.stacks:
            settings = settings.add(Layer.COMPUTED, {key: 0})
        elif settings.get(key) == 0:
            fitting = [other for other, task in TASKS.items() if stack not in task.stacks]
            raise InputError(
                f"This model has no {stack}, which {name} needs. As --task, give one of "
                f"{', '.join(fitting)}."
            )
    return settings


def add_data_defaults(
    name: str, settings: LayeredSettings, given: LayeredSettings, data: Data, *, training: bool
) -> LayeredSettings:
    """Returns the settings with those that the task finds in the data, such as its classes."""
    found = TASKS[name].data_defaults(build_config(settings), given, data, training=training)
    return settings.add(Layer.DATA, found)
