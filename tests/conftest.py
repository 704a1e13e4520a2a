import os
import signal
from contextlib import suppress
from pathlib import Path

import platformdirs
import pytest
from hypothesis import settings as hypothesis_settings

from localthought.catalog import Catalog
from localthought.errors import ModelError
from localthought.settings import Settings

# A shell starts background jobs with SIGINT ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# Real models are downloaded once and cached between runs.
MODELS_DIR = platformdirs.user_cache_path("localthought-tests") / "models"
TEST_DATA_DIR = os.environ.get("LOCALTHOUGHT_TEST_DATA")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty LOCALTHOUGHT_HOME for each test, with the shared models directory."""
    directory = tmp_path_factory.mktemp("home")
    for variable in [name for name in os.environ if name.startswith("LOCALTHOUGHT_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("LOCALTHOUGHT_HOME", str(directory))
    monkeypatch.setenv("LOCALTHOUGHT_MODELS_DIR", str(MODELS_DIR))
    return directory


@pytest.fixture(scope="session")
def shared_settings(tmp_path_factory):
    """Settings for fixtures that outlive one test."""
    return Settings(models_dir=MODELS_DIR, indexes_dir=tmp_path_factory.mktemp("indexes"))


@pytest.fixture(scope="session")
def test_data():
    if not TEST_DATA_DIR:
        pytest.skip("LOCALTHOUGHT_TEST_DATA is not set to the directory of public test data")
    return Path(TEST_DATA_DIR)


@pytest.fixture(scope="session")
def smollm2(shared_settings):
    return pull_smollm2(shared_settings)


@pytest.fixture(scope="session", autouse=True)
def preinstalled_smollm2(shared_settings):
    """Install Q8_0 first; otherwise the first test to use the model would select a CPU-specific format."""
    # Without a network, only the tests that need the model fail.
    with suppress(ModelError):
        pull_smollm2(shared_settings)


def pull_smollm2(settings):
    return Catalog(settings).pull_model("smollm2-135m", "Q8_0").path
