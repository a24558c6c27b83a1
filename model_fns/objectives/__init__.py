"""The losses that are computed from logits."""
