"""`localthought chat`: line input, slash commands and the read-answer loop."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
lazy from prompt_toolkit import PromptSession
lazy from prompt_toolkit.completion import NestedCompleter
lazy from prompt_toolkit.output import create_output
lazy from prompt_toolkit.shortcuts import CompleteStyle

from localthought.cli import inputs, options
from localthought.cli.terminal import OutputError, TerminalReporter, escape_control_characters, print_message
from localthought.errors import LocalthoughtError, UsageError
lazy from localthought.answer import Answer
lazy from localthought.cli import answer_view
lazy from localthought.conversation import Conversation, format_transcript
lazy from localthought.methods import METHODS
lazy from localthought.reasoner import Reasoner
lazy from localthought.system.files import write_private_file

# Arguments and description of each slash command. /NAME dispatches to ChatSession._handle_NAME.
_SLASH_COMMANDS = {
    "/method": ("[NAME|FILE.py]", "Show or change the method"),
    "/set": ("NAME VALUE", "Change a setting, as in /set top_k 8 or /set all true"),
    "/sources": ("", "Show the last answer's quotes, and the full passages that it was generated from"),
    "/trace": ("[FILE.html]", "Show the last answer's tree, or write a page with the tree of every turn"),
    "/save": ("FILE", "Write the conversation as text, or as messages if FILE ends in .json"),
    "/clear": ("", "Clear the conversation history"),
    "/help": ("", "Show this list"),
    "/exit": ("", "Exit, as Ctrl-D does. Ctrl-C only cancels an answer"),
}
# Matched against the whole line, because a question may start with a path such as /etc/hosts.
_SLASH_COMMAND_PATTERN = re.compile(r"/([a-z]+)(?:\s+(.*))?", re.IGNORECASE | re.DOTALL)


@click.command("chat", cls=options.VariadicDocsCommand)
@options.question_options
def command(
    context: Path | None, within: tuple[str, ...], trace: Path | None, as_json: bool, **settings: Any
) -> None:
    """Talk about your documents. The conversation is written to disk only on request."""
    if context == inputs.STDIN:
        raise UsageError("chat reads its questions from standard input. Pass a file to --context, not -.")
    trace_writer = answer_view.TracePageWriter(trace)
    settings["context"] = inputs.resolve_context(context)
    with Reasoner(reporter=TerminalReporter(), **settings) as reasoner:
        ChatSession(Conversation(reasoner, within=within), trace_writer, as_json).run_loop()


def _prompt_lines(conversation: Conversation) -> Iterator[str]:
    """Yield non-blank lines from a line editor with completion. Its history is kept only in memory."""
    completions = dict.fromkeys(_SLASH_COMMANDS) | {"/method": set(METHODS)}
    session: PromptSession[str] = PromptSession(
        completer=NestedCompleter.from_nested_dict(completions),
        complete_while_typing=False,
        complete_style=CompleteStyle.READLINE_LIKE,
        output=create_output(sys.stderr),
    )
    while True:
        try:
            line = session.prompt([("", "\n"), ("bold ansicyan", f"{conversation.settings.method}> ")])
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if line := line.strip():
            yield line


class ChatSession:
    """Processes lines until /exit or end of input. An error in one turn does not end the session."""

    def __init__(
        self, conversation: Conversation, trace_writer: answer_view.TracePageWriter, as_json: bool
    ) -> None:
        self._conversation = conversation
        self._trace_writer = trace_writer
        self._as_json = as_json
        self._is_interactive = inputs.get_stdin().isatty() and sys.stderr and sys.stderr.isatty()
        if self._is_interactive:
            self._lines = _prompt_lines(conversation)
        else:
            self._lines = inputs.read_lines(inputs.get_stdin(), inputs.STDIN_NAME)
        self._saved_paths: set[Path] = set()
        self._failure_count = 0
        self._should_exit = False

    def run_loop(self) -> None:
        if self._is_interactive:
            print_message("Ask a question. /help lists the commands, and Ctrl-D exits.", style="dim")
        while not self._should_exit and (line := next(self._lines, None)):
            # A second Ctrl-C can arrive while the first is being reported.
            with suppress(KeyboardInterrupt):
                self._process_line(line)
        if self._failure_count and not self._is_interactive:
            raise LocalthoughtError(f"Input lines that failed: {self._failure_count:,}.")

    def _process_line(self, line: str) -> None:
        try:
            if match := _SLASH_COMMAND_PATTERN.fullmatch(line):
                self._dispatch_command(match[1].lower().replace("quit", "exit"), match[2] or "")
                return
            ask, stream = partial(self._conversation.ask, line), not self._conversation.settings.short
            with self._trace_writer as writer:
                writer.add_answer(answer_view.ask_and_print(ask, as_json=self._as_json, stream=stream))
        except KeyboardInterrupt:
            print_message("Stopped. The conversation is kept.", style="yellow")
        except OutputError, BrokenPipeError:
            raise
        except Exception as error:
            self._failure_count += 1
            outcome = error if isinstance(error, LocalthoughtError) else LocalthoughtError(repr(error))
            answer_view.print_outcome(line, outcome, self._as_json)

    def _dispatch_command(self, name: str, argument: str) -> None:
        if f"/{name}" not in _SLASH_COMMANDS:
            raise UsageError(f"Unknown command /{name}. The commands are: {', '.join(_SLASH_COMMANDS)}.")
        getattr(self, f"_handle_{name}")(argument.strip("\"'"))

    def _handle_method(self, name: str) -> None:
        if name:
            self._conversation.change(method=name)
        choices = "" if name else f" The methods are: {', '.join(METHODS)}."
        print_message(f"The method is {self._conversation.settings.method}.{choices}")

    def _handle_set(self, argument: str) -> None:
        if len(parts := argument.split(maxsplit=1)) != 2:
            raise UsageError(f"/set requires NAME and VALUE, as in /set top_k 8, got {argument!r}.")
        name = parts[0].replace("-", "_")
        self._conversation.change(**{name: parts[1]})
        print_message(f"{name} is {getattr(self._conversation.settings, name)}.")

    def _handle_sources(self, _: str) -> None:
        answer = self._require_answers()[-1]
        answer_view.print_sources(answer)
        answer_view.print_passages(answer)

    def _handle_trace(self, filename: str) -> None:
        if not filename:
            answer_view.print_tree(self._require_answers()[-1])
            return
        with answer_view.TracePageWriter(Path(filename).expanduser()) as writer:
            for answer in self._require_answers():
                writer.add_answer(answer)

    def _handle_save(self, filename: str) -> None:
        if not filename:
            raise UsageError("/save requires FILE, as in /save notes.txt.")
        self._require_answers()
        path = Path(filename).expanduser()
        if path.exists() and path.resolve() not in self._saved_paths:
            raise UsageError(f"{path} exists, and /save does not overwrite it. Choose another file name.")
        as_json = path.suffix.lower() == ".json"
        text = format_transcript(self._conversation.turns, as_json=as_json)
        write_private_file(path, text if as_json else escape_control_characters(text))
        self._saved_paths.add(path.resolve())
        print_message(f"The conversation is in {path}.")

    def _handle_clear(self, _: str) -> None:
        self._conversation.clear()
        self._saved_paths.clear()
        if self._is_interactive:
            self._lines = _prompt_lines(self._conversation)  # Discards the line editor's history too.
        print_message("The conversation history is cleared.")

    def _handle_help(self, _: str) -> None:
        for name, (arguments, description) in _SLASH_COMMANDS.items():
            print_message(f"{f'{name} {arguments}':<24}{description}")

    def _handle_exit(self, _: str) -> None:
        self._should_exit = True

    def _require_answers(self) -> list[Answer]:
        if answers := [turn.answer for turn in self._conversation.turns if turn.answer]:
            return answers
        raise UsageError("There is no answer yet. Ask a question first.")
