"""Prints the times of each case beside their lower bound, and then the ratios between cases."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from localthought.engine import Usage
from scripts.benchmarks.speed.cases import CASES, ENGINE, SERVER

type Measurement = Mapping[str, float]
type CaseResults = Mapping[str, Mapping[str, Sequence[Measurement]]]
"""One measurement per question, keyed by case and then by peer."""

_RATIOS = {
    "Engine and method: exhaustive on llama-server, over our default": (("exhaustive-4", SERVER), "short-4"),
    "Method alone: our exhaustive, over our default": (("exhaustive-4", ENGINE), "short-4"),
    "ratt over rag": (("short-4", ENGINE), "rag"),
    "Eight branches over one, same rounds": (("exhaustive-8", ENGINE), "exhaustive-1"),
}


def build_measurement(usage: Usage, seconds: float, search_seconds: float) -> Measurement:
    return {
        "seconds": seconds,
        "searching": search_seconds,
        "steps": len(usage.batches),
        "computed": usage.prompt_tokens - usage.cached_tokens,
        "cached": usage.cached_tokens,
        "generated": usage.generated_tokens,
        "drafted": usage.drafted_tokens,
        "accepted": usage.accepted_tokens,
    }


def estimate_floor_seconds(measurement: Measurement, branches: int, rates: Mapping[str, Any]) -> float:
    """The time if every prompt were computed in full batches and every step held all the branches."""
    decode_seconds = measurement["generated"] / rates["decode"][str(branches)]
    return measurement["searching"] + measurement["computed"] / rates["prefill"] + decode_seconds


def print_report(results: CaseResults, rates: Mapping[str, Any]) -> None:
    means = {
        case: {peer: _compute_means(runs) for peer, runs in peers.items()} for case, peers in results.items()
    }
    print(f"llama-batched-bench, tokens per second: {rates}")
    for case, peers in means.items():
        engine, branches = peers[ENGINE], CASES[case].settings.get("branches", 1 if case == "rag" else 4)
        print(f"\n{case}: floor {estimate_floor_seconds(engine, branches, rates):.2f} s, with our search")
        if "host_seconds" in engine:
            host_fraction = engine["host_seconds"] / engine["seconds"]
            print(f"  {engine['steps']:.0f} steps, with {host_fraction:.1%} of the time outside llama_decode")
        print("  seconds  over ours  searching  computed  cached  generated  accepted")
        for peer, mean in peers.items():
            accepted = f"{mean['accepted'] / mean['drafted']:.0%}" if mean["drafted"] else "-"
            print(
                f"{mean['seconds']:9.2f} {mean['seconds'] / engine['seconds']:9.2f}x "
                f"{mean['searching']:10.2f} {mean['computed']:9.0f} {mean['cached']:7.0f} "
                f"{mean['generated']:10.0f} {accepted:>9}  {peer}"
            )
    print()
    for label, ((case, kind), baseline) in _RATIOS.items():
        if case in means and baseline in means:
            best = min(mean["seconds"] for peer, mean in means[case].items() if peer.split()[0] == kind)
            print(f"{label}: {best / means[baseline][ENGINE]['seconds']:.2f}x")


def _compute_means(runs: Sequence[Measurement]) -> Measurement:
    return {name: fmean(run[name] for run in runs) for name in runs[0]}
