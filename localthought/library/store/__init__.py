"""The SQLite database of a library, and the vector index files that cache it."""
