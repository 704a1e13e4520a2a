"""The built-in methods and their requirements, and the loading of user-defined methods."""

import functools
import inspect
import sys
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from typing import Literal

from localthought.errors import LocalthoughtError, UsageError
from localthought.methods.baselines import run_compress, run_cot, run_cot_sc, run_io, run_rag
from localthought.methods.core.answering import get_answer_format
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.core.prompts import PromptBuilder
from localthought.methods.core.templates import load_prompts
from localthought.methods.rat import run_rat
from localthought.methods.ratt.method import run_ratt
from localthought.methods.ratt.state import get_disabled_parts
from localthought.methods.thot.method import read_all_passages, run_thot
from localthought.methods.tot import run_tot
from localthought.settings import Settings
from localthought.trace import Node

type MethodFunction = Callable[[Inquiry], Awaitable[Node]]

_SIGNATURE = "`async def method(inquiry)`"


@dataclass(frozen=True)
class Method:
    function: MethodFunction
    library: Literal["unused", "optional", "required"] = "optional"
    chunks_history: bool = False
    """Whether it can read a history that exceeds the context window."""
    needs_whole_context: bool = False
    """Whether a question's context must fit its last prompt."""

    async def run(self, inquiry: Inquiry) -> Node:
        context, name = inquiry.resolved.context, inquiry.settings.method
        if context and self.library == "unused":
            raise UsageError(f"{name} reads nothing, so it cannot take a context. thot can.")
        if not self.chunks_history:
            half_window = inquiry.model.context_size // 2
            inquiry = inquiry.truncate_history(PromptBuilder.build_base_prompt, half_window)
        if context and self.needs_whole_context:
            # Reject a context that is too long before any step is generated.
            answer_format = get_answer_format(inquiry, has_passages=True)
            inquiry = answer_format.fit_history(inquiry, context)
            answer_format.fit_prompt(inquiry, inquiry.root, context)
        return await self.function(inquiry)


METHODS = {
    "ratt": Method(run_ratt, needs_whole_context=True),
    "thot": Method(run_thot, chunks_history=True),
    "rag": Method(run_rag, library="required"),
    "io": Method(run_io, library="unused"),
    "compress": Method(run_compress, library="required"),
    "cot": Method(run_cot, needs_whole_context=True),
    "cot-sc": Method(run_cot_sc, needs_whole_context=True),
    "tot": Method(run_tot, needs_whole_context=True),
    "rat": Method(run_rat, needs_whole_context=True),
}
READ_ALL = Method(read_all_passages, library="required")


def check_settings(settings: Settings) -> None:
    """Validate the settings that only methods interpret, before any of them runs."""
    if settings.reading not in ("plain", "thot"):
        raise UsageError(f"reading must be plain or thot, got {settings.reading!r}.")
    get_disabled_parts(settings)
    load_prompts(settings)


def find_method(method: str | MethodFunction) -> Method:
    """`method` is a built-in name, the path of a Python file, or a function."""
    if not isinstance(method, str):
        return Method(_wrap_function(method, getattr(method, "__name__", repr(method))))
    if method.lower().endswith(".py"):
        path = Path(method).expanduser().absolute()
        try:
            return Method(_load_method_file(path, path.read_bytes()))
        except OSError as error:
            raise UsageError(f"Cannot read the method in {path}: {error.strerror}.") from error
    if method not in METHODS:
        raise UsageError(
            f"There is no method {method!r}. The methods are: {', '.join(METHODS)}, or a .py file's path."
        )
    return METHODS[method]


def _wrap_function(function: object, name: str) -> MethodFunction:
    """Validate the signature of `function` now, and its result on each call."""
    if not inspect.iscoroutinefunction(function):
        raise UsageError(f"{name} is not a method. A method is a function like {_SIGNATURE}.")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise UsageError(f"{name} must take one argument, as in {_SIGNATURE}.") from None

    async def run_function(inquiry: Inquiry) -> Node:
        node = await function(inquiry)
        if not isinstance(node, Node):
            raise UsageError(
                f"{name} returned {type(node).__name__}, and not the answer's node. "
                "End it with `return await answer(inquiry, parent, passages)`."
            )
        return node

    return run_function


# Keyed by content, so that a file is executed once for all questions, and again after an edit.
@functools.lru_cache(maxsize=32)
def _load_method_file(path: Path, source: bytes) -> MethodFunction:
    name = f"localthought method {path}"
    # linecache warns when it reads a traceback's source from a module without a loader.
    module = module_from_spec(ModuleSpec(name, SourceFileLoader(name, str(path))))
    module.__file__ = str(path)
    # dataclasses looks up a class's module in sys.modules.
    sys.modules[name] = module
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise _translate_error(path, error) from error
    if not hasattr(module, "method"):
        raise UsageError(f"{path} has no method. It must define {_SIGNATURE}.")
    function = _wrap_function(module.method, f"`method` in {path}")

    async def run_function(inquiry: Inquiry) -> Node:
        try:
            return await function(inquiry)
        except LocalthoughtError:
            raise
        except (Exception, SystemExit) as error:
            raise _translate_error(path, error) from error

    return run_function


def _translate_error(path: Path, error: BaseException) -> UsageError:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    location = f"{path}, line {frames[-1].lineno}" if frames else path
    return UsageError(f"The method in {location} failed with {type(error).__name__}: {error}")
