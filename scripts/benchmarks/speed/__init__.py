"""Compares the engine with llama-server and the stock `Llama` class."""
