"""Sentences, terms, scripts, numbers and Unicode normalization: one definition of each."""
