"""The native API: answers with traces, search, libraries and files."""
