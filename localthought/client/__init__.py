"""Finds a running `localthought serve`, and sends `ask` and `search` to it."""
