"""Checks a job for a TPU, and stages its files, for the `seqsmith tpu` commands."""
