"""Builds one HTML page about runs from the files of their model directories."""
