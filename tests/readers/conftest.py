import pytest
from tokenizers import Tokenizer

from localthought.catalog import Catalog
from localthought.library.indexing.chunking import Chunker
from localthought.library.readers import find_tesseract
from localthought.library.readers.formats import read_file
from localthought.library.readers.parse_context import DEFAULT_LIMITS, ParseContext


@pytest.fixture(scope="session")
def tokenizer(shared_settings):
    directory = Catalog(shared_settings).ensure_encoder(shared_settings.embedder)
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


@pytest.fixture(scope="session")
def chunker(tokenizer):
    return Chunker(tokenizer, 256)


@pytest.fixture
def parse_file(tmp_path):
    """A function that writes a file and parses it in this process."""

    def parse_file(name, content, limits=DEFAULT_LIMITS):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, ParseContext(limits))

    return parse_file


@pytest.fixture
def read_passages(parse_file, chunker):
    def read_passages(name, content):
        result = parse_file(name, content)
        assert (result.skip_reason, result.warnings) == (None, [])
        return list(chunker.split_documents(result.documents))

    return read_passages


@pytest.fixture
def read_text(read_passages):
    return lambda name, content: "\n\n".join(passage.text for passage in read_passages(name, content))


@pytest.fixture
def installed_ocr():
    if "eng" not in find_tesseract().languages:
        pytest.skip("Tesseract is not installed")


@pytest.fixture
def empty_tessdata(monkeypatch, tmp_path_factory):
    directory = tmp_path_factory.mktemp("tessdata")
    monkeypatch.setenv("TESSDATA_PREFIX", str(directory))
    return directory
