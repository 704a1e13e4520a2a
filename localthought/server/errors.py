"""Maps exceptions to HTTP status codes and OpenAI-format error bodies."""

import logging
import re
import traceback
from asyncio import CancelledError
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from localthought.errors import ContextError, LibraryError, LocalthoughtError, UsageError

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_MAX_LOGGED_FRAMES = 12
_UNION_MEMBER_PATTERN = re.compile(r"\[|\bstr$")


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: ErrorDetail


class ApiError(LocalthoughtError):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.headers = status, code, param, headers

    def to_json(self) -> dict[str, object]:
        default_type = "server_error" if self.status >= 500 else "invalid_request_error"
        error_type = _ERROR_TYPES.get(self.status, default_type)
        return {"error": {"message": str(self), "type": error_type, "param": self.param, "code": self.code}}


def to_api_error(error: BaseException) -> ApiError:
    """Return the error to send to the client. Only unexpected exceptions are logged."""
    match error:
        case ApiError():
            return error
        case UsageError():
            return ApiError(400, "usage_error", str(error))
        case ContextError():
            return ApiError(400, "context_length_exceeded", str(error))
        case LibraryError():
            return ApiError(400, "library_error", str(error))
        case LocalthoughtError():
            return ApiError(500, "model_error", str(error))
        case RequestValidationError():
            return _convert_validation_error(error)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            message = f"{error.detail}. /openapi.json describes the routes."
            return ApiError(error.status_code, code, message, headers=error.headers)
        case CancelledError():
            return ApiError(503, "shutting_down", "The server is shutting down.")
    _log_traceback(error)
    return ApiError(500, "internal_error", f"Internal error in localthought: {error!r}")


def _convert_validation_error(error: RequestValidationError) -> ApiError:
    # A union field yields one error per member type. The intended member has the deepest location.
    detail = max(error.errors(), key=lambda item: (len(item["loc"]), not item["type"].endswith("_type")))
    if detail["type"] == "json_invalid":
        return ApiError(400, "invalid_json", f"The body is not valid JSON: {detail['ctx']['error']}.")
    location = map(str, detail["loc"][1:])
    param = ".".join(name for name in location if not _UNION_MEMBER_PATTERN.search(name)) or None
    return ApiError(400, "invalid_value", f"{param or 'The body'}: {detail['msg']}.", param=param)


def _log_traceback(error: BaseException) -> None:
    """Omit the exception message, which may contain a question, a passage or a file name."""
    frames = traceback.extract_tb(error.__traceback__, limit=-_MAX_LOGGED_FRAMES)
    stack = "".join(f"\n  {Path(frame.filename).name}:{frame.lineno} in {frame.name}" for frame in frames)
    logging.getLogger("localthought").error("A request failed with %s:%s", type(error).__name__, stack)
