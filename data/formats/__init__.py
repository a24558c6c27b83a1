"""The kinds of data file, each read as rows. `data/readers.py` chooses among them."""
