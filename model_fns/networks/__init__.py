"""The networks, written as plain TensorFlow ops over named weights."""
