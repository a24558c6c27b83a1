"""The cells and stacks of `tf.contrib.rnn` that taggers put on top of BERT."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

_cells = tf.compat.v1.nn.rnn_cell


class LSTMBlockCell(_cells.LSTMCell):  # type: ignore[name-defined]
    """This was a faster `LSTMCell`, with the same variables and results."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        dtype: tf.DType | None = None,
        reuse: Any = None,
        name: str = "lstm_cell",
    ) -> None:
        clip = cell_clip if cell_clip is not None and cell_clip > 0 else None
        super().__init__(
            num_units,
            use_peephole,
            clip,
            forget_bias=forget_bias,
            reuse=reuse,
            name=name,
            dtype=dtype,
        )


class LSTMBlockFusedCell(tf.compat.v1.layers.Layer):
    """An LSTM that runs over a whole sequence of shape [length, batch, width] in one op."""

    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        cell_clip: float | None = None,
        use_peephole: bool = False,
        reuse: Any = None,
        dtype: tf.DType | None = None,
        name: str = "lstm_fused_cell",
    ) -> None:
        super().__init__(name=name, dtype=dtype, _reuse=reuse)
        self.num_units = num_units
        self._forget_bias = forget_bias
        self._cell_clip = -1.0 if cell_clip is None else cell_clip
        self._use_peephole = use_peephole

    def build(self, input_shape: tf.TensorShape) -> None:
        units = self.num_units
        self._kernel = self.add_weight("kernel", [int(input_shape[2]) + units, 4 * units])
        self._bias = self.add_weight("bias", [4 * units], initializer=tf.zeros_initializer())
        gates = "ifo" if self._use_peephole else ""
        self._peepholes = [self.add_weight(f"w_{gate}_diag", [units]) for gate in gates]
        self.built = True

    def call(
        self,
        inputs: tf.Tensor,
        initial_state: Any = None,
        dtype: tf.DType | None = None,
        sequence_length: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, Any]:
        """Returns the outputs, which are 0 after a row's end, and the state at that end."""
        length, batch, _ = tf.unstack(tf.shape(inputs))
        zeros = tf.zeros([batch, self.num_units], inputs.dtype)
        start = (zeros, zeros) if initial_state is None else initial_state
        peepholes = list(self._peepholes) or [tf.zeros([self.num_units], inputs.dtype)] * 3
        steps = tf.raw_ops.BlockLSTM(
            seq_len_max=tf.cast(length, tf.int64),
            x=inputs,
            cs_prev=start[0],
            h_prev=start[1],
            w=self._kernel,
            wci=peepholes[0],
            wcf=peepholes[1],
            wco=peepholes[2],
            b=self._bias,
            forget_bias=self._forget_bias,
            cell_clip=self._cell_clip,
            use_peephole=self._use_peephole,
        )
        lengths = tf.fill([batch], length) if sequence_length is None else sequence_length
        ends = tf.stack([tf.cast(lengths, tf.int32), tf.range(batch)], 1)
        final = [
            tf.gather_nd(tf.concat([[first], later], 0), ends)
            for first, later in zip(start, (steps.cs, steps.h), strict=True)
        ]
        is_inside = tf.transpose(tf.sequence_mask(lengths, length, inputs.dtype))
        return steps.h * is_inside[:, :, None], _cells.LSTMStateTuple(*final)


class TimeReversedFusedRNN:
    """Runs a fused cell from the end of each row to its start."""

    def __init__(self, cell: Any) -> None:
        self._cell = cell

    def __call__(
        self,
        inputs: tf.Tensor,
        initial_state: Any = None,
        dtype: tf.DType | None = None,
        sequence_length: tf.Tensor | None = None,
        scope: Any = None,
    ) -> tuple[tf.Tensor, Any]:
        def reverse(sequence: tf.Tensor) -> tf.Tensor:
            if sequence_length is None:
                return tf.reverse(sequence, [0])
            return tf.reverse_sequence(sequence, sequence_length, seq_axis=0, batch_axis=1)

        outputs, state = self._cell(
            reverse(inputs),
            initial_state=initial_state,
            dtype=dtype,
            sequence_length=sequence_length,
            scope=scope,
        )
        return reverse(outputs), state


def stack_bidirectional_dynamic_rnn(
    cells_fw: Sequence[Any],
    cells_bw: Sequence[Any],
    inputs: tf.Tensor,
    initial_states_fw: Sequence[Any] | None = None,
    initial_states_bw: Sequence[Any] | None = None,
    dtype: tf.DType | None = None,
    sequence_length: tf.Tensor | None = None,
    parallel_iterations: int | None = None,
    time_major: bool = False,
    scope: Any = None,
    swap_memory: bool = False,
) -> tuple[tf.Tensor, tuple[Any, ...], tuple[Any, ...]]:
    """Gives each layer both directions of the one below. Returns the outputs and final states."""
    if not cells_fw or len(cells_fw) != len(cells_bw):
        raise ValueError(
            f"There are {len(cells_fw)} forward and {len(cells_bw)} backward cells. "
            "Pass one of each for every layer."
        )
    states = []
    with tf.compat.v1.variable_scope(scope or "stack_bidirectional_rnn"):
        for layer in range(len(cells_fw)):
            with tf.compat.v1.variable_scope(f"cell_{layer}"):
                directions, state = tf.compat.v1.nn.bidirectional_dynamic_rnn(
                    cells_fw[layer],
                    cells_bw[layer],
                    inputs,
                    sequence_length,
                    initial_states_fw[layer] if initial_states_fw else None,
                    initial_states_bw[layer] if initial_states_bw else None,
                    dtype,
                    parallel_iterations,
                    swap_memory,
                    time_major,
                )
            inputs = tf.concat(directions, 2)
            states.append(state)
    forward, backward = zip(*states, strict=True)
    return inputs, forward, backward
