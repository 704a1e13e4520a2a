"""Expected failures. Each message names the cause and, where there is one, the remedy."""


class LocalthoughtError(Exception):
    """The base class of every error that is not a bug."""


class UsageError(LocalthoughtError):
    """A question, flag or setting that is invalid."""


class ModelError(LocalthoughtError):
    """A model cannot be found, downloaded, converted, loaded or run."""


class ContextError(LocalthoughtError):
    """A prompt exceeds the model's context size."""


class LibraryError(LocalthoughtError):
    """A library cannot be found, opened or written."""
