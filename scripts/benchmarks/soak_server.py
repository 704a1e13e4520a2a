"""Load-tests `localthought serve` with a temporary indexes directory. Unknown flags are passed to the server.

soak: clients send requests continuously and disconnect at random, while `index` runs concurrently. Each
client has its own library, and the libraries differ only in a secret number, so prompts share long prefixes.
A secret in another client's response reveals a leak anywhere between the KV cache and the socket.

throughput: runs the same questions alternately through `ask --batch` and through chat clients.
"""

import argparse
import asyncio
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

import httpx2
import psutil

from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from localthought.settings import Settings

BASE_COMMAND = [sys.executable, "-m", "localthought"]
QUESTIONS_PATH = Path(__file__).with_name("contract_questions.toml")
CONTRACTS_DIRECTORY = Path(__file__).parents[2] / "examples" / "contracts"
METHODS = ["rag", "rag", "ratt", "thot"]
SECRET_PATTERN = re.compile(r"(?<![\w.])\d{7}(?!\w)")
DISCONNECT_PROBABILITY = 0.3
MAX_MEMORY_GROWTH_FRACTION = 0.03


def index_directory(library_name, directory):
    with open_library(Settings.load(library=library_name), Reporter(), create=True) as library:
        library.index([directory])


@contextmanager
def run_server(flags, log_path):
    """Yield the server process and the keyword arguments for an httpx2 client."""
    command = [*BASE_COMMAND, "serve", "--port", "0", *flags]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process:
        try:
            url, _, token = process.stdout.readline().decode().strip().partition("/?token=")
            if not token:
                sys.exit(log_path.read_text())
            headers = {"Authorization": f"Bearer {token}"}
            yield process, {"base_url": url, "headers": headers, "timeout": 1800, "trust_env": False}
        finally:
            process.terminate()


async def post_json(client, path, body, payloads):
    """Return the status code. JSON is appended to `payloads` as it arrives, so it survives a disconnect."""
    async with client.stream("POST", path, json=body) as response:
        async for line in response.aiter_lines():
            if (data := line.removeprefix("data: ")).startswith("{"):
                payloads.append(json.loads(data))
        return response.status_code


def build_chat_request(model, question, **fields):
    messages = [{"role": "user", "content": question}]
    return "/v1/chat/completions", {"model": model, "messages": messages, **fields}


def extract_answer(payloads):
    """Return the answer text without its sources, for either API, streaming or not."""
    text = ""
    for payload in payloads:
        for choice in payload.get("choices", ()):
            text += (choice.get("delta") or choice.get("message") or {}).get("content", "")
        if answer := payload.get("answer"):
            text = answer if isinstance(answer, str) else answer["answer"]
    return text.partition("**Sources**")[0]


def extract_all_text(payloads):
    """Return the entire response as text, with streamed deltas concatenated per node."""
    node_texts = defaultdict(str)
    for payload in payloads:
        if payload.get("type") == "text":
            node_texts[payload["id"]] += payload["text"]
    serialized = json.dumps(payloads).replace("\\n", " ")
    return "\n".join([extract_answer(payloads), *node_texts.values(), serialized])


