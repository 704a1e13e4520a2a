"""Renders an answer: the live trace tree on stderr, the text and sources on stdout, and the --trace page."""

import sys
import textwrap
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

lazy from rich.console import Group
lazy from rich.live import Live
lazy from rich.text import Text

from localthought.cli import terminal
from localthought.cli.terminal import escape_control_characters, print_json, print_message, print_result
from localthought.errors import LocalthoughtError
lazy from localthought import pages
lazy from localthought.answer import Answer
lazy from localthought.grounding.citations import Citation
lazy from localthought.library.types import Hit
lazy from localthought.system.files import check_output_path
lazy from localthought.trace import Event, Node

_KIND_LABELS = {"correction": "corrected", "integration": "integrated"}
_MAX_NODE_TEXT_CHARS = 400
_MAX_LISTED_LOCATIONS = 8
_RESERVED_PROGRESS_ROWS = 4
# With --all, a round can have a node for every chunk of a library, and it is redrawn many times a second.
_MAX_LIVE_NODES = 256


class AnswerView:
    """Streams one answer. rich nests live displays, so progress bars appear below the current round."""

    def __init__(self, *, stream: bool = True) -> None:
        self._is_streaming = stream
        self._nodes_by_id: dict[int, Node] = {}
        self._round_nodes: list[Node] = []
        self._printed_text = ""
        self._needs_newline = self._is_closed = False
        # Events come from the engine thread, and can still arrive just after Ctrl-C.
        self._lock = threading.Lock()
        self._live = Live(
            console=terminal.get_console(),
            get_renderable=self._render_current_round,
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def __enter__(self) -> Self:
        if terminal.get_console().is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            self._live.stop()
            self._end_line()

    def handle_event(self, event: Event) -> None:
        with self._lock:
            if self._is_closed:
                return
            if event.type == "added":
                self._add_node(event.node)
            elif event.node.kind == "answer" and self._is_streaming:
                if event.type == "text":
                    self._write_text(event.text)
                elif sys.stdout.isatty():
                    # A progress bar may follow, and would erase the line that it starts on.
                    self._end_line()

    def print_remainder(self, answer: Answer) -> None:
        """Print the text that was not streamed, the sources and the statistics."""
        self._flush_round()
        if not answer.text.startswith(self._printed_text.rstrip()):
            self._end_line()
            self._printed_text = ""
        self._write_text(answer.text[len(self._printed_text) :])
        self._end_line()
        print_sources(answer)
        _print_statistics(answer)

    def _add_node(self, node: Node) -> None:
        self._nodes_by_id[node.id] = node
        if self._round_nodes and (node.kind == "answer" or node.round != self._round_nodes[-1].round):
            self._flush_round()
        if node.kind == "answer":
            if node.text and self._is_streaming:
                self._write_text(node.text)
        elif node.kind != "question":
            self._round_nodes.append(node)

    def _write_text(self, text: str) -> None:
        self._live.stop()
        if text:
            self._printed_text += text
            self._needs_newline = True
            print_result(text, end="")

    def _end_line(self) -> None:
        if self._needs_newline:
            self._needs_newline = False
            print_result("")

    def _render_current_round(self) -> Group:
        row_count = max(terminal.get_console().height - _RESERVED_PROGRESS_ROWS, 1)
        return Group(*render_round(self._round_nodes[-_MAX_LIVE_NODES:], self._nodes_by_id)[-row_count:])

    def _flush_round(self) -> None:
        lines, self._round_nodes = render_round(self._round_nodes, self._nodes_by_id), []
        if lines:
            self._end_line()
            _print_tree_lines(lines)


class TracePageWriter:
    """Validates `path` on construction, and writes on each context exit, after the answers are printed."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._answers: list[dict[str, Any]] = []
        self._written_count = 0
        if path:
            check_output_path(path, pages.HTML_SUFFIXES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._path and len(self._answers) > self._written_count:
            pages.write_page(self._path, pages.trace_page(self._answers))
            self._written_count = len(self._answers)
            print_message(f"The trace is in {self._path}.", style="dim")

    def add_answer(self, answer: Answer) -> None:
        if self._path:
            self._answers.append(answer.to_json())


def ask_and_print(ask: Callable[..., Answer], *, as_json: bool, stream: bool) -> Answer:
    """`ask` has every argument bound except the optional `on_event`."""
    if as_json:
        answer = ask()
        print_json(answer.to_json())
        return answer
    with AnswerView(stream=stream) as view:
        answer = ask(on_event=view.handle_event)
        view.print_remainder(answer)
    return answer


def print_outcome(question: str, outcome: Answer | LocalthoughtError, as_json: bool) -> None:
    """Print the answer or error for one question of a batch or chat."""
    if isinstance(outcome, LocalthoughtError):
        print_message(f"Error: {outcome}", style="red")
        if as_json:
            print_json({"question": question, "error": str(outcome)})
    elif as_json:
        print_json(outcome.to_json())
    else:
        print_result(question, style="bold")
        print_result(outcome.text)
        print_sources(outcome)
        _print_statistics(outcome)
        print_result("")


def print_sources(answer: Answer) -> None:
    """Print each verified sentence with its quotes, then the coverage."""
    verified = [sentence for sentence in answer.sentences if sentence.supported is not None]
    if verified:
        print_result("\nSources", style="bold")
    for number, sentence in enumerate(verified, 1):
        label, text = f"{number}. " if verified[1:] else "", _collapse_whitespace(sentence.text)
        if not sentence.supported:
            print_result(f"  {label}NOT SUPPORTED: {text}", style="bold red")
        elif label:
            print_result(f"  {label}{text}")
        indent = " " * (2 + len(label))
        for location, citations in groupby(sentence.citations, _format_location):
            print_result(indent + location, style="cyan")
            for citation in citations:
                print_result(f'{indent}  "{_collapse_whitespace(citation.quote)}"')

    if not answer.abstained and not answer.passages:
        print_message("\nNo documents were read: this is the model's own memory.", style="yellow")
    elif not answer.abstained and not answer.citations:
        print_result("\nNo sentence of the documents supports this answer. The model read", style="bold")
        locations = list(dict.fromkeys(map(_format_location, _get_final_passages(answer))))
        for location in locations[:_MAX_LISTED_LOCATIONS]:
            print_result(f"  {location}", style="cyan")
        if omitted := locations[_MAX_LISTED_LOCATIONS:]:
            print_result(f"  and {len(omitted):,} more")
    if answer.selection:
        print_result(f"\n{answer.selection.format_summary()}", end="")
    if coverage := answer.coverage:
        print_result(
            f"\nRead {coverage.passages_read:,} of {_format_count(coverage.passages, 'passage')}, "
            f"in {coverage.files_read:,} of {_format_count(coverage.files, 'file')}."
        )


def print_passages(answer: Answer) -> None:
    for passage in _get_final_passages(answer):
        print_result(f"\n{_format_location(passage)}", style="cyan")
        print_result(textwrap.indent(passage.text, "  "))


def _print_statistics(answer: Answer) -> None:
    for note in answer.trace[-1].notes:
        print_message(note, style="yellow")
    if answer.truncated:
        print_message("The answer was truncated at its token limit.", style="yellow")
    stats = answer.stats
    print_message(
        f"{answer.method} on {answer.model}, {stats.seconds:.1f} s: {stats.prompt_tokens:,} prompt tokens "
        f"({stats.cached_tokens:,} cached), {stats.generated_tokens:,} generated",
        style="dim",
    )


def _get_final_passages(answer: Answer) -> list[Hit]:
    """Return the answer node's evidence, or all passages if it has none."""
    evidence_ids = answer.trace[-1].evidence
    return [passage for passage in answer.passages if passage.id in evidence_ids] or answer.passages


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_location(source: Citation | Hit) -> str:
    path = source.path.relative_to(Path.cwd()) if source.path.is_relative_to(Path.cwd()) else source.path
    page = f", page {source.page}" if source.page else ""
    return f"{path}{page}{source.format_mail_suffix()}"


def print_tree(answer: Answer) -> None:
    """Print a completed trace, then the notes of its nodes."""
    nodes_by_id = {node.id: node for node in answer.trace}
    for _, round_nodes in groupby(answer.trace[1:], lambda node: node.round):
        _print_tree_lines(render_round(list(round_nodes), nodes_by_id))
    for note in (note for node in answer.trace for note in node.notes):
        print_message(note, style="dim")


def _print_tree_lines(lines: list[Text]) -> None:
    terminal.get_console().print(Group(*lines, Text()), soft_wrap=False)


def render_round(nodes: Sequence[Node], nodes_by_id: Mapping[int, Node]) -> list[Text]:
    """Return a heading and one line per node. `nodes_by_id` supplies the parents from earlier rounds."""
    if not nodes:
        return []
    children, round_ids = _build_display_tree(nodes, nodes_by_id), {node.id for node in nodes}

    def render_subtree(parent_id: int | None, indent: str) -> Iterator[Text]:
        for node in children[parent_id]:
            connector, child_indent = ("└─", "   ") if node is children[parent_id][-1] else ("├─", "│  ")
            yield _render_node(indent + connector, node, is_repeated=node.id not in round_ids)
            yield from render_subtree(node.id, indent + child_indent)

    level = next((f", {escape_control_characters(node.level)} search" for node in nodes if node.level), "")
    heading = [Text(f"Round {nodes[0].round}{level}", "bold")] if nodes[0].round else []
    return [*heading, *render_subtree(None, "")]


def _build_display_tree(
    nodes: Sequence[Node], nodes_by_id: Mapping[int, Node]
) -> defaultdict[int | None, list[Node]]:
    """Map each node id (None for the top level) to the nodes nested under it. A linear chain stays flat."""
    child_counts = Counter(node.parents[0] for node in nodes if len(node.parents) == 1)
    round_ids = {node.id for node in nodes}
    # If the round continues from several earlier nodes, repeat them to show each child's parent.
    roots = [nodes_by_id[id] for id in child_counts if id not in round_ids and id in nodes_by_id]
    children = defaultdict[int | None, list[Node]](list, {None: roots if len(roots) > 1 else []})
    display_parents: dict[int, int | None] = {node.id: None for node in children[None]}
    branch_ids = set(display_parents)
    for node in nodes:
        parent_id = node.parents[0] if len(node.parents) == 1 else None
        if parent_id is not None and child_counts[parent_id] > 1:
            branch_ids.add(node.id)
        if parent_id is None or parent_id not in display_parents or node.kind == "integration":
            display_parents[node.id] = None
        else:
            is_nested = parent_id in branch_ids or node.id in branch_ids or node.kind == "correction"
            display_parents[node.id] = parent_id if is_nested else display_parents[parent_id]
        children[display_parents[node.id]].append(node)
    return children


def _render_node(prefix: str, node: Node, *, is_repeated: bool) -> Text:
    label = "from" if is_repeated else _KIND_LABELS.get(node.kind) or node.strategy or node.kind
    annotation = ", ".join(filter(None, ["" if node.score is None else f"{node.score:.2f}", node.shortcut]))
    line = Text.assemble(
        (f"{prefix} ", "dim"),
        (escape_control_characters(label), "cyan"),
        (f" ({annotation})" if annotation else "", "dim"),
        f": {escape_control_characters(_collapse_whitespace(node.text[:_MAX_NODE_TEXT_CHARS]))}",
        no_wrap=True,
        overflow="ellipsis",
    )
    if is_repeated or node.shortcut in ("merged", "pruned"):
        line.stylize("dim")
    return line
