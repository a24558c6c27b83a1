"""Runs a task through Estimator, `tf.distribute` or one traced function."""
