"""Stacked LSTM layers (Hochreiter and Schmidhuber, 1997). B batch, T time, D hidden."""

from __future__ import annotations

from seqsmith.data.lazy_tensorflow import tf
from seqsmith.model_fns.core.context import Context, forward_pass
from seqsmith.model_fns.core.weights import Weight
from seqsmith.model_fns.networks.adapters import add_adapter
from seqsmith.model_fns.networks.layers import project
from seqsmith.model_fns.networks.layout import transformer_weights
from seqsmith.model_fns.networks.recurrent import BlockOutput, State, StreamNetwork

# The forget gate starts mostly open, so that a new cell remembers.
_FORGET_BIAS = 1.0


class Lstm(StreamNetwork):
    """An LSTM. Its gates are input, forget, candidate, output. Its state is (output, cell)."""

    def weights(self) -> dict[str, Weight]:
        hidden = self.model.hidden_size
        tables = ("embeddings/weights", "logits/weights")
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
    ) -> BlockOutput:
        x = tf.transpose(self.embed(context, ids), [1, 0, 2])
        final = {}
        for scope in self.model.layer_scopes("decoder"):
            outputs, cells = _layer(context, f"{scope}/lstm", x, state[scope])
            if lengths is None:
                final[scope] = tf.stack([outputs[-1], cells[-1]], 1)
            else:
                history = tf.concat([state[scope][None], tf.stack([outputs, cells], 2)], 0)
                final[scope] = tf.gather(tf.transpose(history, [1, 0, 2, 3]), lengths, batch_dims=1)
            batch_major = tf.transpose(tf.cast(outputs, context.dtype), [1, 0, 2])
            batch_major = context.dropout(batch_major, self.model.dropout, scope)
            x = tf.transpose(batch_major, [1, 0, 2])
        return BlockOutput(batch_major, final, {})


def _layer(context: Context, scope: str, x: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Runs one layer over [T, B, D] and returns its outputs and cells, each float32 [T, B, D]."""
    name, recurrent_name = f"{scope}/kernel", f"{scope}/recurrent_kernel"

    def dropout(y: tf.Tensor, rate: float, site: str) -> tf.Tensor:
        return tf.transpose(context.dropout(tf.transpose(y, [1, 0, 2]), rate, site), [1, 0, 2])

    projected = add_adapter(context, name, x, project(x, context.weight(name)), dropout)
    projected = tf.cast(projected, tf.float32) + context.weight(f"{scope}/bias", exact=True)
    kernel = context.weight(recurrent_name, exact=True)
    is_frozen = forward_pass(context).is_frozen(recurrent_name)

    @tf.autograph.experimental.do_not_convert
    def step(last: tuple[tf.Tensor, ...], gates: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # A loop's gradient covers all that it reads, but for what its body stops.
        recurrent = last[0] @ (tf.stop_gradient(kernel) if is_frozen else kernel)
        recurrent = add_adapter(context, recurrent_name, last[0], recurrent)
        in_gate, forget_gate, candidate, out_gate = tf.split(gates + recurrent, 4, -1)
        cell = tf.sigmoid(forget_gate + _FORGET_BIAS) * last[1]
        cell += tf.sigmoid(in_gate) * tf.tanh(candidate)
        output = tf.sigmoid(out_gate) * tf.tanh(cell)
        return tf.ensure_shape(output, last[0].shape), tf.ensure_shape(cell, last[1].shape)

    return tf.scan(step, projected, (state[:, 0], state[:, 1]), parallel_iterations=1)
