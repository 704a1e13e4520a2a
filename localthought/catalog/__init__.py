"""Model names, downloads and conversion to GGUF."""

from localthought.catalog.catalog import Catalog, LocalModel, ModelListing
from localthought.catalog.names import QUANTIZATIONS

__all__ = ["QUANTIZATIONS", "Catalog", "LocalModel", "ModelListing"]
