import numpy as np
import tensorflow as tf

from seqsmith.model_fns.networks.gelu import lean_gelu


def test_the_lean_gelu_has_tensorflows_values_and_gradient():
    x = tf.constant([-1e4, -30, *np.linspace(-6, 6, 97), 30, 1e4], tf.float32)
    exact = tf.cast(x, tf.float64)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, exact])
        ours, theirs = 3 * lean_gelu(x), 3 * tf.nn.gelu(exact, approximate=True)
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(tape.gradient(ours, x), tape.gradient(theirs, exact), atol=1e-5)
