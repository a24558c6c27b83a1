"""Reports what a data file holds, for `seqsmith data check`. It builds no model."""