class SoakRunner:
    def __init__(self, directory, client_count, seed):
        self.rng = random.Random(seed)
        numbers = self.rng.sample(range(1_000_000, 10_000_000), client_count)
        self.secrets = {f"client-{index}": str(number) for index, number in enumerate(numbers)}
        self.directory = directory
        self.counts = Counter()
        self.last_latency_seconds = 10.0
        self.editions = {}
        for name, secret in self.secrets.items():
            (directory / name).mkdir()
            (directory / name / "safe.txt").write_text(
                f"The office safe stands behind the reception desk. The code of the safe is {secret}."
            )
            index_directory(name, directory / name)

    async def run_client(self, client_options, name, deadline):
        async with httpx2.AsyncClient(**client_options) as client:
            while time.monotonic() < deadline:
                await self.send_request(client, name)

    async def send_request(self, client, name):
        method, stream = self.rng.choice(METHODS), self.rng.random() < 0.5
        question = "What is the code of the safe?"
        uses_chat_api, seed = self.rng.random() < 0.5, self.rng.getrandbits(30)
        if uses_chat_api:
            path, body = build_chat_request(f"{method}@{name}", question, max_tokens=48, seed=seed)
        else:
            path, settings = "/api/ask", {"short": True, "seed": seed}
            body = {"question": question, "method": method, "library": name, "settings": settings}
        should_disconnect = self.rng.random() < DISCONNECT_PROBABILITY
        timeout_seconds = self.rng.uniform(0, self.last_latency_seconds) if should_disconnect else None
        payloads, start_time = [], time.monotonic()
        try:
            async with asyncio.timeout(timeout_seconds):
                status = await post_json(client, path, body | {"stream": stream}, payloads)
        except TimeoutError:
            self.counts["disconnects"] += 1
        except httpx2.TransportError:
            self.counts["errors"] += 1
        else:
            answer = extract_answer(payloads)
            has_failed = status != 200 or any("error" in payload for payload in payloads) or not answer
            self.counts["errors" if has_failed else "answers"] += 1
            self.counts["answers with the expected secret"] += self.secrets[name] in answer
            self.last_latency_seconds = time.monotonic() - start_time
        other_secrets = set(self.secrets.values()) - {self.secrets[name]}
        leaked_secrets = other_secrets & set(SECRET_PATTERN.findall(extract_all_text(payloads)))
        self.counts["responses with a leaked secret"] += bool(leaked_secrets)

    async def run_indexer(self, deadline):
        while time.monotonic() < deadline:
            name, edition = self.rng.choice(list(self.secrets)), self.counts["index runs"]
            (self.directory / name / "menu.txt").write_text(f"The canteen's menu is in edition {edition}.")
            command = [*BASE_COMMAND, "index", "--library", name]
            process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.DEVNULL)
            self.counts["errors"] += await process.wait() != 0
            self.counts["index runs"] += 1
            self.editions[name] = edition
            await asyncio.sleep(1)

    async def generate_load(self, process, client_options, minutes):
        deadline, rss_samples = time.monotonic() + 60 * minutes, []
        clients = [self.run_client(client_options, name, deadline) for name in self.secrets]
        tasks = asyncio.gather(*clients, self.run_indexer(deadline))
        while time.monotonic() < deadline:
            rss_samples.append(psutil.Process(process.pid).memory_info().rss)
            await asyncio.sleep(0.5)
        await tasks
        return rss_samples

    def count_stale_libraries(self, client):
        def search_menu(name):
            return client.post("/api/search", json={"query": "menu edition", "library": name}).text

        return sum(f"edition {edition}." not in search_menu(name) for name, edition in self.editions.items())


def wait_for_idle_status(client):
    """Poll /api/status, because a cancelled request ends only after the engine's current step."""
    for _ in range(60):
        status = client.get("/api/status").json()
        if not status["queue"]["running"] and not status["kv_cells"]["active"]:
            break
        time.sleep(0.5)
    return status


def run_soak_test(arguments, flags, directory):
    runner, log_path = SoakRunner(directory, arguments.clients or 16, arguments.seed), directory / "log.txt"
    with run_server(flags, log_path) as (process, client_options), httpx2.Client(**client_options) as client:
        startup_log = log_path.read_text()
        rss_samples = asyncio.run(runner.generate_load(process, client_options, arguments.minutes))
        status, stale_count = wait_for_idle_status(client), runner.count_stale_libraries(client)
    counts, cells, queue = runner.counts, status["kv_cells"], status["queue"]
    # The first quarter is warm-up: it faults in the KV pool's pages and opens the libraries.
    size = len(rss_samples) // 4
    rss_medians = [statistics.median(rss_samples[index * size : (index + 1) * size]) for index in range(4)]

    for name, count in sorted(counts.items()):
        print(f"{name}: {count:,}")
    print(f"Median RSS in each quarter: {', '.join(f'{rss / 1e6:,.0f} MB' for rss in rss_medians)}")
    print(f"KV cells at the end: {cells}")
    return {
        "no server error": not counts["errors"] and process.returncode == 0,
        "nothing logged": log_path.read_text() == startup_log,
        "no secret leaked": not counts["responses with a leaked secret"],
        "a leak would be detectable": counts["answers with the expected secret"] > counts["answers"] / 2,
        "clients disconnected and index ran": counts["disconnects"] > 0 < counts["index runs"],
        "no stale library": not stale_count,
        "no memory growth": rss_medians[3] <= rss_medians[1] * (1 + MAX_MEMORY_GROWTH_FRACTION),
        "no KV cell leaked": not cells["active"] and cells["free"] + cells["cached"] == cells["pool"],
        "the queue is empty": queue["running"] == queue["waiting"] == 0,
    }


