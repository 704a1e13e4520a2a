from pathlib import Path

import pytest

from localthought import Reasoner
from localthought.pipeline.resources import fetch_encoders, open_library
from localthought.progress import Reporter

CONTRACTS = Path(__file__).parents[2] / "examples" / "contracts"


@pytest.fixture(scope="session")
def contracts(shared_settings, smollm2):
    fetch_encoders(shared_settings, Reporter())
    return CONTRACTS


@pytest.fixture(scope="module")
def library(shared_settings, contracts):
    with open_library(shared_settings, Reporter(), docs=[contracts]) as library:
        yield library


@pytest.fixture(scope="module")
def reasoner(shared_settings, contracts):
    directories = {"models_dir": shared_settings.models_dir, "indexes_dir": shared_settings.indexes_dir}
    with Reasoner("smollm2-135m", docs=contracts, method="rag", short=True, **directories) as reasoner:
        yield reasoner
