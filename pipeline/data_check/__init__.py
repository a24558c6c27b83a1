"""`seqsmith data check`: what a data file holds, found without a network."""
