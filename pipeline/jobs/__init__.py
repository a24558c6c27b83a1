"""Turns settings and a checkpoint into a task that is ready to run."""
