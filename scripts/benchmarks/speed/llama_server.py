"""Runs llama.cpp's own programs: llama-server as a peer, and llama-batched-bench for the lower bound."""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from localthought.engine.kernels import should_repack_weights
from localthought.engine.weights import read_model_dimensions
from localthought.system import hardware

_PROXYLESS_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def request_json(url: str, body: object = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with _PROXYLESS_OPENER.open(
        urllib.request.Request(url, data, {"Content-Type": "application/json"})
    ) as response:
        return json.load(response)


@dataclass(frozen=True)
class TokenRates:
    """Tokens per second."""

    prefill: float
    decode: dict[str, float]
    """Keyed by the number of sequences."""


@dataclass(frozen=True)
class LlamaPrograms:
    bin_directory: Path
    model: Path
    pool_size: int

    @contextmanager
    def start_server(self, options: Sequence[str]) -> Iterator[str]:
        """Yield the server's base URL once it has loaded the model."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        command = [*self._build_command("llama-server"), "--port", str(port), *options]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            try:
                while not _is_ready(base_url := f"http://127.0.0.1:{port}"):
                    if process.poll() is not None:
                        raise SystemExit(
                            f"llama-server exited with status {process.returncode}: {' '.join(command)}"
                        )
                    time.sleep(0.1)
                yield base_url
            finally:
                process.kill()

    def measure_rates(self) -> TokenRates:
        """Run llama-batched-bench with a shared prompt of 512 tokens."""
        options = "-kvu -pps -npp 512 -ntg 32 -npl 1,4,8 --output-format jsonl"
        command = [*self._build_command("llama-batched-bench"), *options.split()]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        rows = [json.loads(line) for line in lines if line.startswith("{")]
        return TokenRates(
            max(row["speed_pp"] for row in rows), {str(row["pl"]): row["speed_tg"] for row in rows}
        )

    def _build_command(self, program: str) -> list[str]:
        """Use the same thread count, pool size and weight repacking as the engine."""
        options = f"-t {hardware.count_usable_cores()} -c {self.pool_size} -fa on -ngl 999".split()
        if not should_repack_weights(
            read_model_dimensions(self.model).file_type, hardware.list_build_cpu_features()
        ):
            options.append("--no-repack")
        return [str(self.bin_directory / program), "-m", str(self.model), *options]


def _is_ready(base_url: str) -> bool:
    with suppress(OSError):
        return bool(request_json(f"{base_url}/health"))
    return False
