"""The models that a benchmark compares. Each is opened with an empty cache."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from localthought.catalog import LocalModel
from localthought.engine import Model
from localthought.engine.loading import load_engine
from localthought.pipeline.resources import find_model, get_engine_options, open_model
from localthought.progress import Reporter
from localthought.settings import Settings
from scripts.benchmarks.speed.cases import ENGINE, SERVER, STOCK
from scripts.benchmarks.speed.llama_server import LlamaPrograms
from scripts.benchmarks.speed.stock_model import StockModel


@contextmanager
def open_peer(
    name: str, local_model: LocalModel, programs: LlamaPrograms, settings: Settings
) -> Iterator[Model]:
    """A server's `name` is followed by its options, in which {m} is replaced by the number of branches."""
    if name.startswith(SERVER):
        with programs.start_server(name.removeprefix(SERVER).format(m=settings.branches).split()) as base_url:
            remote_settings = replace(settings, server=f"{base_url}/v1", model=None)
            with open_model(find_model(remote_settings, Reporter()), remote_settings, Reporter()) as model:
                yield model
    elif name == STOCK:
        with closing(StockModel(local_model.path, local_model.template, programs.pool_size)) as stock:
            yield stock
    else:
        options = {
            "template": local_model.template,
            "options": get_engine_options(settings),
            "speculate": name == ENGINE,
        }
        with load_engine(local_model.path, **options) as engine:
            yield engine
