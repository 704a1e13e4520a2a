"""A live test server, a client for it, and a scripted model that tests can block."""

import asyncio
import json
import time
from contextlib import closing, contextmanager, nullcontext
from http.client import HTTPConnection
from pathlib import Path
from unittest import mock

import httpx2
import openai

from localthought import Reasoner
from localthought.catalog import LocalModel
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from localthought.server.lifecycle import create_listener, run_server
from localthought.server.middleware import AccessPolicy
from localthought.server.reporters import ServerReporter
from tests.methods.scripted import ScriptedModel

CONTRACTS = Path(__file__).parents[2] / "examples" / "contracts"
RENT_QUESTION = "How much is the rent for the Leeds office?"
TIMEOUT_SECONDS = 60
HTTP_TIMEOUT_SECONDS = 120


class BlockingModel(ScriptedModel):
    """`generate` blocks while `is_blocked` is set. `pending_count` is the number of unfinished calls."""

    is_blocked = False
    pending_count = 0

    async def generate(self, prompt, sampling, on_text=None):
        self.pending_count += 1
        try:
            while self.is_blocked:
                await asyncio.sleep(0.01)
            return await super().generate(prompt, sampling, on_text or (lambda delta: None))
        finally:
            self.pending_count -= 1

    def reset_script(self, **script):
        self.__init__(self.context_size, **script)
        self.is_blocked = False


class ApiClient(httpx2.Client):
    """An authenticated client. `server` is the server's handle, and `openai` is the official client."""

    def __init__(self, server, reasoner=None):
        headers = {"Authorization": f"Bearer {server.token}"}
        # verify=False skips loading the CA bundle, which is slow.
        super().__init__(
            base_url=server.url, headers=headers, timeout=HTTP_TIMEOUT_SECONDS, trust_env=False, verify=False
        )
        self.server, self.reasoner = server, reasoner
        self.openai = openai.OpenAI(
            base_url=f"{server.url}/v1", api_key=server.token, max_retries=0, http_client=self
        )

    def post_question(self, question=RENT_QUESTION, **fields):
        return self.post("/api/ask", content=json.dumps({"question": question, **fields}))

    def collect_events(self, question=RENT_QUESTION, **fields):
        lines = self.post_question(question, stream=True, **fields).text.splitlines()
        return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]

    def create_completion(self, question=RENT_QUESTION, model="rag", **fields):
        messages = [{"role": "user", "content": question}] if isinstance(question, str) else question
        return self.openai.chat.completions.create(model=model, messages=messages, **fields)

    def start_request(self, path, body):
        """Send a request without waiting for the response. The returned context manager disconnects."""
        connection = HTTPConnection(self.base_url.host, self.base_url.port, timeout=HTTP_TIMEOUT_SECONDS)
        connection.request("POST", path, json.dumps(body), {"Authorization": self.headers["Authorization"]})
        return closing(connection)

    def get_status(self):
        return self.get("/api/status").json()


@contextmanager
def run_test_server(model, access=None, **settings):
    """`model` is a scripted model or a catalog name. `settings` are passed to Reasoner."""
    if isinstance(model, str):
        reasoner = Reasoner(model, reporter=ServerReporter(), **settings)
    else:
        with mock.patch.multiple(
            "localthought.reasoner",
            find_model=lambda *_: LocalModel("scripted", Path(__file__), None),
            open_model=lambda *_: nullcontext(model),
        ):
            reasoner = Reasoner(reporter=ServerReporter(), **settings)
    with (
        reasoner,
        create_listener() as listener,
        run_server(reasoner, listener, access or AccessPolicy("127.0.0.1")) as server,
        ApiClient(server, reasoner) as client,
    ):
        yield client


def index_directory(client, name, directory):
    """Index through a separate Library instance, as another process would."""
    with open_library(client.reasoner.settings.override(library=name), Reporter(), create=True) as library:
        library.index([directory])


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {TIMEOUT_SECONDS} s"
        time.sleep(0.01)
