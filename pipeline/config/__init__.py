"""The sections of settings, and parsing values into them."""
