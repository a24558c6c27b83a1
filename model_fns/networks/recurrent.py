"""The base of networks that carry state along a stream. B batch, K beams, T time, D hidden."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from seqsmith.data.errors import InputError
from seqsmith.data.lazy_tensorflow import tf
from seqsmith.data.settings import Section, setting
from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.measures import Mean
from seqsmith.model_fns.core.shapes import shape_of
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.decoding.config import MAX_LENGTH
from seqsmith.model_fns.networks.config import ModelConfig
from seqsmith.model_fns.networks.layers import project

State = Mapping[str, "tf.Tensor"]


@dataclass(frozen=True, kw_only=True)
class StreamConfig(Section):
    """Language modelling over a stream (`--task lm`)."""

    section = "lm"

    network: str = setting("transformer", "model.* sets its size.", choices=("transformer", "lstm"))
    block_len: int = setting(32, "Tokens in each row of a batch.", least=1, most=MAX_LENGTH)
    span: int = setting(
        64, "The most tokens that attention looks back, across blocks.", least=1, most=MAX_LENGTH
    )
    attention: str = setting(
        "fixed",
        "adaptive learns a span for each head, and expire a lifetime for each token.",
        choices=("fixed", "adaptive", "expire"),
    )
    ramp: int = setting(32, "Tokens over which a learned span fades out.", least=1, most=4096)
    span_penalty: float = setting(2e-6, "Loss added per token of learned span.", least=0)
    eval_streams: int = setting(32, "Parallel streams that evaluation reads.", least=1)
    labels: bool | None = setting(
        None, "Predict a label for each token, not the next one. Default: if given TEXT,LABELS."
    )
    omit_labels: tuple[str, ...] = setting((), "Labels left out of the loss and the error rate.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.network == "lstm" and self.attention != "fixed":
            raise InputError("An LSTM has no attention. Leave out lm.attention.")
        if self.attention == "adaptive" and self.ramp == 1:
            raise InputError(
                "An adaptive span has no gradient at its start with lm.ramp 1. Raise it."
            )


class BlockOutput(NamedTuple):
    """The last layer's output, [B, T, D], the next state, and the network's own measures."""

    values: tf.Tensor
    state: State
    means: Mapping[str, Mean]


@dataclass(frozen=True)
class StreamNetwork(abc.ABC):
    """A network whose output does not depend on how its tokens are split into blocks."""

    model: ModelConfig
    config: StreamConfig

    @abc.abstractmethod
    def weights(self) -> dict[str, Weight]: ...

    @abc.abstractmethod
    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        """Returns the shapes of one row's state, which starts as zeros."""

    @abc.abstractmethod
    def read(
        self, context: Context, ids: tf.Tensor, state: State, lengths: tf.Tensor | None = None
    ) -> BlockOutput:
        """Runs over int32 [B, T]. The next state follows `lengths` tokens, [B], or else all T."""

    def limits(self) -> dict[str, tuple[float, float]]:
        return {}

    def start(self, ids: tf.Tensor) -> State:
        rows = shape_of(ids)[0]
        return {name: tf.zeros([rows, *shape]) for name, shape in self.state_shapes().items()}

    def logits(self, context: Context, values: tf.Tensor) -> tf.Tensor:
        """Projects [..., D] to float32 logits, [..., vocabulary]."""
        table = "embeddings/weights" if self.model.tie_embeddings else "logits/weights"
        values *= self.model.hidden_size**-0.5 if self.model.scale_logits else 1.0
        return tf.cast(project(values, context.weight(table), transposed=True), tf.float32)

    def embed(self, context: Context, ids: tf.Tensor) -> tf.Tensor:
        x = tf.gather(context.weight("embeddings/weights", exact=True), ids)
        x *= self.model.hidden_size**0.5 if self.model.scale_embeddings else 1.0
        return context.dropout(tf.cast(x, context.dtype), self.model.dropout, "embeddings")


class _Beams(NamedTuple):
    first: tf.Tensor  # [B, K], the last token of the prompt
    network: State  # Each [B, K, ...]


class StreamDecoder:
    """A `Decoder` that continues a prompt, int32 [B, T], of at least one id and then padding."""

    def __init__(
        self, context: Context, network: StreamNetwork, prompt: tf.Tensor, beams: int
    ) -> None:
        self._context, self._network, self._beams = context, network, beams
        last = tf.maximum(tf.math.count_nonzero(prompt, 1, dtype=tf.int32) - 1, 0)
        state = network.read(context, prompt, network.start(prompt), last).state
        shapes = network.state_shapes()
        first = tf.gather(prompt, last, batch_dims=1)
        state = {k: tf.ensure_shape(x, [prompt.shape[0], *shapes[k]]) for k, x in state.items()}
        self.state = tf.nest.map_structure(lambda x: tf.stack([x] * beams, 1), _Beams(first, state))

    def reserve(self, state: _Beams, tokens: tf.Tensor | int) -> _Beams:
        return state

    def follow(self, state: _Beams, t: tf.Tensor, parents: tf.Tensor) -> _Beams:
        return tf.nest.map_structure(lambda x: tf.gather(x, parents, batch_dims=1), state)

    def step(self, state: _Beams, t: tf.Tensor, previous: tf.Tensor) -> tuple[tf.Tensor, _Beams]:
        ids = tf.reshape(tf.where(tf.equal(t, 0), state.first, previous), [-1, 1])
        flat = {name: tf.reshape(x, [-1, *x.shape[2:]]) for name, x in state.network.items()}
        values, next_state, _ = self._network.read(self._context, ids, flat)
        logits, next_state = tf.nest.map_structure(
            lambda x: tf.reshape(x, [-1, self._beams, *x.shape[1:]]),
            (self._network.logits(self._context, values[:, 0]), next_state),
        )
        return logits, state._replace(network=next_state)
