"""Authentication, Host and Origin validation, security headers and the size limit, for every route."""

import asyncio
import ipaddress
import re
import secrets
import socket
from collections.abc import Sequence

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from localthought.errors import UsageError
from localthought.server import admission
from localthought.server.errors import ApiError, to_api_error
from localthought.server.reporters import RequestReporter
from localthought.server.responses import JsonResponse

# These accept the token as a query parameter, because browser navigation cannot set headers.
_QUERY_TOKEN_PATHS = "/", "/openapi.json"
_LOOPBACK_NAMES = "localhost", "127.0.0.1", "::1"
_HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class AccessPolicy:
    def __init__(self, address: str, token: str | None = None, host_names: Sequence[str] = ()) -> None:
        """`address` is the socket's bound IP address, and `host_names` are additional allowed hosts."""
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise UsageError("token must be non-empty printable ASCII without spaces. Change --token.")
        self.token = token or secrets.token_hex(24)
        self.is_loopback = ipaddress.ip_address(address).is_loopback
        machine_names = () if self.is_loopback else (socket.gethostname(), f"{socket.gethostname()}.local")
        self._allowed_hosts = set(map(str.lower, (*_LOOPBACK_NAMES, address, *machine_names, *host_names)))

    def authorize_request(self, request: HTTPConnection) -> None:
        hosts = [host.lower() for host in request.headers.getlist("host")]
        if len(hosts) != 1 or not self._is_allowed_host(hosts[0]):
            message = "The Host header is not an allowed host. Allow it with `serve --allow-host NAME`."
            raise ApiError(403, "foreign_host", message)
        allowed_origins = f"http://{hosts[0]}", f"https://{hosts[0]}"
        if any(origin.lower() not in allowed_origins for origin in request.headers.getlist("origin")):
            raise ApiError(403, "foreign_origin", "Cross-origin requests are not allowed.")
        if not self._has_valid_token(request):
            message = (
                "The token is missing or invalid. Open the link that `localthought serve` printed, or pass "
                "its token as the API key."
            )
            raise ApiError(401, "invalid_api_key", message, headers={"WWW-Authenticate": "Bearer"})

    def _is_allowed_host(self, host: str) -> bool:
        """Ignore the port, because tunnels and containers remap it."""
        if not (match := _HOST_PATTERN.fullmatch(host)):
            return False
        name = match["ipv6"] or match["name"]
        # DNS rebinding requires a host name, so IP literals are safe to allow.
        return name in self._allowed_hosts or (not self.is_loopback and _is_ip_address(name))

    def _has_valid_token(self, request: HTTPConnection) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            allows_query_token = request.scope["path"] in _QUERY_TOKEN_PATHS
            token = request.query_params.get("token", "") if allows_query_token else ""
        return secrets.compare_digest(token.strip().encode(), self.token.encode())


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


class SecurityMiddleware:
    """Enforces access and size limits, cancels a route on disconnect, and keeps exceptions out of logs."""

    def __init__(self, app: ASGIApp, access: AccessPolicy) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_started = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started = True
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # Discards notes, unless the route activates another reporter.
        RequestReporter().activate()
        try:
            request = Request(scope, receive)
            self._access.authorize_request(request)
            # `curl -d` sends a form content type. Overriding it is safe, since the token prevents CSRF.
            MutableHeaders(scope=scope)["Content-Type"] = "application/json"
            await self._run_while_connected(request, await _read_body(request), send_with_headers)
        except ClientDisconnect:
            pass
        except (Exception, asyncio.CancelledError) as error:
            api_error = to_api_error(error)
            if not has_started:
                response = JsonResponse(api_error.to_json(), api_error.status, api_error.headers)
                await response(scope, receive, send_with_headers)

    async def _run_while_connected(self, request: Request, body: bytes, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        route_task = asyncio.ensure_future(self._app(request.scope, messages.get, send))
        # After the body, `receive` returns only when the client disconnects or the response completes.
        disconnect_task = asyncio.ensure_future(request.receive())
        disconnect_task.add_done_callback(lambda _: route_task.cancel())
        try:
            await route_task
        finally:
            disconnect_task.cancel()


async def _read_body(request: Request) -> bytes:
    """Enforce MAX_REQUEST_BYTES here, because the framework's limit responds in plain text, not JSON."""
    body = bytearray()
    _check_body_size(int(request.headers.get("content-length", 0)))
    async for chunk in request.stream():
        body += chunk
        _check_body_size(len(body))
    return bytes(body)


def _check_body_size(byte_count: int) -> None:
    if byte_count > admission.MAX_REQUEST_BYTES:
        message = f"The body exceeds {admission.MAX_REQUEST_BYTES:,} bytes. Index long text in a library."
        raise ApiError(413, "request_too_large", message)
