"""The /api routes. FastAPI runs the synchronous handlers in a thread pool."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.responses import FileResponse, Response

from localthought.answer import Answer, serialize_passage
from localthought.library import IndexReport, get_format, registry
from localthought.server.errors import ApiError
from localthought.server.native import schemas
from localthought.server.native.schemas import AskRequest, FileRequest, SearchRequest
from localthought.server.reporters import RequestReporter
from localthought.server.responses import EventEmitter, EventStreamResponse, JsonResponse
from localthought.server.service import ServiceDependency
from localthought.text.normalize import replace_surrogates
from localthought.trace import Event

# Served as text/plain, so that a browser never executes their scripts.
_TEXT_FORMATS = {"text", "markdown", "notebook", "html", "csv", "json", "jsonl", "eml", "mbox"}
_INLINE_MEDIA_TYPES = {
    ".pdf": "application/pdf",
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}

# A route's name, by default that of its handler, determines its public OpenAPI operationId.
router = APIRouter(tags=["localthought"])


@router.get("/api/status", name="status", response_model=schemas.ServerStatus)
async def get_status(service: ServiceDependency) -> Response:
    """Return the model, the default settings, the limits, the queue state and the KV cell counts."""
    return JsonResponse(service.get_status(await run_in_threadpool(service.reasoner.libraries.resolve_name)))


@router.post(
    "/api/ask",
    name="ask",
    response_model=schemas.AskResult,
    responses=EventStreamResponse.describe_events(schemas.AskEvent),
)
async def answer_question(request: AskRequest, service: ServiceDependency) -> Response:
    """Answer a question. With `stream`, send trace events, and then an `answer` or `error` event."""

    async def run_question(reporter: RequestReporter, on_event: Callable[[Event], None] | None) -> Answer:
        reporter.activate()
        with service.question_queue.reserve_slots():
            question, turns = request.build_question(), request.parse_history()
            globs = request.resolve_globs()
            plan = await service.create_plan(question, turns, request.method, request.library, globs)
            return await service.run_plan(plan, on_event)

    async def stream_events(emit: EventEmitter) -> None:
        answer = await run_question(RequestReporter(emit), lambda event: emit(_serialize_event(event)))
        emit({"type": "answer", "answer": answer.to_json()})

    if request.stream:
        return EventStreamResponse(stream_events, error_fields={"type": "error"})
    reporter = RequestReporter()
    return JsonResponse((await run_question(reporter, None)).to_json() | {"notes": reporter.notes})


def _serialize_event(event: Event) -> dict[str, object]:
    if event.type == "text":
        return {"type": "text", "id": event.node.id, "text": event.text}
    passages = list(map(serialize_passage, event.passages))
    return {"type": event.type, "node": asdict(event.node), "passages": passages}


@router.post("/api/search", name="search", response_model=schemas.SearchResult)
async def search_library(request: SearchRequest, service: ServiceDependency) -> Response:
    """Return the passages that best match `query`."""
    reporter = RequestReporter()
    reporter.activate()
    globs = request.resolve_globs()
    outcome = await service.search_library(request.query, request.library, request.top_k, globs)
    return JsonResponse(outcome.to_json() | {"notes": reporter.notes})


@router.get("/api/libraries", response_model=schemas.LibraryList)
def list_libraries(service: ServiceDependency) -> Response:
    return JsonResponse(service.reasoner.libraries.registry.to_json())


@router.get("/api/libraries/{name}", response_model=schemas.LibraryDescription)
def show_library(name: str, service: ServiceDependency) -> Response:
    return JsonResponse(registry.describe_library(service.require_database(name)))


@router.post("/api/libraries/{name}/refresh", response_model=IndexReport)
async def refresh_library(name: str, service: ServiceDependency) -> Response:
    """Reindex the library's sources."""
    await run_in_threadpool(service.require_database, name)
    return JsonResponse(await service.refresh_manager.refresh_library(name))


@router.post("/api/libraries/{name}/file", response_class=FileResponse)
def fetch_file(name: str, request: FileRequest, service: ServiceDependency) -> Response:
    """Return an indexed file, if unchanged since indexing. `path` is in the body, since proxies log URLs."""
    path = Path(request.path)
    # This also compares the content, so it rejects a file that was replaced, for example by a symlink.
    if not service.get_library(name).contains_file(path):
        message = "The file is not in the library, or has changed since it was indexed. Refresh the library."
        raise ApiError(404, "file_not_found", message, param="path")
    is_text = get_format(path) in _TEXT_FORMATS and path.suffix.lower() != ".gz"
    media_type = "text/plain" if is_text else _INLINE_MEDIA_TYPES.get(path.suffix.lower())
    return FileResponse(
        path,
        media_type=media_type or "application/octet-stream",
        filename=replace_surrogates(path.name),
        content_disposition_type="inline" if media_type else "attachment",
    )
