"""Prepares a training run, and runs its loop."""
