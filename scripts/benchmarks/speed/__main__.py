"""Times the same programs on llama-server, on the stock `Llama` class and on this engine, in turn.

    python -m scripts.benchmarks.speed QUESTIONS.jsonl DOCS [--skip N] [--count N] [--cases NAME...]

Each line of QUESTIONS.jsonl has a "question". The first run builds llama-server, which takes CMake and some
minutes. Each case's first peer generates the replies, and the others are forced to repeat them. Results are
appended to --out, and a second run skips the cases that it holds.

To look for llama-server's best setting, give several with --server-options=... and other questions.
"""

import argparse
import asyncio
import json
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from localthought.catalog import Catalog
from localthought.engine import Model
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.question import Question
from localthought.methods.core.recorder import RunRecorder
from localthought.methods.registry import find_method
from localthought.pipeline.planning import Plan, select_documents
from localthought.pipeline.resolve import resolve_question
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from localthought.settings import Settings
from localthought.system import hardware
from localthought.trace import Trace
from scripts.benchmarks.speed import lengths, llama_source
from scripts.benchmarks.speed.cases import BEST_CPU_SERVER_OPTIONS, CASES, ENGINE, SERVER
from scripts.benchmarks.speed.llama_server import LlamaPrograms
from scripts.benchmarks.speed.peers import open_peer
from scripts.benchmarks.speed.replay import ReplyRecording
from scripts.benchmarks.speed.report import Measurement, build_measurement, print_report

_POOL_SIZE = 8192
_WARM_UP_QUESTION = "What is the oldest bridge in Europe?"


async def run_method(plan: Plan, model: Model, recorder: RunRecorder) -> None:
    """Run the pipeline up to verification, which does not use the model."""
    question = await resolve_question(plan, model, recorder)
    await plan.method.run(Inquiry(question, model, select_documents(question, plan, recorder), recorder))


def time_question(question: str, model: Model, settings: Settings, docs: Path) -> Measurement:
    # Reopened for each question, because a library caches its reranker's scores.
    with open_library(settings, Reporter(), docs=[docs]) as library:
        library.load()
        plan = Plan(Question(question), settings, find_method(settings.method), library)
        recorder = RunRecorder(Trace(), Reporter())
        start = time.perf_counter()
        asyncio.run(run_method(plan, model, recorder))
        seconds = time.perf_counter() - start
    return build_measurement(recorder.usage, seconds, recorder.non_model_seconds)


def run_case(
    name: str, questions: Sequence[str], programs: LlamaPrograms, arguments: argparse.Namespace
) -> dict[str, Any]:
    case = CASES[name]
    settings = Settings.load(model=arguments.model, pool_size=_POOL_SIZE, abstain=False, **case.settings)
    servers = [f"{SERVER} {options}" for options in arguments.server_options or BEST_CPU_SERVER_OPTIONS]
    peers = [variant for peer in case.peers for variant in (servers if peer == SERVER else [peer])]
    recording, results, calls = ReplyRecording(), {}, []
    for peer in peers:
        with open_peer(peer, Catalog(settings).ensure_model(), programs, settings) as model:
            # Warm up, so that the weights are in memory and the instructions are in the prefix cache.
            time_question(_WARM_UP_QUESTION, model, settings.override(method="rag", top_k=1), arguments.docs)
            with recording.force_replies(model) as forced_model:
                results[peer], recorded_count = [], len(recording)
                for question in questions:
                    with lengths.record_calls(model, calls) if peer == ENGINE else nullcontext():
                        results[peer].append(time_question(question, forced_model, settings, arguments.docs))
        if recorded_count and (extra_count := len(recording) - recorded_count):
            print(
                f"{name}: {peer} made {extra_count} calls that no peer before it made, so its work differs."
            )
    return {"case": name, "peers": results, "calls": calls}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("docs", type=Path)
    parser.add_argument("--model", default="smollm2-360m")
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--count", type=int, default=5)
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=list(CASES), metavar="NAME", help=", ".join(CASES)
    )
    parser.add_argument("--server-options", action="append", help="{m} is the number of branches")
    parser.add_argument("--programs", type=Path, help="a directory with llama-server and llama-batched-bench")
    parser.add_argument(
        "--lengths", type=Path, help="a file for the calls' lengths, which cuda_check replays"
    )
    parser.add_argument("--out", type=Path, default=Path("build/benchmark_speed.jsonl"))
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    lines = arguments.questions.read_text(encoding="utf-8").splitlines()
    questions = [json.loads(line)["question"] for line in lines[arguments.skip :][: arguments.count]]
    if not arguments.programs:
        llama_source.build_programs(cuda=bool(hardware.list_gpus()), jobs=hardware.count_usable_cores())
    model = Catalog(Settings.load(model=arguments.model)).ensure_model().path
    programs = LlamaPrograms(arguments.programs or llama_source.BIN_DIRECTORY, model, _POOL_SIZE)
    run = {"model": model.name, "questions": questions, "servers": arguments.server_options}

    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with arguments.out.open("a+", encoding="utf-8") as log:
        log.seek(0)
        rows = {row["case"]: row for row in map(json.loads, log) if row["run"] == run}
        rates = next(iter(rows.values()))["rates"] if rows else asdict(programs.measure_rates())
        for name in arguments.cases:
            if name not in rows:
                rows[name] = {"run": run, "rates": rates, **run_case(name, questions, programs, arguments)}
                print(json.dumps(rows[name]), file=log, flush=True)
    print_report({name: row["peers"] for name, row in rows.items()}, rates)
    if arguments.lengths:
        lengths.save_lengths({name: row["calls"] for name, row in rows.items()}, arguments.lengths)


if __name__ == "__main__":
    main()
