"""Holds one function for each command. Each function yields the results to print."""
