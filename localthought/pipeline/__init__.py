"""The question pipeline: resolve, select documents, reason and verify."""
