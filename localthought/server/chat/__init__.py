"""The OpenAI-compatible chat API. The `model` field selects the method."""
