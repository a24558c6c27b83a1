"""Tagging: a label for each word, such as its part of speech or its place in a named entity."""

from __future__ import annotations

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data, read_rows, source_name
from seqsmith.data.row import Row
from seqsmith.data.settings import Settings
from seqsmith.data.traits import Purpose, RowWindows
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.metrics.entities import (
    ENTITY_METRICS,
    Entity,
    find_entities,
    marks_entities,
    tag_metrics,
)
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.objectives.losses import negative_log_likelihood, sum_where
from seqsmith.model_fns.tasks import tags
from seqsmith.model_fns.tasks.base import Verdict, count_unknown, loss_weights
from seqsmith.model_fns.tasks.class_choice import choose_classes
from seqsmith.model_fns.tasks.classes import name_in_file
from seqsmith.model_fns.tasks.columns import Content, DataConfig, Target, is_blank
from seqsmith.model_fns.tasks.labels import HeadsConfig, heads_keys_except
from seqsmith.model_fns.tasks.windows import WindowedTask


@dataclass(frozen=True, kw_only=True)
class TaggingTask(WindowedTask):
    """Classifies the first token of each word, as BERT's paper does.

    Its target `tags`, int32 [batch, time], is 1 plus an index of `heads.labels` at those tokens,
    and 0 elsewhere.
    """

    heads: HeadsConfig

    head_weight = "tagger/bias"
    takes_unlabelled_rows = True
    usual_columns = {  # noqa: RUF012
        "inputs_column": ("words", "tokens", "text"),
        "targets_column": ("tags", "ner_tags", "labels"),
    }
    refused_keys = ("data.prefix", "data.pair_column", *heads_keys_except("labels"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.heads.labels:
            raise InputError(
                "This model has no tags yet. Fine-tune it first, with --task tagging and "
                "--train_data."
            )

    @classmethod
    def words(cls, row: Row, data: DataConfig, *, tagged: bool) -> tags.Words:
        return tags.read_words(row, cls.column(row, data, "inputs_column"), tagged=tagged)

    @classmethod
    def texts(cls, row: Row, data: DataConfig) -> Iterator[str]:
        yield cls.words(row, data, tagged=True).text

    @classmethod
    def read_inputs(cls, row: Row, data: DataConfig) -> tuple[Content, ...]:
        return tuple(cls.texts(row, data))

    @classmethod
    def _row_tags(cls, row: Row, data: DataConfig) -> tuple[list[str], str]:
        """Returns the row's tags as its file spells them, and the name of their column."""
        column = cls.column(row, data, "targets_column")
        return tags.read_tags(row, column, cls.words(row, data, tagged=True)), column

    @classmethod
    def target(cls, config: Any) -> Target:
        def read(row: Row, column: str) -> tuple[str, ...]:
            found, _ = cls._row_tags(row, config.data)
            if config.heads.labels:
                return tuple(tags.tag_names(found, row, column, config.heads.classes))
            return tuple(name_in_file(tag, row, column) for tag in found)

        return Target("tags", read)

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        found = super().data_defaults(config, given, data, training=training)
        if given.get("heads.labels"):
            return found
        labels = config.heads.labels
        if (first := next(read_rows(data), None)) is None:
            raise InputError(f"There are no rows in {source_name(data)}.")
        column = cls.column(first, config.data, "targets_column")
        if training:
            found["heads.labels"] = labels = choose_classes(
                data, lambda row: cls._row_tags(row, config.data)[0], labels, column
            )
        with contextlib.suppress(InputError):  # A row needs no tags to be predicted.
            tags.warn_of_numbers(cls._row_tags(first, config.data)[0], first, column, labels)
        return found

    def stale_heads(self, before: Mapping[str, Any]) -> list[str]:
        return [] if self.heads.labels == before.get("heads.labels") else ["tagger"]

    @property
    def corpus_metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("accuracy", *ENTITY_METRICS) if self._finds_entities else ("accuracy",)

    @functools.cached_property
    def _finds_entities(self) -> bool:
        return marks_entities(self.heads.labels)

    @functools.cached_property
    def tag_ids(self) -> dict[str, int]:
        """The value of each tag in the feature `tags`."""
        return {label: number for number, label in enumerate(self.heads.labels, 1)}

    def features(self) -> Mapping[str, Feature]:
        targets = Feature("int32", (self.data.max_input_len,), padded=True, target=True)
        return {**self.network.features(), "tags": targets, **self.weight_feature()}

    def weights(self) -> Mapping[str, Weight]:
        head = heads.linear_weights(self.model, "tagger", len(self.heads.labels))
        return self.network.weights() | head

    def split(self, row: Row, purpose: Purpose) -> RowWindows:
        return _TextWindows(self, row, purpose)

    def lacks_target(self, row: Row) -> bool:
        return is_blank(row, self.column(row, self.data, "targets_column"))

    def encode_unlabelled(self, row: Row) -> Sequence[Mapping[str, Any]]:
        return _TextWindows(self, row, "predict").encode_with_placeholders()

    def references(self, row: Row, purpose: Purpose = "evaluate") -> list[str]:
        """Returns the row's own tags by name. Only an evaluation takes any that the model lacks."""
        found, column = self._row_tags(row, self.data)
        by_type = self._finds_entities and purpose == "evaluate"
        return tags.tag_names(found, row, column, self.heads.classes, by_type=by_type)

    def entities(self, word_tags: Sequence[str]) -> list[Entity]:
        """Returns the entities that the tags mark. With plain tags, each word is one."""
        if self._finds_entities:
            return find_entities(word_tags)
        return [Entity(tag, index, index + 1) for index, tag in enumerate(word_tags)]

    def _logits(self, context: Context, batch: Batch) -> tf.Tensor:
        """Returns float32 [batch, time, tags]."""
        states = tf.cast(self.network.encode(context, batch), tf.float32)
        return heads.linear(
            context, context.dropout(states, self.model.dropout, "tagger"), "tagger"
        )

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        logits = self._logits(context, batch)
        nll, is_tagged = _token_losses(logits, batch)
        mask = is_tagged * tf.reshape(loss_weights(batch), [-1, 1])
        context.mark_logits(logits, mask=mask)
        return {"loss": Loss(sum_where(mask, nll), tf.reduce_sum(mask, 1))}

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        logits = self._logits(context, batch)
        return {"label": tf.argmax(logits, -1, tf.int32), "probabilities": tf.nn.softmax(logits)}

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        nll, is_tagged = _token_losses(self._logits(context, batch), batch)
        return {"log_prob": -sum_where(is_tagged, nll)}

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        metrics = tag_metrics((self.references(row), x["prediction"]) for row, x in results)
        return {name: metrics[name] for name in self.corpus_metrics}

    def sample(self, row: Row, result: Mapping[str, Any]) -> tuple[list[Any], ...]:
        words = self.words(row, self.data, tagged=True)
        spellings = words.spellings()

        def listed(word_tags: Sequence[str]) -> str:
            found = self.entities(word_tags)
            named = [f"{' '.join(spellings[start:end])} ({label})" for label, start, end in found]
            return ", ".join(named) or "(no entities)"

        return [words.text], [listed(self.references(row))], [listed(result["prediction"])]

    def verdict(self, row: Row, result: Mapping[str, Any]) -> Verdict:
        """Compares the entities. A row's confidence is that of its most probable false entity."""
        expected, found = self.entities(self.references(row)), self.entities(result["prediction"])
        pairs = zip(found, result["entities"], strict=True)
        false = [printed["score"] for entity, printed in pairs if entity not in expected]
        return Verdict(str(expected), str(found), max(false, default=math.nan))


def _token_losses(logits: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the cross-entropy, and a mask of the tokens that have a tag, both [batch, time]."""
    nll = negative_log_likelihood(logits, tf.maximum(batch["tags"] - 1, 0))
    return nll, tf.cast(batch["tags"] > 0, tf.float32)


class _TextWindows(RowWindows):
    """Gives each word to one window, in which it has the most context on its shorter side."""

    def __init__(self, task: TaggingTask, row: Row, purpose: Purpose) -> None:
        self._task, self._row, self._purpose = task, row, purpose
        words = task.words(row, task.data, tagged=purpose != "predict")
        self._ids: list[int] = []
        spans, first_tokens = [], []
        pieces = task.vocabulary.encode_words(words.spellings())
        for span, ids in zip(words.spans, pieces, strict=True):
            # A tokenizer drops invisible characters, but a word that the row lists needs a tag.
            if ids or words.are_given:
                spans.append(span)
                first_tokens.append(len(self._ids))
                self._ids += ids or [task.vocabulary.unknown_id]
        self._words = words._replace(spans=spans)

        before, _, after = task.network.layout(pair=False)
        self._windows = task.windows.cover(len(self._ids), task.data.max_input_len - before - after)
        middles = [(a.stop + b.start) // 2 for a, b in itertools.pairwise(self._windows)]
        # Each word's window, and the position of its first token in that window's features.
        self._places = []
        for token in first_tokens:
            window = bisect.bisect(middles, token)
            self._places.append((window, before + token - self._windows[window].start))

    def __len__(self) -> int:
        return len(self._windows)

    def encode(self) -> Sequence[Mapping[str, Any]]:
        task, row = self._task, self._row
        row.count("inputs empty", not self._ids)
        count_unknown(row, self._ids, task.vocabulary)
        examples = [task.network.join(self._ids[x.start : x.stop]) for x in self._windows]
        if self._purpose == "predict":
            return examples
        references = task.references(row, self._purpose)
        lacking = sum(tag not in task.tag_ids for tag in references)
        row.count("tags that the model lacks", lacking, of=len(references))
        return self._with_tags(examples, [task.tag_ids.get(tag, 0) for tag in references])

    def encode_with_placeholders(self) -> Sequence[Mapping[str, Any]]:
        """Gives every word the first tag, which marks the tokens that a teacher is asked about."""
        return self._with_tags(self.encode(), [1] * len(self._places))

    def _with_tags(
        self, examples: Sequence[Mapping[str, Any]], tag_ids: Sequence[int]
    ) -> Sequence[Mapping[str, Any]]:
        targets = [[0] * len(example["input_ids"]) for example in examples]
        for (window, position), tag_id in zip(self._places, tag_ids, strict=True):
            targets[window][position] = tag_id
        weight = self._task.encode_weight(self._row)
        return [{**x, "tags": ids, **weight} for x, ids in zip(examples, targets, strict=True)]

    def join(self, outputs: Sequence[Prediction]) -> dict[str, Any]:
        by_word = [outputs[window]["probabilities"][position] for window, position in self._places]
        predicted = [self._task.heads.labels[np.argmax(probs)] for probs in by_word]
        text, spans, are_given = self._words
        entities = []
        for label, first, stop in self._task.entities(predicted):
            start, end = spans[first][0], spans[stop - 1][1]
            score = float(np.mean([probs.max() for probs in by_word[first:stop]]))
            entities.append(
                {
                    "label": label,
                    "start": start,
                    "end": end,
                    "text": text[start:end],
                    "score": score,
                }
            )
        return ({"prediction": predicted} if are_given else {}) | {"entities": entities}

    def join_scores(self, outputs: Sequence[Prediction]) -> dict[str, Any]:
        log_prob = sum(float(output["log_prob"]) for output in outputs)
        return {"log_prob": log_prob, "target_tokens": len(self._places)}
