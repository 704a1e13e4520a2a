"""Retrieves and ranks passages for a query."""
