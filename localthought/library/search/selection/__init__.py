"""Selects the documents that a query names, before any passage is searched."""
