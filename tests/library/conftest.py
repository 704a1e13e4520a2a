import pytest

from tests.library.support import StubEncoderLibrary


@pytest.fixture
def docs(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs"


@pytest.fixture
def library(tmp_path):
    return StubEncoderLibrary(tmp_path / "indexes" / "test")
