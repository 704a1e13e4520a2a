"""The benchmark's cases, and the peers that run each of them. They are the same on a CPU and on a GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

ENGINE, NO_DRAFTS, STOCK, SERVER = "engine", "engine, no drafts", "stock Llama", "llama-server"

_NGRAM_OPTIONS = "--spec-type ngram-simple --spec-ngram-simple-size-n 3 --spec-ngram-simple-size-m 8"
BEST_CPU_SERVER_OPTIONS = [f"-np 1 {_NGRAM_OPTIONS}"]
"""The fastest of the settings that docs/performance.md lists for a CPU."""


@dataclass(frozen=True)
class SpeedCase:
    settings: Mapping[str, object]
    peers: Sequence[str]


CASES = {
    "short-4": SpeedCase({"short": True}, [SERVER, STOCK, ENGINE]),
    "long-4": SpeedCase({}, [SERVER, STOCK, NO_DRAFTS, ENGINE]),
    "short-8": SpeedCase({"short": True, "branches": 8}, [SERVER, STOCK, ENGINE]),
    "long-8": SpeedCase({"branches": 8}, [SERVER, STOCK, ENGINE]),
    "rag": SpeedCase({"short": True, "method": "rag"}, [ENGINE]),
    "exhaustive-4": SpeedCase({"short": True, "exhaustive": True}, [SERVER, STOCK, ENGINE]),
    "exhaustive-1": SpeedCase({"short": True, "exhaustive": True, "branches": 1}, [ENGINE]),
    "exhaustive-8": SpeedCase({"short": True, "exhaustive": True, "branches": 8}, [ENGINE]),
}
