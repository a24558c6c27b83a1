"""What a task is, and what it is given in a forward pass."""
