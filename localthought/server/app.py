"""The ASGI application."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp

from localthought.pages import build_app_page
from localthought.reasoner import Reasoner
from localthought.server.chat import routes as chat_routes
from localthought.server.middleware import AccessPolicy, SecurityMiddleware
from localthought.server.native import routes as native_routes
from localthought.server.responses import ERROR_RESPONSES, JsonResponse, build_openapi_document
from localthought.server.service import ReasonerService


def create_app(reasoner: Reasoner, access: AccessPolicy) -> ASGIApp:
    app = FastAPI(
        title="localthought",
        version=version("localthought"),
        responses=ERROR_RESPONSES,
        # Also disables FastAPI's documentation pages, which load scripts from a CDN.
        openapi_url=None,
        # If enabled, an environment variable could configure the export of URLs and error messages.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys((Exception, HTTPException, RequestValidationError), _reraise_error),
    )
    app.state.service = ReasonerService(reasoner)
    app.include_router(chat_routes.router)
    app.include_router(native_routes.router)
    page, get_document = build_app_page(), cache(lambda: build_openapi_document(app))

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        # The page's <meta> element holds the other directives, but cannot hold this one.
        return HTMLResponse(page, headers={"Content-Security-Policy": "frame-ancestors 'none'"})

    @app.get("/openapi.json", include_in_schema=False)
    def get_openapi_document() -> Response:
        return JsonResponse(get_document())

    return SecurityMiddleware(app, access)


async def _reraise_error(request: Request, error: Exception) -> Response:
    """Propagate `error` to SecurityMiddleware, which builds every error response."""
    raise error
