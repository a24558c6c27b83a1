"""The training, evaluation and prediction step of one shard."""
