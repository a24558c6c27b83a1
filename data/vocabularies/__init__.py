"""The kinds of vocabulary other than SentencePiece. `data/vocabulary.py` chooses among them."""
