"""Extracts the program from a model's reply, and runs it against tests in a sandbox."""
