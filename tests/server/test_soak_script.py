"""The soak script must detect a secret that leaks between clients."""

import asyncio

import httpx2

from scripts.benchmarks import soak_server
from tests.server.support import BlockingModel, run_test_server


def test_soak_runner_counts_leaked_secrets(tmp_path, monkeypatch):
    monkeypatch.setattr(soak_server, "DISCONNECT_PROBABILITY", 0)
    runner = soak_server.SoakRunner(tmp_path, client_count=2, seed=0)
    model = BlockingModel(answer=lambda _: f"It is {runner.secrets['client-0']}.")

    async def send_requests(name, client):
        client_options = {"base_url": client.base_url, "headers": client.headers, "timeout": 120}
        async with httpx2.AsyncClient(**client_options, trust_env=False, verify=False) as http_client:
            for _ in range(10):
                await runner.send_request(http_client, name)
        counts = runner.counts
        return counts["answers with the expected secret"], counts["responses with a leaked secret"]

    with run_test_server(model) as client:
        assert asyncio.run(send_requests("client-0", client)) == (10, 0)
        assert asyncio.run(send_requests("client-1", client)) == (10, 10)
    assert runner.counts["errors"] == 0
