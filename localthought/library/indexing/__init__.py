"""Scans source directories, and keeps a library's passages in sync with their files."""
