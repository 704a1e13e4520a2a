"""Continuous batching: each step admits waiting requests, decodes one batch and dispatches the logits."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from localthought.engine.backend import Backend, Logits, SequenceInput
from localthought.engine.cache import PrefixCache, PrefixMatch, Slot, get_common_prefix_length
from localthought.engine.protocol import Usage
from localthought.engine.speculation import Draft, Drafter, TokenHistory
from localthought.errors import ContextError


@dataclass(eq=False)
class Request:
    prompt: list[int]
    max_tokens: int
    sample_token: Callable[[Logits], int | None]
    """Called once per reply position, at most `max_tokens` times. Returning None finishes the request."""
    usage: Usage = field(default_factory=Usage)
    error: Exception | None = None

    @property
    def max_cells(self) -> int:
        # The reply's last token is never decoded.
        return len(self.prompt) + self.max_tokens - 1


@dataclass(eq=False)
class _SequenceState:
    request: Request
    slot: Slot
    history: TokenHistory
    pending_tokens: list[int]
    """Known tokens that are not decoded yet: the remainder of the prompt, then the last sampled token."""
    pause_position: int | None = None
    draft: Draft = field(default_factory=Draft)

    @property
    def is_prefilling(self) -> bool:
        return len(self.slot.tokens) < len(self.request.prompt)

    @property
    def reserved_cells(self) -> int:
        return self.request.max_cells - len(self.slot.tokens)


class Scheduler:
    def __init__(self, backend: Backend, drafter: Drafter | None = None) -> None:
        self.cache = PrefixCache(backend)
        self._backend = backend
        self._limits = backend.limits
        self._drafter = drafter if backend.limits.can_rewind else None
        self._waiting: list[Request] = []
        self._running: list[_SequenceState] = []
        self._should_admit = False
        self._step_number = 0

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._running)

    def submit_request(self, request: Request) -> None:
        if not request.prompt or request.max_cells > self._limits.pool_size:
            raise ContextError(
                f"A prompt of {len(request.prompt):,} tokens with max_tokens={request.max_tokens:,} "
                f"cannot run in a KV pool of {self._limits.pool_size:,} tokens (--pool-size)."
            )
        request.usage.prompt_tokens = len(request.prompt)
        self._waiting.append(request)
        self._should_admit = True

    def cancel_request(self, request: Request) -> None:
        """Does nothing if `request` has finished."""
        if request in self._waiting:
            self._waiting.remove(request)
            self._should_admit = True
        for state in [state for state in self._running if state.request is request]:
            self._finish_sequence(state)

    def step(self) -> list[Request]:
        """Decode one batch, and return the requests that finished in it."""
        start_time = time.perf_counter()
        if self._should_admit:
            self._admit_requests()
        batch = self._plan_batch()
        self._step_number += 1
        for state, item in batch.items():
            self.cache.append_tokens(state.slot, item.tokens)
            state.request.usage.batches[self._step_number] = len(batch)
        try:
            logits = self._backend.decode_batch(list(batch.values()))
        except Exception as error:
            # The backend may have stored part of the batch, so the state of all its sequences is invalid.
            for state in batch:
                state.request.error = error
                self.cache.rewind_slot(state.slot, 0)
            return [self._finish_sequence(state) for state in batch]

        finished, offset = [], 0
        for state, item in batch.items():
            if not self._advance_sequence(state, item, logits[offset : offset + item.output_count]):
                finished.append(self._finish_sequence(state))
            offset += item.output_count
        token_seconds = (time.perf_counter() - start_time) / sum(len(item.tokens) for item in batch.values())
        for state, item in batch.items():
            state.request.usage.seconds += token_seconds * len(item.tokens)
        return finished

    def _admit_requests(self) -> None:
        """Start waiting requests in FIFO order. Each reserves `max_cells`, so none is ever preempted."""
        self._should_admit = False
        for state in self._running:
            state.pause_position = None
        # One sequence id is reserved for the idle slot that is the source of a fork.
        free_slot_count = self._limits.max_sequences - 1 - len(self._running)
        for request in self._waiting[:free_slot_count]:
            # The last token is always decoded, because its logits are required.
            reusable_tokens = request.prompt[:-1]
            match = self.cache.find_longest_prefix(reusable_tokens)
            if self._defer_for_prefix(reusable_tokens, match):
                continue
            committed_cells = self.cache.active_cells + sum(state.reserved_cells for state in self._running)
            required_cells = self.cache.count_evictable_cells(match) + request.max_cells - match.length
            if committed_cells + required_cells > self._limits.pool_size:
                break
            self._waiting.remove(request)
            request.usage.cached_tokens = match.length
            slot, pending_tokens = self.cache.acquire_slot(match), request.prompt[match.length :]
            self._running.append(_SequenceState(request, slot, TokenHistory(request.prompt), pending_tokens))

    def _defer_for_prefix(self, tokens: list[int], match: PrefixMatch) -> bool:
        """Return whether a running request is about to prefill a longer prefix of `tokens` than `match`."""
        for state in self._running:
            if state.is_prefilling:
                length = get_common_prefix_length(state.request.prompt, tokens)
                if length > max(match.length, len(state.slot.tokens)):
                    if not self._limits.can_rewind:
                        # Recurrent state can be forked only at its last position.
                        state.pause_position = min(length, state.pause_position or length)
                    return True
        return False

    def _plan_batch(self) -> dict[_SequenceState, SequenceInput]:
        """Fill the token budget with one token per decoding sequence, then prefill chunks, then drafts."""
        chunks: dict[_SequenceState, list[int]] = {}
        budget = self._limits.max_batch_tokens
        for state in sorted(self._running, key=lambda state: state.is_prefilling):
            max_length = state.pause_position - len(state.slot.tokens) if state.pause_position else budget
            if chunk := state.pending_tokens[: min(budget, max_length)]:
                chunks[state] = chunk
                budget -= len(chunk)

        if self._drafter:
            decoding = [state for state in chunks if not state.is_prefilling]
            sequences = [(state.history, state.reserved_cells - 1) for state in decoding]
            batch_tokens = self._limits.max_batch_tokens - budget
            draft_budget = min(budget, self._limits.max_outputs - len(chunks))
            drafts = self._drafter.propose_drafts(sequences, batch_tokens, draft_budget)
            for state, draft in zip(decoding, drafts, strict=True):
                state.draft = draft

        batch = {}
        for state, chunk in chunks.items():
            output_count = 1 + len(state.draft.tokens) if len(chunk) == len(state.pending_tokens) else 0
            slot, tokens = state.slot, chunk + state.draft.tokens
            batch[state] = SequenceInput(slot.sequence_id, len(slot.tokens), tokens, output_count)
        return batch

    def _advance_sequence(self, state: _SequenceState, item: SequenceInput, logits: Sequence[Logits]) -> bool:
        """Sample until a token differs from the draft. Return whether the request continues."""
        request, draft = state.request, state.draft
        if item.position < len(request.prompt):
            self._should_admit = True
        if not item.output_count:
            del state.pending_tokens[: len(item.tokens)]
            return True

        accepted_count, token, sampled_tokens = 0, None, []
        for row, draft_token in zip(logits, [*draft.tokens, None], strict=True):
            try:
                token = request.sample_token(row)
            except Exception as error:
                request.error, token = error, None
            if token is None:
                break
            state.history.append(token)
            sampled_tokens.append(token)
            if token != draft_token:
                break
            accepted_count += 1

        if self._drafter:
            self._drafter.update_acceptance(draft, sampled_tokens)
            request.usage.drafted_tokens += len(draft.tokens)
            request.usage.accepted_tokens += accepted_count
            self.cache.rewind_slot(state.slot, len(state.slot.tokens) - len(draft.tokens) + accepted_count)
        if token is None or not state.reserved_cells:
            return False
        state.pending_tokens = [token]
        return True

    def _finish_sequence(self, state: _SequenceState) -> Request:
        self._running.remove(state)
        self.cache.release_slot(state.slot)
        self._should_admit = True
        return state.request
