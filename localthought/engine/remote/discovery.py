"""Detects a server's API dialect, its models and their context sizes."""

import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx2

from localthought.engine.remote import errors
from localthought.engine.remote.address import ServerAddress
from localthought.errors import LocalthoughtError, ModelError, UsageError

_MAX_TIMEOUT_SECONDS = 30
_MAX_NAMES_IN_ERROR = 20
_NO_REASONING_FIELDS = {"chat_template_kwargs": {"enable_thinking": False}}
# If these were omitted, the server would use the values in the model's generation_config.json.
_SAMPLING_FIELDS = {"top_k": -1, "repetition_penalty": 1.0}
_STREAM_USAGE_FIELDS = {"stream_options": {"include_usage": True, "continuous_usage_stats": True}}


@dataclass(frozen=True)
class Dialect:
    """The request fields that a server implementation receives in addition to OpenAI's."""

    fields: Mapping[str, Any] = field(default_factory=dict)
    stream_fields: Mapping[str, Any] = field(default_factory=dict)
    """These request token counts in every chunk, which an aborted stream would otherwise lack."""
    has_min_p: bool = False
    has_continuation: bool = False
    """Whether the server supports `continue_final_message`."""


OPENAI = Dialect()
OLLAMA = Dialect({"reasoning_effort": "none"})
VLLM = Dialect(
    _NO_REASONING_FIELDS | _SAMPLING_FIELDS, _STREAM_USAGE_FIELDS, has_min_p=True, has_continuation=True
)
LLAMA_CPP = Dialect(
    # The same sampler chain as the local `Sampler`, which excludes the server's default top-k and penalties.
    {"samplers": ["temperature", "min_p", "top_p"], "cache_prompt": True, "reasoning_budget_tokens": 0}
    | _NO_REASONING_FIELDS,
    {"timings_per_token": True},
    has_min_p=True,
    has_continuation=True,
)
# Keyed by `owned_by` in the response of /models.
_DIALECTS_BY_OWNER = {"llamacpp": LLAMA_CPP, "vllm": VLLM, "sglang": VLLM}


@dataclass(frozen=True)
class ServedModel:
    name: str
    address: ServerAddress
    served_name: str
    """The model that handles the requests: a llama-server with one model accepts any name."""
    context_size: int | None = field(compare=False)
    dialect: Dialect = field(compare=False)
    fingerprint: tuple[object, ...] = ()
    """The server's metadata of the weights, which detects a different model under the same name."""


def discover_model(address: ServerAddress, name: str | None, timeout: float) -> ServedModel:
    """Return the model `name`, or the server's only model if `name` is None."""
    with httpx2.Client(**address.build_client_options(min(timeout, _MAX_TIMEOUT_SECONDS))) as client:
        try:
            cards = _fetch_model_cards(client, address)
        except errors.RequestRejectedError:
            # Some gateways have no /models route, but still serve completions.
            if not name:
                raise
            cards = {}
        name = name or _get_single_model_name(list(cards), address)
        first_card = next(iter(cards.values()), {})
        dialect = _DIALECTS_BY_OWNER.get(str(first_card.get("owned_by")), OPENAI)
        card = cards.get(name, first_card if dialect is LLAMA_CPP and len(cards) == 1 else {})
        metadata = card["meta"] if isinstance(card.get("meta"), dict) else {}
        context_size = metadata.get("n_ctx") or card.get("max_model_len")

        with suppress(LocalthoughtError), errors.translate_parse_errors(address):
            if not context_size and dialect is LLAMA_CPP:
                properties = _fetch_json(client, address, f"{address.root_url}/props", model=name)
                context_size = properties["default_generation_settings"]["n_ctx"]
            elif not context_size and dialect is OPENAI:
                context_size = card.get("context_length")
                loaded_models = _fetch_json(client, address, f"{address.root_url}/api/ps")["models"]
                # Only Ollama has this route. It reports a context size only for a loaded model.
                dialect = OLLAMA
                context_sizes = {model["name"]: model.get("context_length") for model in loaded_models}
                context_size = context_sizes.get(name) or context_sizes.get(f"{name}:latest")
    fingerprint = (card.get("root"), metadata.get("n_params"), metadata.get("size"))
    context_size = context_size if isinstance(context_size, int) and context_size > 0 else None
    return ServedModel(name, address, card.get("id", name), context_size, dialect, fingerprint)


def _fetch_model_cards(client: httpx2.Client, address: ServerAddress) -> dict[str, dict[str, Any]]:
    attempts = itertools.count()
    while True:
        try:
            with errors.translate_parse_errors(address):
                cards = _fetch_json(client, address, f"{address.url}/models")["data"]
                return {str(card["id"]): card for card in cards or ()}
        except errors.TransientError as error:
            # Retry an error status, as from a server that is loading its model, but not a connection error.
            if error.__cause__:
                raise
            time.sleep(error.get_retry_delay(next(attempts)))


def _fetch_json(client: httpx2.Client, address: ServerAddress, url: str, **query: str) -> Any:
    """Call this inside `translate_parse_errors`, because the body may not be JSON."""
    with errors.translate_http_errors(address, client.timeout.read):
        response = client.get(url, params=query)
    errors.check_status(response, address)
    return response.json()


def _get_single_model_name(names: list[str], address: ServerAddress) -> str:
    if not names:
        raise ModelError(f"The server at {address.url} lists no models. Load one on it, or set --model.")
    if names[1:]:
        choices = ", ".join(names[:_MAX_NAMES_IN_ERROR]) + (", ..." if names[_MAX_NAMES_IN_ERROR:] else ".")
        raise UsageError(f"The server at {address.url} has several models. Set --model to one of: {choices}")
    return names[0]
