"""Reading and writing checkpoints: our own model directories, and those of other projects."""
