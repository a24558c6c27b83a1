"""`seqsmith run`: a user's own Estimator program, unmodified, on today's TensorFlow."""
