"""Declares the sections of settings, and parses values into them."""
