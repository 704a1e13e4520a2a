"""A Hugging Face client whose downloads resume across runs.

huggingface_hub's downloader restarts in each process, and its request headers describe the machine.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import httpx2
from huggingface_hub import constants, get_token, is_offline_mode

from localthought.catalog.staging import check_disk_space
from localthought.errors import ModelError
from localthought.progress import Reporter

_CONNECT_TIMEOUT_SECONDS = 5
_RETRY_DELAYS_SECONDS = (0.5, 2, 5)
_MAX_REDIRECTS = 10
_SAFE_FILE_NAME_PATTERN = re.compile(r"(\w[\w.+ -]*/)*\w[\w.+ -]*")


class HubUnreachableError(ModelError):
    """The Hub cannot be used from this machine. The message is a clause, for the caller to embed."""


class RepoUnavailableError(ModelError):
    """The Hub responds, but does not serve the repository or the file."""


class _TransientHubError(RepoUnavailableError):
    """An HTTP error status after which a retry may succeed."""


@dataclass(frozen=True)
class HubFile:
    name: str
    size_bytes: int | None
    etag: str  # the SHA-256 of a large file; an opaque version identifier for a small one


@contextmanager
def open_repo(name: str, reporter: Reporter) -> Iterator[HubRepo]:
    if is_offline_mode():
        raise HubUnreachableError("HF_HUB_OFFLINE forbids downloads")
    endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    # Sizes and ranges must refer to the uncompressed file.
    headers = {"User-Agent": "localthought", "Accept-Encoding": "identity"}
    if token := get_token():
        headers["Authorization"] = f"Bearer {token}"  # httpx2 drops it on a redirect to another host
    timeout = httpx2.Timeout(constants.HF_HUB_ETAG_TIMEOUT, connect=_CONNECT_TIMEOUT_SECONDS)
    try:
        client = httpx2.Client(base_url=endpoint, headers=headers, timeout=timeout)
    except (httpx2.InvalidURL, ValueError, ImportError) as error:
        raise HubUnreachableError(f"HF_ENDPOINT, HF_TOKEN or a proxy setting is invalid ({error})") from error
    with client:
        try:
            yield HubRepo(client, name, reporter)
        except httpx2.HTTPError as error:
            host = client.base_url.host or endpoint
            raise HubUnreachableError(f"{host} cannot be reached ({error})") from error


class HubRepo:
    """A repository pinned to one commit, so that files of two versions are never mixed."""

    def __init__(self, client: httpx2.Client, name: str, reporter: Reporter) -> None:
        self.name = name
        self._client = client
        self._reporter = reporter
        response = self._check_status(client.get(f"api/models/{name}", follow_redirects=True))
        try:
            repo_info = response.json()
            self._commit = str(repo_info["sha"])
            file_names = [sibling["rfilename"] for sibling in repo_info["siblings"]]
            self.file_names: set[str] = set(filter(_SAFE_FILE_NAME_PATTERN.fullmatch, file_names))
        except ValueError, LookupError, TypeError:
            # Most likely the login page of a proxy or a captive portal.
            raise HubUnreachableError(f"{client.base_url.host} returned an invalid API response") from None

    def fetch_metadata(self, paths: Iterable[str | PurePosixPath]) -> list[HubFile]:
        return [self._fetch_file_metadata(str(path)) for path in paths]

    def download_files(self, files: Sequence[HubFile], staging_dir: Path, extra_bytes: int = 0) -> Path:
        """Return the subdirectory of `staging_dir` with `files`. `extra_bytes` must also fit on the disk."""
        paths = {file: _prepare_partial_file(file, staging_dir) for file in files}
        remaining_bytes = sum((file.size_bytes or 0) - path.stat().st_size for file, path in paths.items())
        check_disk_space(staging_dir, remaining_bytes + extra_bytes)
        with self._reporter.track_progress(f"Downloading {self.name}", remaining_bytes, "bytes") as advance:
            for file, path in paths.items():
                self._download_with_retries(file, path, advance)
                _verify_download(file, path)
        return staging_dir / "files"

    def _fetch_file_metadata(self, name: str) -> HubFile:
        request = self._client.build_request("HEAD", self._build_url(name))
        for _ in range(_MAX_REDIRECTS):
            response = self._check_status(self._client.send(request))
            # A large file's metadata is on the redirect to the storage server, whose ETag is not a SHA-256.
            if response.next_request is None or "X-Linked-Size" in response.headers:
                break
            request = response.next_request
        size = response.headers.get("X-Linked-Size") or response.headers.get("Content-Length", "")
        etag = response.headers.get("X-Linked-ETag") or response.headers.get("ETag", self._commit)
        return HubFile(name, int(size) if size.isdigit() else None, etag.removeprefix("W/").strip('"'))

    def _download_with_retries(self, file: HubFile, path: Path, advance: Callable[[int], None]) -> None:
        delays = iter(_RETRY_DELAYS_SECONDS)
        while (offset := path.stat().st_size) != file.size_bytes:
            try:
                return self._download_range(file, path, offset, advance)
            except (httpx2.TransportError, _TransientHubError) as error:
                if path.stat().st_size > offset:
                    delays = iter(_RETRY_DELAYS_SECONDS)
                if (delay := next(delays, None)) is None:
                    raise ModelError(
                        f"The download of {file.name} was interrupted ({error}). Run it again to resume."
                    ) from error
                time.sleep(delay)
        return None

    def _download_range(self, file: HubFile, path: Path, offset: int, advance: Callable[[int], None]) -> None:
        url, headers = self._build_url(file.name), {"Range": f"bytes={offset}-"} if offset else {}
        timeout = httpx2.Timeout(max(30, constants.HF_HUB_DOWNLOAD_TIMEOUT), connect=_CONNECT_TIMEOUT_SECONDS)
        request = self._client.stream("GET", url, headers=headers, timeout=timeout, follow_redirects=True)
        with request as response:
            is_resumed = self._check_status(response).status_code == httpx2.codes.PARTIAL_CONTENT
            with path.open("ab" if is_resumed else "wb") as stream:
                for chunk in response.iter_bytes():
                    stream.write(chunk)
                    advance(len(chunk))

    def _build_url(self, name: str) -> str:
        return f"{self.name}/resolve/{quote(self._commit, safe='')}/{quote(name)}"

    def _check_status(self, response: httpx2.Response) -> httpx2.Response:
        if not response.is_error:
            return response
        host, name = self._client.base_url.host, self.name
        status = f"HTTP {response.status_code} {response.headers.get('X-Error-Message', '')}".strip()
        token_hint = "set HF_TOKEN to a token from https://huggingface.co/settings/tokens"
        if response.headers.get("X-Error-Code") == "GatedRepo":
            raise RepoUnavailableError(
                f"{name} is gated. Accept its terms at https://huggingface.co/{name}, and {token_hint}."
            )
        if response.status_code in (403, 407):
            # Typical of a corporate firewall or mirror.
            raise HubUnreachableError(f"{host} refuses to serve it ({status})")
        if response.status_code in (401, 404):
            raise RepoUnavailableError(
                f"{host} does not serve {name} ({status}). Check the name. If it is private, {token_hint}."
            )
        raise _TransientHubError(f"{host} returned {status} for {name}. Try again later.")


def _prepare_partial_file(file: HubFile, staging_dir: Path) -> Path:
    """Return the download path of `file`, truncated unless it holds a prefix of the same version."""
    path, etag_path = staging_dir / "files" / file.name, staging_dir / "versions" / file.name
    for required_path in (path, etag_path):
        required_path.parent.mkdir(parents=True, exist_ok=True)
        required_path.touch()
    if etag_path.read_bytes() != file.etag.encode() or path.stat().st_size > (file.size_bytes or 0):
        path.write_bytes(b"")
        etag_path.write_bytes(file.etag.encode())
    return path


def _verify_download(file: HubFile, path: Path) -> None:
    is_valid = file.size_bytes in (None, path.stat().st_size)
    if is_valid and re.fullmatch("[0-9a-f]{64}", file.etag):
        with path.open("rb") as stream:
            is_valid = hashlib.file_digest(stream, "sha256").hexdigest() == file.etag
    if not is_valid:
        path.unlink()
        raise ModelError(
            f"The download of {file.name} is corrupt: its size or SHA-256 differs from the published value. "
            "It was deleted; run the command again."
        )