def measure_batch(questions, flags):
    """Return (seconds excluding model loading, prompt tokens computed, tokens generated)."""
    command = [*BASE_COMMAND, "ask", "--batch", "-", "--json", "--standalone", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write("\n".join(questions).encode())
        process.stdin.close()
        timed_stats = [(time.monotonic(), json.loads(line)["stats"]) for line in process.stdout]
    if process.returncode:
        sys.exit(f"ask --batch failed with exit status {process.returncode}")
    (first_end_time, first_stats), (last_end_time, _) = timed_stats[0], timed_stats[-1]
    computed_tokens = sum(stats["prompt_tokens"] - stats["cached_tokens"] for _, stats in timed_stats)
    generated_tokens = sum(stats["generated_tokens"] for _, stats in timed_stats)
    return last_end_time - (first_end_time - first_stats["seconds"]), computed_tokens, generated_tokens


async def measure_server(questions, client_options, client_count):
    pending_questions, usages = iter(questions), []

    async def run_client(client, method):
        for question in pending_questions:
            request = build_chat_request(
                method, question, stream=True, stream_options={"include_usage": True}
            )
            await post_json(client, *request, payloads := [])
            usages.append(payloads[-1]["usage"])

    async with httpx2.AsyncClient(**client_options) as client:
        method, start_time = (await client.get("/api/status")).json()["method"], time.monotonic()
        await asyncio.gather(*(run_client(client, method) for _ in range(client_count)))
    cached_tokens = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    computed_tokens = sum(usage["prompt_tokens"] for usage in usages) - cached_tokens
    return time.monotonic() - start_time, computed_tokens, sum(usage["completion_tokens"] for usage in usages)


def run_throughput_test(arguments, flags, directory):
    if arguments.questions:
        questions = list(filter(str.strip, arguments.questions.read_text(encoding="utf-8").splitlines()))
    else:
        questions = tomllib.loads(QUESTIONS_PATH.read_text(encoding="utf-8"))["answerable"]
    questions, client_count = questions[: arguments.limit], arguments.clients or 8
    index_directory("default", arguments.docs)
    batch_runs, server_runs = [], []
    runs_by_label = {"ask --batch": batch_runs, f"{client_count} clients": server_runs}
    for _ in range(arguments.repeats):
        batch_runs.append(measure_batch(questions, flags))
        with run_server(flags, directory / "log.txt") as (_, client_options):
            server_runs.append(asyncio.run(measure_server(questions, client_options, client_count)))
        for label, (*_, (seconds, computed_tokens, generated_tokens)) in runs_by_label.items():
            token_summary = f"{computed_tokens:,} prompt tokens computed, {generated_tokens:,} generated"
            print(f"{label}: {len(questions)} questions in {seconds:.1f} s; {token_summary}", flush=True)
    batch_seconds, server_seconds = (
        statistics.median(run[0] for run in runs) for runs in runs_by_label.values()
    )
    print(f"The server's throughput is {batch_seconds / server_seconds:.1%} of that of ask --batch.")
    return {"within 10% of ask --batch": batch_seconds / server_seconds >= 0.9}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("mode", choices=["soak", "throughput"])
    parser.add_argument("--clients", type=int, help="default: 16 for soak, 8 for throughput")
    parser.add_argument("--minutes", type=float, default=5, help="soak: duration")
    parser.add_argument("--seed", type=int, default=0, help="soak: random seed")
    parser.add_argument("--docs", type=Path, default=CONTRACTS_DIRECTORY, help="throughput: documents")
    parser.add_argument("--questions", type=Path, help="throughput: a file with one question per line")
    parser.add_argument("--limit", type=int, help="throughput: maximum number of questions")
    parser.add_argument("--repeats", type=int, default=3, help="throughput: number of repetitions")
    arguments, flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as directory:
        os.environ["LOCALTHOUGHT_INDEXES_DIR"] = str(Path(directory, "indexes"))
        run_test = run_soak_test if arguments.mode == "soak" else run_throughput_test
        checks = run_test(arguments, flags, Path(directory))
    for name, has_passed in checks.items():
        print(f"{'ok    ' if has_passed else 'FAILED'} {name}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
