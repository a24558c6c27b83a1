"""Pre-training of a seq2seq model on plain documents, by generating their masked parts."""

import abc
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqsmith.data.corruption import STRATEGIES, choose_sentences, choose_spans, span_counts
from seqsmith.data.errors import InputError
from seqsmith.data.row import Integers, Row, state_of
from seqsmith.data.settings import Section, setting
from seqsmith.data.traits import DataTraits
from seqsmith.data.vocabulary import EOS
from seqsmith.model_fns.metrics.text import sentences, words
from seqsmith.model_fns.tasks.columns import DataConfig, TextPair
from seqsmith.model_fns.tasks.seq2seq import Seq2SeqTask

_PEGASUS_SENTENCE_MASK = 2
_PEGASUS_HYBRID_IDS = {"random": 5, "lead": 6, "rouge": 7}


@dataclass(frozen=True, kw_only=True)
class PretrainConfig(Section):
    """What `--task gap_sentences` and `--task span_corruption` mask in a document."""

    section = "pretrain"

    copies: int = setting(
        1, "Training examples per document, each masked differently.", least=1, most=1000
    )
    strategy: str = setting(
        "dynamic_rouge", "How gap sentences are chosen.", choices=(*STRATEGIES, "hybrid")
    )
    sentence_ratio: float = setting(0.45, "Fraction of sentences chosen.", least=0, most=1)
    keep_rate: float = setting(0.1, "Chance that a gap sentence stays unmasked.", least=0, most=1)
    noise_density: float = setting(0.15, "Fraction of tokens in spans.", least=0.001, most=0.99)
    mean_span: float = setting(3.0, "Mean number of tokens in a span.", least=1)


@dataclass(frozen=True, kw_only=True)
class PretrainingTask(Seq2SeqTask):
    """Masks a document by draws seeded by its text and copy number. `predict` masks nothing."""

    pretrain: PretrainConfig

    fine_tunes_as = "seq2seq"
    takes_unlabelled_rows = False

    @classmethod
    def texts(cls, row: Row, data: DataConfig) -> Iterator[str]:
        yield data.prefix + _document(row, data)

    @classmethod
    def holds_ids(cls, row: Row, data: DataConfig) -> bool:
        return False

    @classmethod
    def target(cls, config: Any) -> None:
        return None

    @abc.abstractmethod
    def corrupt(
        self, row: Row, room: int, random: np.random.RandomState
    ) -> tuple[list[int], list[int]]:
        """Returns the input's ids, at most `room`, and the target's, without end-of-sequence."""

    def pair(self, row: Row) -> TextPair:
        # NumPy promises that this generator's stream never changes, which resuming relies on.
        random = np.random.RandomState(
            [zlib.crc32(_document(row, self.data).encode()), state_of(row).copy]
        )
        # A model that ends no input with end-of-sequence leaves that token's place empty.
        room = self.data.max_input_len - max(self.special_tokens("inputs"), 1)
        room -= len(self.vocabulary.encode(self.data.prefix))
        ids = map(Integers, self.corrupt(row, max(room, 1), random))
        columns = dict(zip(("inputs", "targets"), ids, strict=True))
        return TextPair(Row(columns, row.place, named=False), self.data, self.vocabulary)

    def encode(self, row: Row, *, targets: bool) -> Mapping[str, Any]:
        if targets:
            return super().encode(row, targets=True)
        ids = self.vocabulary.encode(*self.texts(row, self.data))
        start = [] if self.vocabulary.bos_id is None else [self.vocabulary.bos_id]
        room = self.data.max_input_len - len(start) - 1
        row.count("inputs truncated", len(ids) > room)
        return {"inputs": [*start, *self.vocabulary.truncate(ids, room), EOS]}

    def _text_ids(self, text: str) -> list[int]:
        """Leaves out any `</s>` that a document holds, since it would end the target early."""
        return [token for token in self.vocabulary.encode(text) if token != EOS]

    @property
    def _target_room(self) -> int:
        return self.data.max_target_len - self.special_tokens("targets")

    def data_traits(self) -> DataTraits:
        return replace(super().data_traits(), copies=self._copies)

    def _copies(self, row: Row) -> int:
        is_blank = not _document(row, self.data).strip()
        row.count("blank rows passed over", is_blank)
        return 0 if is_blank else self.pretrain.copies


