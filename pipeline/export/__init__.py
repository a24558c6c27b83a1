"""Writes a model as a SavedModel or as a transformers folder."""
