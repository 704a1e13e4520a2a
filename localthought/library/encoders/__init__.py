"""Embedders and rerankers: sentence-transformers models, loaded from a local directory."""

from localthought.library.encoders.models import Embedder, Reranker

__all__ = ["Embedder", "Reranker"]
