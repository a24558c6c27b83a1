"""One file for each family of checkpoints, and detecting which one a user named."""
