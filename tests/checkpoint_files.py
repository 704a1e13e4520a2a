"""Downloads a published checkpoint's original files, for comparisons with transformers."""

from localthought.catalog.hub import open_repo
from localthought.progress import Reporter
from tests.conftest import MODELS_DIR

SMOLLM2_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download_checkpoint_files(repository, file_names):
    """Return the cached directory that holds `file_names`.

    huggingface_hub's downloader overflows httpcore2's connect timeout if HF_HUB_ETAG_TIMEOUT is very large.
    """
    cache_directory = MODELS_DIR.parent / "originals" / repository
    with open_repo(repository, Reporter()) as repo:
        return repo.download_files(repo.fetch_metadata(file_names), cache_directory)
