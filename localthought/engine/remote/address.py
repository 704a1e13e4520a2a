"""A server's base URL and credentials, stored separately so that no secret is printed."""

import ipaddress
from dataclasses import dataclass, field
from typing import Any, Self

import httpx2

from localthought.errors import UsageError

_CONNECT_TIMEOUT_SECONDS = 10
_MIN_QUERY_SECRET_CHARS = 8


@dataclass(frozen=True)
class ServerAddress:
    url: str
    """The base URL, without credentials or a query."""
    api_key: str = field(default="", repr=False)
    basic_auth: tuple[str, str] | None = field(default=None, repr=False)
    query: httpx2.QueryParams = field(default_factory=httpx2.QueryParams, repr=False, compare=False)

    @classmethod
    def parse(cls, text: str, api_key: str | None = None) -> Self:
        """Error messages omit both values, because either can contain a secret."""
        try:
            url = httpx2.URL(text.strip())
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 1 << 16:
            raise UsageError("--server must be a URL such as http://127.0.0.1:8080/v1.")
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise UsageError("server_key must contain only printable ASCII characters. Copy the key again.")
        path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        base_url = url.copy_with(userinfo=b"", path=path, query=None, fragment=None)
        return cls(str(base_url), api_key, (url.username, url.password) if url.userinfo else None, url.params)

    @property
    def root_url(self) -> str:
        """The prefix of the server's vendor-specific routes."""
        return self.url.removesuffix("/v1")

    @property
    def is_loopback(self) -> bool:
        host = httpx2.URL(self.url).host
        try:
            ip = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost"
        # A server that binds all interfaces prints 0.0.0.0 as its address, which routes to this machine.
        return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback or ip.is_unspecified

    @property
    def is_encrypted(self) -> bool:
        return self.url.startswith("https:")

    def build_client_options(self, timeout: float) -> dict[str, Any]:
        return {
            "headers": {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {},
            "auth": self.basic_auth,
            "params": self.query,
            "timeout": httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT_SECONDS)),
            # Use a proxy only for TLS traffic to another host, which the proxy cannot read.
            "trust_env": self.is_encrypted and not self.is_loopback,
            "verify": httpx2.create_ssl_context(self.is_encrypted),
            "follow_redirects": False,
        }

    def redact_secrets(self, text: str) -> str:
        """Some servers include a rejected key in their error message."""
        query_secrets = [value for value in self.query.values() if len(value) >= _MIN_QUERY_SECRET_CHARS]
        for secret in (self.api_key, *(self.basic_auth or ())[1:], *query_secrets):
            text = text.replace(secret, "***") if secret else text
        return text
