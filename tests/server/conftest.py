import shutil

import pytest

from tests.server.support import CONTRACTS, BlockingModel, run_test_server, wait_until


@pytest.fixture(scope="session")
def directory_settings(shared_settings, tmp_path_factory):
    return {"models_dir": shared_settings.models_dir, "indexes_dir": tmp_path_factory.mktemp("indexes")}


@pytest.fixture(scope="session")
def contracts(tmp_path_factory):
    return shutil.copytree(CONTRACTS, tmp_path_factory.mktemp("documents") / "contracts")


@pytest.fixture(scope="module")
def scripted_server(directory_settings, contracts):
    with run_test_server(
        BlockingModel(context_size=4000), docs=contracts, branches=2, rounds=1, **directory_settings
    ) as client:
        yield client


@pytest.fixture
def client(scripted_server):
    """A client of a server with a scripted model, whose default library is "contracts"."""
    scripted_server.reasoner.model.reset_script()
    yield scripted_server
    scripted_server.reasoner.model.is_blocked = False
    wait_until(lambda: scripted_server.get_status()["queue"]["running"] == 0)


@pytest.fixture
def model(client):
    return client.reasoner.model
