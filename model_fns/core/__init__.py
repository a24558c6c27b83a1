"""The `Task` interface, and what a task is given in a forward pass."""
