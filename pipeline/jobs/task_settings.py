"""The built-in tasks by name: making one, and fitting the settings to it."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from seqsmith.data.errors import InputError
from seqsmith.data.readers import Data, map_rows
from seqsmith.data.settings import Settings
from seqsmith.data.vocabulary import Vocabulary
from seqsmith.model_fns.tasks.base import BuiltInTask
from seqsmith.model_fns.tasks.causal_lm import CausalLMTask
from seqsmith.model_fns.tasks.labelling import ClassificationTask, RegressionTask
from seqsmith.model_fns.tasks.masked_lm import MaskedLMTask
from seqsmith.model_fns.tasks.pretraining import GapSentencesTask, SpanCorruptionTask
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask
from seqsmith.model_fns.tasks.stream_lm import StreamLMTask
from seqsmith.optimizers.config import OptimizerConfig
from seqsmith.pipeline.checkpoints.source import Source
from seqsmith.pipeline.config.parsing import build_config, only, section_of, settings_of
from seqsmith.pipeline.config.sections import TASK_SECTIONS, Config

SEQ2SEQ = "seq2seq"
TASKS: dict[str, type[BuiltInTask]] = {
    SEQ2SEQ: Seq2SeqTask,
    "classification": ClassificationTask,
    "regression": RegressionTask,
    "masked_lm": MaskedLMTask,
    "causal_lm": CausalLMTask,
    "lm": StreamLMTask,
    "gap_sentences": GapSentencesTask,
    "span_corruption": SpanCorruptionTask,
}
_BERTS_RECIPE = {
    "optimizer.name": "adam_weight_decay",
    "optimizer.schedule": "linear",
    "optimizer.clip_norm": 1.0,
}
# What says how one task's files are laid out, and so is not passed on to another task.
_OF_THE_FILES = (
    *("data.inputs_column", "data.targets_column", "data.pair_column", "masking.weight"),
    *("heads.labels", "heads.regression_column"),
)


def make_task(name: str, config: Config, vocabulary: Vocabulary) -> BuiltInTask:
    kind = TASKS[name]
    if vocabulary.is_wordpiece and "decoder" in kind.stacks:
        raise InputError(f"BERT's vocabulary cannot end a text, so {name} needs another --vocab.")
    parts: dict[Any, Any] = {type(part): part for part in (vocabulary, *vars(config).values())}
    return kind(**{field.name: parts[field.type] for field in dataclasses.fields(kind)})


def texts_of(name: str, data: Data, config: Config) -> Iterator[str]:
    by_row = map_rows(lambda row: list(TASKS[name].texts(row, config.data)), data)
    return (text for texts in by_row for text in texts)


def layered(name: str, defaults: Settings, given: Settings, source: Source | None) -> Settings:
    """`given` over what a source or a preset says, as far as that suits this task."""
    kind = TASKS[name]
    sections = {getattr(field.type, "section", "vocab") for field in dataclasses.fields(kind)}
    usual = settings_of(build_config({}))
    unread = {
        key
        for key in only(usual, TASK_SECTIONS)
        if key in kind.unread or key.partition(".")[0] not in sections
    }
    if stray := [key for key, value in given.items() if key in unread and value != usual[key]]:
        raise InputError(f"{stray[0]} means nothing to --task {name}. Leave it out.")
    is_another_task = source and source.task not in (None, name)
    dropped = {*unread, *(_OF_THE_FILES if is_another_task else ())}
    settings = {key: value for key, value in defaults.items() if key not in dropped}
    optimizer = section_of(OptimizerConfig, _BERTS_RECIPE | given).name
    if kind.stacks != ("encoder", "decoder") and optimizer == _BERTS_RECIPE["optimizer.name"]:
        settings |= _BERTS_RECIPE
        settings |= {} if source else {"optimizer.learning_rate": kind.rate_from_scratch}
    settings |= {"train.batch_size": kind.batch_size} if kind.batch_size else {}
    settings |= given
    for stack in ("encoder", "decoder"):
        key = f"model.num_{stack}_layers"
        if stack not in kind.stacks:
            settings[key] = 0
        elif settings.get(key) == 0:
            fitting = [other for other, task in TASKS.items() if stack not in task.stacks]
            raise InputError(
                f"This model has no {stack}, which {name} needs. As --task, give one of "
                f"{', '.join(fitting)}."
            )
    return settings
