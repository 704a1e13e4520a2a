"""Reindexes libraries in a subprocess, so that indexing neither blocks answers nor grows server memory."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

import psutil

from localthought.errors import LibraryError
from localthought.settings import Settings, drop_none_values

_INHERITED_SETTINGS = "indexes_dir", "models_dir", "embedder", "reranker", "encoder_device", "offline"
_LOW_PRIORITY = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)


class RefreshManager:
    def __init__(self, settings: Settings) -> None:
        values = drop_none_values({name: getattr(settings, name) for name in _INHERITED_SETTINGS})
        self._environment = {f"LOCALTHOUGHT_{name.upper()}": str(value) for name, value in values.items()}
        self._tasks: dict[str, asyncio.Task[dict[str, Any] | LibraryError]] = {}

    async def refresh_library(self, library: str) -> dict[str, Any]:
        """Concurrent callers share one refresh, and cancelling a caller does not cancel it."""
        if library not in self._tasks:
            self._tasks[library] = asyncio.create_task(self._run_indexer(library))
            self._tasks[library].add_done_callback(lambda _: self._tasks.pop(library))
        result = await asyncio.shield(self._tasks[library])
        if isinstance(result, LibraryError):
            raise result
        return result

    async def _run_indexer(self, library: str) -> dict[str, Any] | LibraryError:
        """Return errors instead of raising them: asyncio logs an exception that no caller retrieves."""
        # -P prevents a file in the working directory from shadowing a module.
        command = sys.executable, "-P", "-m", "localthought", "index", f"--library={library}", "--json"
        process = await asyncio.create_subprocess_exec(
            *command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | self._environment | {"PYTHONIOENCODING": "utf-8"},
        )
        with suppress(psutil.Error):
            psutil.Process(process.pid).nice(_LOW_PRIORITY)
        try:
            stdout, stderr = await process.communicate()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                process.kill()  # Indexing is incremental, so the next run resumes.
            await process.wait()
            raise
        if process.returncode:
            cause = stderr.decode(errors="replace").rpartition("Error: ")[2].strip()
            return LibraryError(cause or f"Indexing exited with status {process.returncode}. Try again.")
        return dict(json.loads(stdout))
