"""Declares each experiment: its data, its one teacher, and the settings that it searches."""

import pathlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import splits

Settings = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A data set, with the model that all of its experiments start from.

    Attributes:
        teacher: A checkpoint, or the settings that train one.
        metric: A key of `scoring.SCORERS`.
    """

    name: str
    read: Callable[[pathlib.Path], splits.Splits]
    teacher: str | Settings
    metric: str
    task: str = "seq2seq"


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A search for the settings of a student, or of a run on a reward.

    Attributes:
        base: The settings of the first trial, beyond the command's own defaults.
        stages: Each lists changes to the best trial so far, which are tried one at a time.
        least_speedup: A trial that is slower, or repeats itself more than `most_repetitive`, or
            trains for longer than `most_minutes`, is chosen only if no trial meets all three.
    """

    corpus: Corpus
    base: Settings
    stages: Sequence[Sequence[Settings]] = ()
    has_reward: bool = False
    least_speedup: float = 0.0
    most_repetitive: float = 1.0
    most_minutes: float = 30.0


_T5_SMALL = {"warm_start.checkpoint": "hf:google-t5/t5-small", "train.precision": "float32"}
_SCITLDR = Corpus(
    name="scitldr",
    read=splits.scitldr,
    teacher=_T5_SMALL
    | {"data.prefix": "summarize: ", "data.max_input_len": 256, "data.max_target_len": 48}
    | {"train.steps": 150},
    metric="ROUGE-L",
)
_MULTI30K = Corpus(
    name="multi30k",
    read=splits.multi30k,
    teacher=_T5_SMALL
    | {"data.prefix": "translate English to German: "}
    | {"data.max_input_len": 64, "data.max_target_len": 64}
    | {"train.steps": 150, "train.batch_size": 32},
    metric="BLEU",
)
_SST2 = Corpus(
    name="sst2",
    read=splits.sst2,
    teacher="hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    metric="Accuracy",
    task="classification",
)
_TWO_DECODER_LAYERS = {"warm_start.decoder_layers": 2}
_DISTILBART = {"distill.task_balance": 0.2, "distill.temperature": 2, "distill.on_policy_weight": 0}
_JENSEN_SHANNON = {"distill.task_balance": 0.2, "distill.on_policy_beta": 0.9}
_PLAIN_SAMPLES = {"distill.on_policy_temperature": 1.0}
_HIGHER_RATE = {"optimizer.learning_rate": 2e-2, "optimizer.schedule": "linear"}
_MINILM = {"warm_start.checkpoint": "hf:sentence-transformers/all-MiniLM-L6-v2"}
_MINILM |= {"warm_start.encoder_layers": None}

EXPERIMENTS = {
    "scitldr": Experiment(
        corpus=_SCITLDR,
        base=_TWO_DECODER_LAYERS | {"train.steps": 900},
        stages=[
            [
                {"train.steps": 300} | change
                for change in (
                    _DISTILBART,
                    _JENSEN_SHANNON | _PLAIN_SAMPLES,
                    _HIGHER_RATE | _PLAIN_SAMPLES,
                    _HIGHER_RATE,
                )
            ]
        ],
        least_speedup=1.4,
        most_repetitive=0.03,
    ),
    # It has no stages, because it checks that the defaults suit data that they were not tuned on.
    "multi30k": Experiment(
        corpus=_MULTI30K, base=_TWO_DECODER_LAYERS | {"train.steps": 200, "train.batch_size": 32}
    ),
    "sst2": Experiment(
        corpus=_SST2,
        base={"warm_start.encoder_layers": 2, "train.steps": 1000, "train.batch_size": 32},
        stages=[
            [
                _MINILM | {"optimizer.learning_rate": 1e-4, "distill.relation_weight": 0.0},
                _MINILM | {"optimizer.learning_rate": 1.5e-4, "train.steps": 2400},
            ]
        ],
        least_speedup=2.5,
    ),
    "rewards": Experiment(
        corpus=_SCITLDR,
        # The teacher has seen the rows in the order of the seed 0.
        base={"reward.metric": "rougeL", "reward.over": "text", "train.steps": 60, "train.seed": 1},
        stages=[
            [
                {"reward.temperature": 1.0},
                {"optimizer.learning_rate": 1e-3},
                {"reward.baseline": "greedy", "reward.temperature": 0.6, "reward.weight": 0.9},
            ]
        ],
        has_reward=True,
    ),
}

_TINY = {"model.hidden_size": 16, "model.filter_size": 32, "model.num_heads": 2}
_TINY |= {"vocab.unit": "words", "data.max_input_len": 32, "train.steps": 2}
_TWO_STEPS = {"train.steps": 2}
_TINY_TEACHERS = {
    "seq2seq": {"warm_start.preset": "tiny", "data.max_target_len": 8}
    | {"model.num_encoder_layers": 1, "model.num_decoder_layers": 3},
    "classification": {"warm_start.preset": "bert-tiny", "model.num_encoder_layers": 3},
}


def shortened(experiment: Experiment) -> Experiment:
    """Returns the experiment with a tiny teacher, two steps, and one change to try."""
    corpus = experiment.corpus
    return replace(
        experiment,
        corpus=replace(corpus, teacher=_TINY | _TINY_TEACHERS[corpus.task]),
        base=experiment.base | _TWO_STEPS,
        stages=[[stage[0] | _TWO_STEPS] for stage in experiment.stages[:1]],
    )
