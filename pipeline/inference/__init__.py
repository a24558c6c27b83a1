"""Evaluates, predicts and scores with a trained model."""
