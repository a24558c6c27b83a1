"""Training a seq2seq model on a reward for its whole output."""
