"""The parts of `tf.contrib` that today's TensorFlow has no equal of, a module for each package.

Signatures, variable names and numbers are those of TensorFlow 1.15. `names.py` lists what a
program can reach.
"""
