"""The kinds of vocabulary, and what they share. `data/vocabulary.py` chooses among them."""
