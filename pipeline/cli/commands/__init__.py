"""The function behind each command. Each yields the results to print."""
