"""Stacked LSTM layers (Hochreiter and Schmidhuber, 1997). B batch, T time, D hidden."""

import tensorflow as tf

from seqsmith.model_fns.core.context import Context
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.layers import project
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.recurrent import Read, Recurrent, State

# So that a cell starts out remembering.
_FORGET_BIAS = 1.0


class Lstm(Recurrent):
    """The gates are input, forget, candidate, output. A layer's state is (output, cell)."""

    def weights(self) -> dict[str, Weight]:
        hidden, tables = self.model.hidden_size, ("embeddings/weights", "logits/weights")
        weights = {k: x for k, x in transformer_weights(self.model).items() if k in tables}
        for scope in self.model.layer_scopes("decoder"):
            weights[f"{scope}/lstm/kernel"] = Weight.glorot(hidden, 4 * hidden)
            weights[f"{scope}/lstm/recurrent_kernel"] = Weight.glorot(hidden, 4 * hidden)
            weights[f"{scope}/lstm/bias"] = Weight((4 * hidden,))
        return weights

    def state_shapes(self) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self.model.layer_scopes("decoder"), (2, self.model.hidden_size))

    def read(
        self, context: Context, ids: tf.Tensor, state: State, lengths: tf.Tensor | None = None
    ) -> Read:
        x, after = tf.transpose(self.embed(context, ids), [1, 0, 2]), {}
        for scope in self.model.layer_scopes("decoder"):
            outputs, cells = _layer(context, f"{scope}/lstm", x, state[scope])
            if lengths is None:
                after[scope] = tf.stack([outputs[-1], cells[-1]], 1)
            else:
                history = tf.concat([state[scope][None], tf.stack([outputs, cells], 2)], 0)
                after[scope] = tf.gather(tf.transpose(history, [1, 0, 2, 3]), lengths, batch_dims=1)
            by_row = tf.transpose(tf.cast(outputs, context.dtype), [1, 0, 2])
            by_row = context.dropout(by_row, self.model.dropout, scope)
            x = tf.transpose(by_row, [1, 0, 2])
        return Read(by_row, after, {})


def _layer(context: Context, scope: str, x: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """From [T, B, D] to the outputs and the cells, each float32 [T, B, D]."""
    given = tf.cast(project(x, context.weight(f"{scope}/kernel")), tf.float32)
    given += context.weight(f"{scope}/bias", exact=True)
    kernel = context.weight(f"{scope}/recurrent_kernel", exact=True)

    @tf.autograph.experimental.do_not_convert
    def advance(before: tuple[tf.Tensor, ...], gates: tf.Tensor) -> tuple[tf.Tensor, ...]:
        enter, forget, candidate, leave = tf.split(gates + before[0] @ kernel, 4, -1)
        cell = tf.sigmoid(forget + _FORGET_BIAS) * before[1]
        cell += tf.sigmoid(enter) * tf.tanh(candidate)
        output = tf.sigmoid(leave) * tf.tanh(cell)
        return tf.ensure_shape(output, before[0].shape), tf.ensure_shape(cell, before[1].shape)

    return tf.scan(advance, given, (state[:, 0], state[:, 1]), parallel_iterations=1)
