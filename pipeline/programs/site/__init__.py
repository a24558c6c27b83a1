"""The folder that `seqsmith run` puts on PYTHONPATH, for its `sitecustomize.py`."""
