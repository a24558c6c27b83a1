"""Preparing a training run, and its loop."""
