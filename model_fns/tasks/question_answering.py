"""Extractive question answering: the span of a context that answers a question, as in SQuAD."""

from __future__ import annotations

import bisect
import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from seqsmith.data.errors import InputError
from seqsmith.data.features import Batch, Feature
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.readers import Data, read_rows
from seqsmith.data.row import Row
from seqsmith.data.settings import Settings
from seqsmith.data.traits import Purpose, RowWindows
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Loss, Mean
from seqsmith.model_fns.core.task import Prediction
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.metrics.answers import ANSWER_METRICS, answer_metrics
from seqsmith.model_fns.networks import heads
from seqsmith.model_fns.objectives.losses import negative_log_likelihood
from seqsmith.model_fns.tasks.answers import Answer, AnswersConfig, read_answers
from seqsmith.model_fns.tasks.base import Verdict, count_unknown, loss_weights
from seqsmith.model_fns.tasks.columns import Content, DataConfig, Target
from seqsmith.model_fns.tasks.windows import WindowedTask

log = logging.getLogger(__name__)

_NO_ANSWER = (0, 0)
_NO_TARGET = (-1, -1)
_PADDING_LOGIT = -1e9


@dataclass(frozen=True, kw_only=True)
class QuestionAnsweringTask(WindowedTask):
    """Reads the question before each window of the context, and points at two of its tokens.

    Its target `answer`, int32 [batch, 2], has the positions of the answer's first and last token.
    Both are 0 if the window lacks the answer, as in BERT, and -1 if the row has no loss.
    """

    answers: AnswersConfig

    head_weight = "answer/bias"
    takes_unlabelled_rows = True
    corpus_metrics = ANSWER_METRICS
    usual_columns = {  # noqa: RUF012
        "inputs_column": ("question",),
        "pair_column": ("context",),
        "targets_column": ("answers", "answer"),
    }
    refused_keys = ("data.prefix",)
    keys_unused_by_encode = (*WindowedTask.keys_unused_by_encode, "answers.*")

    @classmethod
    def texts(cls, row: Row, data: DataConfig) -> Iterator[str]:
        yield row.text(cls.column(row, data, "inputs_column"))
        if (context := cls.column(row, data, "pair_column")) not in row:
            raise row.error(
                f"no column {context!r}. Give each question the text that holds its answer, in "
                "that column or in the one that --pair_column names."
            )
        yield row.text(context)

    @classmethod
    def read_inputs(cls, row: Row, data: DataConfig) -> tuple[Content, ...]:
        return tuple(cls.texts(row, data))

    @classmethod
    def references(cls, row: Row, data: DataConfig) -> list[Answer]:
        return read_answers(row, cls.column(row, data, "targets_column"))

    @classmethod
    def target(cls, config: Any) -> Target:
        def read(row: Row, column: str) -> str | None:
            answers = read_answers(row, column)
            _, context = cls.texts(row, config.data)
            if answers and not answers[0].span_in(context):
                raise _misplaced(row, answers[0], context)
            return answers[0].text if answers else None

        return Target("answer", read)

    @classmethod
    def data_defaults(
        cls, config: Any, given: Mapping[str, Any], data: Data, *, training: bool
    ) -> Settings:
        def is_unanswerable(row: Row) -> bool:
            # A row needs no answers to be predicted, and encoding reports those that are bad.
            with contextlib.suppress(InputError):
                return not cls.references(row, config.data)
            return False

        found = super().data_defaults(config, given, data, training=training)
        # A model that was trained here knows already, but the hub's do not say.
        is_decided = config.answers.allow_empty is not None and not training
        if is_decided or given.get("answers.allow_empty") is not None:
            return found
        if any(map(is_unanswerable, read_rows(data))):
            log.info("Some questions have no answer, so a prediction may be empty.")
            return found | {"answers.allow_empty": True}
        return found | {"answers.allow_empty": bool(config.answers.allow_empty)}

    def features(self) -> Mapping[str, Feature]:
        answer = Feature("int32", (2,), target=True)
        return {**self.network.features(), "answer": answer, **self.weight_feature()}

    def weights(self) -> Mapping[str, Weight]:
        return self.network.weights() | heads.linear_weights(self.model, "answer", 2)

    def split(self, row: Row, purpose: Purpose) -> RowWindows:
        return _ContextWindows(self, row, purpose)

    def lacks_target(self, row: Row) -> bool:
        # A blank cell is a target too: it says that the question has no answer.
        return self.column(row, self.data, "targets_column") not in row

    def encode_unlabelled(self, row: Row) -> Sequence[Mapping[str, Any]]:
        placeholder = {"answer": [0, 0], **self.encode_weight(row)}
        return [{**window, **placeholder} for window in self.split(row, "predict").encode()]

    def _logits(self, context: Context, batch: Batch) -> tf.Tensor:
        """Returns float32 [batch, 2, time], for the start and for the end."""
        states = tf.cast(self.network.encode(context, batch), tf.float32)
        logits = tf.transpose(heads.linear(context, states, "answer"), [0, 2, 1])
        # With padding in the softmax, a row's loss would depend on the other rows of its batch.
        return tf.where(batch["input_mask"][:, None] > 0, logits, _PADDING_LOGIT)

    def measure(self, context: Context, batch: Batch) -> Mapping[str, Mean]:
        logits = self._logits(context, batch)
        mask = tf.cast(batch["answer"] >= 0, tf.float32) * tf.reshape(loss_weights(batch), [-1, 1])
        context.mark_logits(logits, mask=mask)
        nll = negative_log_likelihood(logits, tf.maximum(batch["answer"], 0))
        return {"loss": Loss(tf.reduce_sum(mask * nll, 1), tf.reduce_sum(mask, 1))}

    def predict(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        logits = self._logits(context, batch)
        return {"start_logits": logits[:, 0], "end_logits": logits[:, 1]}

    def score(self, context: Context, batch: Batch) -> Mapping[str, tf.Tensor]:
        nll = negative_log_likelihood(self._logits(context, batch), batch["answer"])
        return {"log_prob": -tf.reduce_sum(nll, 1), "has_answer": batch["answer"][:, 0]}

    def compare(self, results: Iterable[tuple[Row, dict[str, Any]]]) -> Mapping[str, float]:
        return answer_metrics(
            ([answer.text for answer in self.references(row, self.data)], result["prediction"])
            for row, result in results
        )

    def sample(self, row: Row, result: Mapping[str, Any]) -> tuple[list[Any], ...]:
        references = list(dict.fromkeys(x.text for x in self.references(row, self.data)))
        none = "(no answer)"
        return (
            list(self.texts(row, self.data)),
            references or [none],
            [result["prediction"] or none],
        )

    def verdict(self, row: Row, result: Mapping[str, Any]) -> Verdict:
        predicted, references = result["prediction"], self.references(row, self.data)
        is_right = self.compare([(row, dict(result))])["exact_match"]
        truth = predicted if is_right else next((answer.text for answer in references), "")
        return Verdict(truth, predicted, result["score"])


def _misplaced(row: Row, answer: Answer, context: str) -> InputError:
    if (start := context.find(answer.text)) < 0:
        return row.error(f"the answer {answer.text!r:.60} is not in the context. Copy it exactly.")
    return row.error(
        f"answer_start is {answer.start}, but the context has {answer.text!r:.60} at character "
        f"{start}. Correct it, or leave it out to use the first occurrence."
    )


class _Candidate(NamedTuple):
    """Holds an answer's summed logits, its probability, and its place in characters."""

    logit: float
    probability: float
    start: int = 0
    end: int = 0


class _ContextWindows(RowWindows):
    """Puts the question, which may take half of the room, before each window of the context."""

    def __init__(self, task: QuestionAnsweringTask, row: Row, purpose: Purpose) -> None:
        self._task, self._row, self._purpose = task, row, purpose
        question, self._context = task.texts(row, task.data)
        before, between, after = task.network.layout(pair=True)
        room = task.data.max_input_len - before - between - after
        self._whole_question = task.vocabulary.encode(question.lstrip())
        self._question = self._whole_question[: room // 2]
        self._ids, self._offsets = task.vocabulary.encode_with_offsets(self._context)
        self._windows = task.windows.cover(len(self._ids), room - len(self._question))
        self._context_position = before + len(self._question) + between

    def __len__(self) -> int:
        return len(self._windows)

    def encode(self) -> Sequence[Mapping[str, Any]]:
        task, row = self._task, self._row
        row.count("inputs empty", not (self._whole_question and self._ids))
        row.count("questions truncated", self._question != self._whole_question)
        count_unknown(row, self._question + self._ids, task.vocabulary)
        parts = (self._ids[window.start : window.stop] for window in self._windows)
        examples = [task.network.join(self._question, part) for part in parts]
        if self._purpose == "predict":
            return examples
        targets, weight = self._targets(), task.encode_weight(row)
        return [{**x, "answer": y, **weight} for x, y in zip(examples, targets, strict=True)]

    def _targets(self) -> list[tuple[int, int]]:
        """Returns the feature `answer` of each window, from the row's first answer."""
        row, answers = self._row, self._task.references(self._row, self._task.data)
        span = answers[0].span_in(self._context) if answers else None
        row.count("unanswerable", not answers)
        row.count("answers not at their place in the context", bool(answers) and not span)
        row.count("answers in no window", 0)
        if not answers:
            return [_NO_ANSWER] * len(self)
        if not span:
            # The metrics compare only texts, so an evaluation can do without this row's loss.
            if self._purpose == "evaluate":
                return [_NO_TARGET] * len(self)
            raise _misplaced(row, answers[0], self._context)
        first = bisect.bisect_right(self._offsets, span[0], key=lambda offset: offset[1])
        last = bisect.bisect_left(self._offsets, span[1], key=lambda offset: offset[0]) - 1
        targets = []
        for window in self._windows:
            shift = self._context_position - window.start
            is_inside = window.start <= first <= last < window.stop
            targets.append((first + shift, last + shift) if is_inside else _NO_ANSWER)
        if set(targets) == {_NO_ANSWER}:
            row.count("answers in no window", 1)
            if self._purpose == "score":
                raise row.error(
                    "no window holds all of its answer. Raise --max_input_len or windows.overlap."
                )
        return targets

    def join(self, outputs: Sequence[Prediction]) -> dict[str, Any]:
        config = self._task.answers
        if self._ids:
            spans, empties = zip(*map(self._candidates, self._windows, outputs), strict=True)
            # The answer may lie in a single window, so the one that doubts an empty answer decides.
            best, empty = max(spans, key=lambda span: span.logit), min(empties)
            if config.allow_empty and empty.logit - best.logit > config.empty_margin:
                best = empty
        else:
            best = _Candidate(0.0, 1.0)
        text = self._context[best.start : best.end]
        # Some vocabularies count the space before a word as a part of its token.
        start = best.end - len(text.lstrip())
        answer = text.strip()
        end = start + len(answer)
        return {"prediction": answer, "start": start, "end": end, "score": best.probability}

    def _candidates(self, window: range, output: Prediction) -> tuple[_Candidate, _Candidate]:
        """Returns a window's best span and its empty answer."""
        positions = [0, *range(self._context_position, self._context_position + len(window))]
        logits = np.stack([output["start_logits"], output["end_logits"]])[:, positions]
        starts, ends = logits.astype(np.float64)
        normalizer = np.logaddexp.reduce(starts) + np.logaddexp.reduce(ends)

        def candidate(logit: float, *place: int) -> _Candidate:
            return _Candidate(float(logit), float(np.exp(logit - normalizer)), *place)

        longest = min(self._task.answers.max_len, len(window))
        padded = np.pad(ends[1:], (0, longest - 1), constant_values=-np.inf)
        # Entry [i, k] is for the span from token i to token i + k.
        sums = starts[1:, None] + np.lib.stride_tricks.sliding_window_view(padded, longest)
        first, extra = divmod(int(sums.argmax()), longest)
        place = self._offsets[window[first]][0], self._offsets[window[first + extra]][1]
        return candidate(sums[first, extra], *place), candidate(starts[0] + ends[0])

    def join_scores(self, outputs: Sequence[Prediction]) -> dict[str, Any]:
        """Returns the answer's best score in a window, or the worst score of an empty answer."""
        with_answer = [float(output["log_prob"]) for output in outputs if output["has_answer"]]
        return {"log_prob": max(with_answer, default=min(float(x["log_prob"]) for x in outputs))}
