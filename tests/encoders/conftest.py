import json
import shutil

import pytest

from localthought.catalog import Catalog
from localthought.library.encoders import Embedder, Reranker


@pytest.fixture(scope="session")
def embedder_directory(shared_settings):
    return Catalog(shared_settings).ensure_encoder("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def reranker_directory(shared_settings):
    return Catalog(shared_settings).ensure_encoder("cross-encoder/ms-marco-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("derived") / "données converties"


@pytest.fixture(scope="session")
def embedder(embedder_directory, cache_directory):
    return Embedder(embedder_directory, cache_directory)


@pytest.fixture(scope="session")
def reranker(reranker_directory, cache_directory):
    return Reranker(reranker_directory, cache_directory)


@pytest.fixture
def copy_embedder(embedder_directory, tmp_path):
    """A factory that copies the real embedder and applies `overrides` to its JSON files."""

    def copy_model(overrides=None, name="model"):
        directory = shutil.copytree(embedder_directory, tmp_path / name)
        for file_name, values in (overrides or {}).items():
            path = directory / file_name
            path.write_text(json.dumps(json.loads(path.read_text()) | values))
        return directory

    return copy_model