class GapSentencesTask(PretrainingTask):
    refused_keys = (*Seq2SeqTask.refused_keys, "pretrain.noise_density", "pretrain.mean_span")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._gap_id is None:
            raise InputError(
                "This vocabulary has no token to mark a gap. Use one with [MASK], or "
                "vocab.layout pegasus or t5."
            )

    @property
    def _gap_id(self) -> Any:
        vocabulary = self.vocabulary
        if vocabulary.shift:
            return _PEGASUS_SENTENCE_MASK
        return vocabulary.sentinel_ids[0] if vocabulary.sentinel_ids else vocabulary.mask_id

    def corrupt(
        self, row: Row, room: int, random: np.random.RandomState
    ) -> tuple[list[int], list[int]]:
        # scikit-learn takes a second to import.
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        inputs: list[int] = []
        strategy = self.pretrain.strategy
        if strategy == "hybrid":
            strategy = str(random.choice(list(_PEGASUS_HYBRID_IDS)))
            inputs += [_PEGASUS_HYBRID_IDS[strategy]] if self.vocabulary.shift else []
        # Only sentences that fit the input are candidates, so every target sentence has its gap.
        texts = sentences(_document(row, self.data))
        room -= len(inputs)
        pieces: list[list[int]] = []
        for text in texts:
            # A byte-level vocabulary would otherwise join the sentences without their spaces.
            ids = self._text_ids((self.vocabulary.codec.word_start if pieces else "") + text)
            if pieces and len(ids) > room:
                break
            pieces.append(ids[:room])
            room -= len(ids)
        row.count("documents cut short", room < 0 or len(pieces) < len(texts))
        row.count("documents of one sentence", len(pieces) == 1)
        texts = texts[: len(pieces)]
        counts = [Counter(w for w in words(text) if w not in ENGLISH_STOP_WORDS) for text in texts]
        chosen = choose_sentences(counts, strategy, self.pretrain.sentence_ratio, random)
        wanted = len(chosen)
        while len(chosen) > 1 and sum(len(pieces[n]) for n in chosen) > self._target_room:
            del chosen[random.randint(len(chosen))]
        row.count("documents with fewer gaps, to fit --max_target_len", len(chosen) < wanted)
        for number, ids in enumerate(pieces):
            is_gap = number in chosen and random.uniform() >= self.pretrain.keep_rate
            inputs += [self._gap_id] if is_gap else ids
        return inputs, [token for number in chosen for token in pieces[number]]


class SpanCorruptionTask(PretrainingTask):
    refused_keys = (
        *Seq2SeqTask.refused_keys,
        *("pretrain.strategy", "pretrain.sentence_ratio", "pretrain.keep_rate"),
    )
    corpus_metrics = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.vocabulary.sentinel_ids:
            raise InputError("Span corruption needs T5's sentinels. Try --task gap_sentences.")

    def corrupt(
        self, row: Row, room: int, random: np.random.RandomState
    ) -> tuple[list[int], list[int]]:
        ids = self._text_ids(_document(row, self.data))
        rates = self.pretrain.noise_density, self.pretrain.mean_span

        def fits(length: int) -> bool:
            hidden, spans = span_counts(length, *rates)
            is_short = length - hidden + spans <= room and hidden + spans <= self._target_room
            return is_short and spans <= len(self.vocabulary.sentinel_ids)

        longest = min(len(ids), room + self.data.max_target_len)
        length = next(filter(fits, range(longest, -1, -1)))
        row.count("documents cut short", length < len(ids))
        inputs, targets, done = [], [], 0
        for number, (start, end) in enumerate(choose_spans(length, *rates, random)):
            sentinel = self.vocabulary.sentinel_ids[number]
            inputs += [*ids[done:start], sentinel]
            targets += [sentinel, *ids[start:end]]
            done = end
        return inputs + ids[done:length], targets


def _document(row: Row, data: DataConfig) -> str:
    return row.text(data.inputs_in(row))
