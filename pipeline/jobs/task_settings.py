"""Fits the settings to a built-in task, and makes the task from them."""

from collections.abc import Iterator

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, map_rows
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.networks.config import SEPARATE_DROPOUTS
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.labels import POOLER_SETTINGS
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
    *("heads.labels", "heads.regression_column", "heads.one_logit"),
)
_POOLER_KEYS = tuple(f"heads.{name}" for name in POOLER_SETTINGS)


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
    pools = "heads.pooling" not in dropped
    # A family's pooler outlasts tasks that have none, so that a later classifier can be exported.
    dropped -= set(_POOLER_KEYS)
    if not pools and ("decoder" not in kind.stacks or inherited.get("heads.pooling") != "decoder"):
        dropped.add("heads.pooling")
    if source and source.task not in (None, name):
        dropped.update(_DATA_FILE_KEYS)
    if source and source.task is None and kind.head_weight not in source.shapes:
        dropped.add("heads.labels")  # They are the classes of another kind of head.
    if given.get("model.dropout") == 0:
        dropped.update(SEPARATE_DROPOUTS)
    settings = inherited.select(lambda key: key not in dropped) | given
    if "heads.decimal_commas" not in dropped and not (source and source.task == name):
        settings = settings.add(Layer.TASK, {"heads.decimal_commas": False})
    if source:
        adopted = kind.checkpoint_defaults(source.settings, source.shapes, given)
        # A teacher's settings rank below the task's, but its classes must stand.
        adopted = {key: value for key, value in adopted.items() if not given.get(key)}
        settings = settings.add(Layer.TASK, adopted)

    optimizer = section_of(OptimizerConfig, {**_BERT_OPTIMIZER, **given}).name
    if len(kind.stacks) == 1 and optimizer == _BERT_OPTIMIZER["optimizer.name"]:
        rate = {} if source else {"optimizer.learning_rate": kind.rate_from_scratch}
        settings = settings.add(Layer.TASK, _BERT_OPTIMIZER | rate)
    if kind.batch_size:
        settings = settings.add(Layer.TASK, {"train.batch_size": kind.batch_size})
    pools_decoder = pools and settings.get("heads.pooling") == "decoder"
    return _with_needed_stacks(name, settings, pools_decoder=pools_decoder)


def _with_needed_stacks(
    name: str, settings: LayeredSettings, *, pools_decoder: bool
) -> LayeredSettings:
    """Leaves out the stack that the task does not run, and refuses a model without one it does."""
    needed = TASKS[name].stacks
    if pools_decoder:
        if settings.get("model.num_decoder_layers") == 0:
            raise InputError(
                "heads.pooling is decoder, but this model has none. Set first or mean."
            )
        needed = (*needed, "decoder")
    for stack in ("encoder", "decoder"):
        key = f"model.num_{stack}_layers"
        if stack not in needed:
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
