"""Metrics that are computed on the host, from all predictions."""
