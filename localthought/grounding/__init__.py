"""Ties what a model wrote to the text that it read."""
