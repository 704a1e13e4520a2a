"""Renders messages as text, with the model's embedded Jinja template, a built-in one or a file."""

import json
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from localthought.engine.protocol import Message
from localthought.errors import ModelError, UsageError

_BUILTIN_TEMPLATES = {
    file.name.removesuffix(".jinja"): file for file in (resources.files(__package__) / "templates").iterdir()
}
_TEMPLATE_CHOICES = f"{', '.join(sorted(_BUILTIN_TEMPLATES))}, or the path of a Jinja file"
# Used as message content to detect the text that a template puts around each message.
_PLACEHOLDER = "Zq7probe"
# The current date would make runs irreproducible, and a fixed date would mislead the model.
_DATE_TEXT = "unknown"
# A Unicode noncharacter, which is in message content only during rendering.
_MASK = "\ufdd0"


def load_template_source(name: str | None, embedded_source: str | None, model_path: Path) -> str:
    if name is None:
        if not embedded_source:
            raise ModelError(
                f"{model_path.name} has no chat template. "
                f"Set --template to the one that it was trained with: {_TEMPLATE_CHOICES}."
            )
        return embedded_source
    if name in _BUILTIN_TEMPLATES:
        return _BUILTIN_TEMPLATES[name].read_text(encoding="utf-8")
    try:
        return Path(name).read_text(encoding="utf-8-sig", errors="replace")
    except PermissionError as error:
        raise UsageError(f"Cannot read the template {name!r}: {error.strerror}.") from error
    except OSError, ValueError:
        message = f"There is no template {name!r}. Set --template to one of: {_TEMPLATE_CHOICES}."
        raise UsageError(message) from None


class ChatTemplate:
    def __init__(self, source: str, bos_text: str, eos_text: str) -> None:
        self.source = source
        # A template is embedded in a downloaded file, so it is untrusted.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **_: json.dumps(value, ensure_ascii=False)
        environment.globals.update(
            bos_token=bos_text,
            eos_token=eos_text,
            enable_thinking=False,
            raise_exception=_raise_template_error,
            strftime_now=lambda _format: _DATE_TEXT,
        )
        # A `generation` block only defines the training loss mask. `if true` trims the same whitespace.
        source = re.sub(r"(\{%[-+]? *)generation(?= *[-+]?%\})", r"\1if true", source)
        source = re.sub(r"(\{%[-+]? *)endgeneration(?= *[-+]?%\})", r"\1endif", source)
        try:
            constants = [node.value for node in environment.parse(source).find_all(jinja2.nodes.Const)]
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            _raise_template_error(error)
        literals = {value.strip() for value in constants if isinstance(value, str)}
        self._literals = sorted(literal for literal in literals if re.search(r"\w.|.\w", literal))

        messages = [Message(role, _PLACEHOLDER) for role in ("system", "user", "assistant", "user")]
        try:
            # Some templates move the system message to the last turn, which would defeat prefix caching.
            text = self._render_jinja([Message("system", _PLACEHOLDER.upper()), *messages[1:]])
            self._has_system_role = _PLACEHOLDER.upper() in text.partition(_PLACEHOLDER)[0]
        except ModelError:
            self._has_system_role = False
        self._answer_prefix = ""
        self.delimiters = self.render_messages(messages).split(_PLACEHOLDER)
        """The text that the template puts before, between and after messages."""
        if len(self.delimiters) <= len(messages):
            _raise_template_error("it omits messages")

        # Some generation prompts end where the model selects either reasoning or answering.
        # The delimiter before an earlier reply contains the additional text that selects answering.
        before_reply, after_reply, generation_prompt = self.delimiters[-3:]
        suffix = before_reply[len(generation_prompt) :] if before_reply.startswith(generation_prompt) else ""
        self._answer_prefix = suffix.removesuffix(" ")
        self.delimiters[-1] += self._answer_prefix
        self.reply_separator = suffix.removeprefix(self._answer_prefix)
        """The text between the generation prompt and the reply: a space or the empty string."""
        self.reply_terminator = "".join(re.findall(r"\A\s*.*\S", after_reply))
        """The first non-blank line after a reply."""

    def render_messages(self, messages: Sequence[Message]) -> str:
        """Return the conversation, including the generation prompt."""
        if not messages or messages[-1].role != "user":
            raise UsageError("The last message of a prompt must have the role 'user'.")
        if messages[0].role == "system" and not self._has_system_role:
            system, first, *remaining = messages
            messages = [Message(first.role, f"{system.content}\n\n{first.content}"), *remaining]
        return self._render_jinja(messages) + self._answer_prefix

    def _render_jinja(self, messages: Sequence[Message]) -> str:
        turns = [{"role": turn.role, "content": self._mask_literals(turn.content)} for turn in messages]
        try:
            return self._template.render(messages=turns, add_generation_prompt=True).replace(_MASK, "")
        except Exception as error:
            # A template is a program, so it can raise any exception.
            _raise_template_error(error)

    def _mask_literals(self, content: str) -> str:
        """Prevent the template from matching its string literals in `content`.

        Templates treat some text as a directive: SmolLM3's enables reasoning on `/think`, and deletes it.
        """
        # Removing a mask that was in the input could join two fragments into a special token.
        content = content.replace(_MASK, "\N{REPLACEMENT CHARACTER}")
        for literal in self._literals:
            content = content.replace(literal, literal[0] + _MASK + literal[1:])
        return content


def _raise_template_error(cause: object) -> NoReturn:
    raise ModelError(f"The chat template failed: {cause}. Set --template to one of: {_TEMPLATE_CHOICES}.")
