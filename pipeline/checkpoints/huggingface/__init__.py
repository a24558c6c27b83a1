"""The Hugging Face hub, and the files of a transformers folder."""
