"""One reader for each format of data file. `data/readers.py` chooses among them."""
