"""One HTML page about runs, made from the files of their model directories."""
