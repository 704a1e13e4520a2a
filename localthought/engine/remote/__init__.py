"""The model protocol on an OpenAI-compatible server: `discovery.discover_model` and `model.RemoteModel`."""
