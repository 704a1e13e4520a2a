"""Conversion of a Llama or SmolLM3 transformers checkpoint to a quantized GGUF file."""

from localthought.catalog.conversion.converter import METADATA_FILE_NAMES, Converter

__all__ = ["METADATA_FILE_NAMES", "Converter"]
