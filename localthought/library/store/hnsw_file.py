"""File operations that hnswlib 0.8.0 lacks: a checked save, a checksum, and in-place erasure of vectors."""

import errno
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

LINKS_PER_NODE = 16

_HEADER_BYTES = 96
_DELETED_FLAG = 1


def encode_path(path: Path) -> bytes:
    """hnswlib opens files by narrow strings, which use the system code page on Windows."""
    return str(path).encode("mbcs") if sys.platform == "win32" else os.fsencode(path)


def save_graph(graph: Any, path: Path) -> None:
    path.touch(mode=0o600)
    graph.save_index(encode_path(path))
    # hnswlib does not report a failed write.
    if path.stat().st_size != graph.index_file_size():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())


def zero_vectors(path: Path, node_count: int, dimension: int, labels: Sequence[int]) -> tuple[int, int]:
    """Zero the vectors of `labels` in place. Return the newly deleted node count and the checksum delta."""
    link_fields = [("link_count", "u2"), ("flags", "u2"), ("links", "u4", (2 * LINKS_PER_NODE,))]
    node_type = np.dtype([*link_fields, ("vector", "f4", (dimension,)), ("label", "i8")])
    nodes = np.memmap(path, node_type, "r", _HEADER_BYTES, (node_count,))
    deleted_count = checksum_delta = 0
    with path.open("rb+") as stream:
        for index in np.flatnonzero(np.isin(nodes["label"], labels)):
            node = np.array(nodes[index : index + 1])
            deleted_count += int(node["flags"][0] != _DELETED_FLAG)
            checksum_delta -= _sum_int32(node)
            # The links remain, so that searches can still traverse the node.
            node["flags"], node["vector"] = _DELETED_FLAG, 0
            checksum_delta += _sum_int32(node)
            stream.seek(_HEADER_BYTES + int(index) * node.itemsize)
            stream.write(node.tobytes())
        stream.flush()
        os.fsync(stream.fileno())
    return deleted_count, checksum_delta


def get_signature(path: Path) -> str:
    stat_result = path.stat()
    return f"{stat_result.st_size}:{stat_result.st_mtime_ns}"


def compute_checksum(path: Path) -> int:
    """Return the length plus the sum of all int32 values, which `zero_vectors` updates incrementally."""
    with path.open("rb") as stream:
        blocks = iter(lambda: stream.read(1 << 22), b"")
        return sum(len(block) + _sum_int32(np.frombuffer(block, np.uint8)) for block in blocks)


def _sum_int32(array: NDArray[Any]) -> int:
    return int(array.view(np.int32).sum(dtype=np.int64))
