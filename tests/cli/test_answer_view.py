"""Terminal rendering of trees, sources and progress."""

import io
from pathlib import Path
from types import SimpleNamespace

import pyte
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from localthought.answer import Coverage, Sentence
from localthought.cli import terminal
from localthought.cli.answer_view import AnswerView, print_sources, render_round
from localthought.grounding.citations import Citation
from localthought.library.types import Hit, Selection
from localthought.trace import Node, Trace


def render_lines(nodes, *earlier_nodes):
    return [line.plain for line in render_round(nodes, {node.id: node for node in earlier_nodes})]


def test_correction_is_nested_under_its_thought():
    assert render_lines(
        [
            Node(1, [0], 1, "thought", "A", "key fact", 0.9, "broad"),
            Node(2, [0], 1, "thought", "B", "doubt", 0.1, shortcut="pruned"),
            Node(3, [1], 1, "correction", "C", "key fact"),
            Node(4, [3], 1, "integration", "D"),
        ]
    ) == [
        "Round 1, broad search",
        "├─ key fact (0.90): A",
        "│  └─ corrected: C",
        "├─ doubt (0.10, pruned): B",
        "└─ integrated: D",
    ]


def test_round_with_several_parents_repeats_them():
    earlier_nodes = Node(1, [0], 1, "step", "A"), Node(2, [0], 1, "step", "B")
    nodes = [Node(3, [1], 2, "step", "C"), Node(4, [2], 2, "step", "D")]
    assert render_lines(nodes, *earlier_nodes) == [
        "Round 2",
        "├─ from: A",
        "│  └─ step: C",
        "└─ from: B",
        "   └─ step: D",
    ]


def test_linear_chain_is_not_indented():
    lines = render_lines([Node(id, [id - 1], 1, "analysis", "A") for id in range(1, 2000)])
    assert set(lines[1:-1]) == {"├─ analysis: A"}


@given(st.lists(st.lists(st.integers(0, 30), max_size=2), min_size=1, max_size=30))
def test_every_node_is_rendered_exactly_once(parent_lists):
    nodes = [
        Node(id, [parent % id for parent in parents], 1, "custom", str(id))
        for id, parents in enumerate(parent_lists, 1)
    ]
    assert sorted(int(line.split()[-1]) for line in render_lines(nodes)[1:]) == [node.id for node in nodes]


def test_sources_list_quotes_and_label_unsupported_sentences(capsys):
    quote = Citation(Path("lease.pdf"), 2, "The rent is\n£5.")
    sentences = [
        Sentence("In short:", None, None, []),
        Sentence("It is £5.", True, 0.9, [quote]),
        Sentence("It is paid daily.", False, 0.1, []),
    ]
    passages = [Hit(1, quote.path, 2, "", "", quote.quote, 0)]
    print_sources(
        SimpleNamespace(
            sentences=sentences,
            citations=[quote],
            passages=passages,
            abstained=False,
            selection=Selection(),
            coverage=Coverage(1, 1500, 1, 3),
        )
    )
    assert capsys.readouterr().out.splitlines() == [
        "",
        "Sources",
        "  1. It is £5.",
        "     lease.pdf, page 2",
        '       "The rent is £5."',
        "  2. NOT SUPPORTED: It is paid daily.",
        "",
        "Read 1 of 1,500 passages, in 1 of 3 files.",
    ]


def test_progress_bar_renders_below_tall_tree_and_is_erased(monkeypatch):
    output = io.StringIO()
    console = Console(file=output, force_terminal=True, width=100, height=12, _environ={"TERM": "xterm"})
    monkeypatch.setattr(terminal, "get_console", lambda: console)
    monkeypatch.setattr("sys.stdout", output)

    def read_screen():
        emulator = pyte.HistoryScreen(100, 12, history=1000)
        pyte.Stream(emulator).feed(output.getvalue().replace("\n", "\r\n"))
        scrollback = ["".join(row[column].data for column in range(100)) for row in emulator.history.top]
        return [line.strip() for line in (*scrollback, *emulator.display) if line.strip()]

    with AnswerView() as view:
        trace = Trace(view.handle_event)
        root = trace.add("question", [], 0)
        with terminal.TerminalReporter().track_progress("Reading", 30, "passages") as advance:
            for number in range(30):
                trace.add("analysis", [root], 1, text=str(number))
                advance(1)
            view._live.refresh()
            terminal.print_message("A note.")
            live_lines = read_screen()
        trace.append_text(trace.add("answer", [root], 1), "Done.")
    trace.add("answer", [root], 1, text="Too late.")

    assert live_lines[-2] == "└─ analysis: 29"
    assert "30 of 30 passages" in live_lines[-1]
    tree = [f"├─ analysis: {number}" for number in range(29)]
    assert read_screen() == ["A note.", "Round 1", *tree, "└─ analysis: 29", "Done."]
