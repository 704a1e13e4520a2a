"""The trace page, in Chromium."""

import itertools
import random
from dataclasses import asdict

import pytest
from playwright.sync_api import expect

from localthought.pages import trace_page, write_page
from localthought.trace import Node
from tests.pages.support import get_edge_endpoints, get_node_rects, get_normalized_text

QUOTE = "The agent must reply within 20 working days."
CITATION = {"path": "/leases/tilbury.pdf", "page": 3, "quote": QUOTE}
NODES = [
    Node(0, [], 0, "question", "Who replies?", evidence=[7]),
    Node(1, [0], 1, "thought", "The landlord.", "key fact", 0.91, "broad", [7]),
    Node(2, [0], 1, "thought", "Nobody.", "doubt", 0.12, shortcut="pruned", notes=["It scored too low."]),
    Node(3, [0], 1, "thought", "An agent.", "compare", 0.8, shortcut="supported"),
    Node(4, [1], 1, "correction", "It is the agent.", "key fact", evidence=[7]),
    Node(5, [4, 3], 1, "integration", "The agent replies."),
    Node(6, [5], 1, "answer", "The agent replies. It costs £5.", evidence=[7]),
]


def build_answer(nodes=NODES, **overrides):
    passage = {
        "id": 7,
        "title": "",
        "heading": "Consent",
        "text": f"Ask first. {QUOTE} Then wait.",
        "score": 1,
    }
    return {
        "question": "Who replies?",
        "answer": "The agent replies. It costs £5.",
        "method": "ratt",
        "model": "small",
        "abstained": False,
        "truncated": False,
        "citations": [CITATION],
        "sentences": [
            {"text": "The agent replies.", "supported": True, "score": 0.9, "citations": [CITATION]},
            {"text": "It costs £5.", "supported": False, "score": 0.1, "citations": []},
        ],
        "coverage": {"passages_read": 1, "passages": 1200, "files_read": 1, "files": 5},
        "passages": [passage | {"path": CITATION["path"], "page": 3}],
        "trace": {"nodes": [asdict(node) for node in nodes]},
        "stats": {"prompt_tokens": 900, "cached_tokens": 500, "generated_tokens": 40, "seconds": 1.5},
    } | overrides


@pytest.fixture
def trace_page_factory(page_factory, tmp_path):
    def open_trace_page(*answers, labels=(), fragment="", **options):
        write_page(tmp_path / "trace.html", trace_page(answers, labels))
        return page_factory((tmp_path / "trace.html").as_uri() + fragment, offline=True, **options)

    return open_trace_page


def test_card_shows_strategy_score_evidence_and_pruning_reason(trace_page_factory):
    page = trace_page_factory(build_answer())

    card = get_normalized_text(page.locator('[data-node="1"]'))
    assert card == "key fact #1 from #0 The landlord. 0.91 broad search P1 tilbury.pdf, page 3"
    assert "pruned" in page.inner_text(".dropped.node")
    assert "It scored too low." in page.inner_text(".dropped.node")
    rects = get_node_rects(page)
    assert rects[1]["top"] == rects[2]["top"] == rects[3]["top"]
    assert rects[4]["left"] == rects[1]["left"]
    expect(page.locator(".tree path")).to_have_count(7)
    page.click('[data-node="4"] .chip')
    assert "tilbury.pdf, page 3" in page.inner_text("dialog")
    assert page.errors == page.requests == []


def test_sentences_have_markers_and_quotes_are_highlighted(trace_page_factory):
    page = trace_page_factory(build_answer())

    assert page.inner_text(".reply") == "The agent replies.✓1 It costs £5.✗2"
    assert page.inner_text(".check blockquote") == f"Ask first. {QUOTE} Then wait."
    assert page.inner_text(".check mark") == QUOTE
    assert "Passages 1 of 1,200 1 of 5 files" in get_normalized_text(page.locator(".stats"))
    assert page.locator(".open-file").count() == 0
    page.click(".sentence.negative")
    assert "not supported" in page.inner_text(":focus")


def test_citation_from_mail_resolves_to_its_own_message(trace_page_factory):
    headers = {
        "sender": "Orla <o@x.org>",
        "date": "2031-03-03T09:00:00",
        "subject": "Kiln",
        "recipients": None,
    }
    citation, [passage] = CITATION | headers, build_answer()["passages"]
    sentence = {"text": "The agent replies.", "supported": True, "score": 0.9, "citations": [citation]}
    passages = [passage | headers | {"id": 8, "sender": "Pavo"}, passage | headers]
    page = trace_page_factory(build_answer(citations=[citation], sentences=[sentence], passages=passages))
    assert page.inner_text(".check .location") == "tilbury.pdf, page 3, Orla <o@x.org>, 2031-03-03, “Kiln”"
    assert page.inner_text(".check .chip") == "P2"


def test_status_reports_abstention_and_answer_without_documents(trace_page_factory):
    page = trace_page_factory(
        build_answer(abstained=True, sentences=[], citations=[]),
        build_answer(passages=[], sentences=[], coverage=None),
    )
    assert "do not hold the answer" in page.inner_text("main")
    page.click("text=Next")
    expect(page.locator("main")).to_contain_text("the model's own memory")
    assert page.locator(".check").count() == 0


def test_document_and_model_text_is_escaped(trace_page_factory):
    text = "</script><!--<script><img src=x onerror=alert(1)><b>bold</b> $data \u2028 &amp;"

    def replace_strings(value):
        if isinstance(value, dict):
            return {key: replace_strings(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(replace_strings, value))
        return text if isinstance(value, str) else value

    page = trace_page_factory(replace_strings(build_answer()), build_answer(), labels=[text, "\udce9"])
    page.click(".passage-list summary")
    page.click('[data-node="1"] .title')

    assert page.text_content("h1") == page.text_content("dialog blockquote") == text
    assert page.locator("img, b").count() == 0
    assert page.locator("script").count() == 2
    assert page.errors == page.requests == []


def test_csp_blocks_html_injection_and_external_resources(trace_page_factory):
    page = trace_page_factory(build_answer())
    assert (
        page.evaluate("() => { try { document.body.innerHTML = '<b>' } catch (e) { return e.name } }")
        == "TypeError"
    )
    is_blocked = page.evaluate(
        """() => new Promise(resolve => {
            document.onsecuritypolicyviolation = event =>
                event.effectiveDirective == 'img-src' && resolve(true);
            Object.assign(new Image(), {src: 'beside.png', onerror: () => setTimeout(resolve, 500, false)});
        })"""
    )
    assert is_blocked


def build_random_tree(seed):
    rng = random.Random(seed)
    nodes = [Node(0, [], 0, "question", "Why?")]
    for node_id in range(1, rng.randint(2, 40)):
        parents = rng.sample(range(node_id), min(node_id, rng.choice([0, 1, 1, 1, 1, 3])))
        score = rng.choice([None, 0.5, float("nan")])
        kind = rng.choice(["custom", "vote"])
        nodes.append(Node(node_id, parents, node_id // 9, kind, "word " * node_id, score=score))
    return nodes


def is_overlapping(first, second):
    return all(
        max(first[start], second[start]) < min(first[end], second[end])
        for start, end in [("left", "right"), ("top", "bottom")]
    )


def test_layout_puts_children_below_parents_without_overlap(trace_page_factory):
    trees = list(map(build_random_tree, range(12)))
    page = trace_page_factory(*map(build_answer, trees), labels=list("abcdefghijkl"))
    for index, nodes in enumerate(trees):
        page.select_option("select", index=index)
        expect(page.locator(".node")).to_have_count(len(nodes))
        rects = get_node_rects(page)
        assert all(
            rects[parent_id]["bottom"] < rects[node.id]["top"] for node in nodes for parent_id in node.parents
        )
        assert not any(is_overlapping(*pair) for pair in itertools.combinations(rects.values(), 2))
    assert page.errors == page.requests == []


STREAM_NODES_SCRIPT = """async nodes => {
    const view = new AnswerView({method: "custom"});
    document.getElementById("content").replaceChildren(view.element);
    for (const node of nodes) {
        view.applyEvent({type: "added", node: {...node, text: ""}});
        if (node.id % 2) await new Promise(requestAnimationFrame);
        if (node.id === 3) document.querySelector('[data-node="3"] .title').focus({preventScroll: true});
        view.applyEvent({type: "text", id: node.id >> 1, text: " some more words"});
    }
}"""


def test_streaming_keeps_edges_attached_and_preserves_focus(trace_page_factory):
    page = trace_page_factory(build_answer(), viewport={"width": 1600, "height": 900})
    trees = (build_random_tree(seed)[:14] for seed in [0, 3, 4, 5, 6])
    for nodes in trees:
        page.evaluate(STREAM_NODES_SCRIPT, list(map(asdict, nodes)))
        endpoints, rects = get_edge_endpoints(page), get_node_rects(page)
        center_x = {node_id: rect["left"] + rect["width"] / 2 for node_id, rect in rects.items()}
        edges = [(parent_id, node.id) for node in nodes for parent_id in node.parents]
        assert len(endpoints) == len(edges)
        for parent_id, child_id in edges:
            expected = [
                center_x[parent_id],
                rects[parent_id]["bottom"],
                center_x[child_id],
                rects[child_id]["top"],
            ]
            assert pytest.approx(expected, abs=1) in endpoints
        assert page.inner_text(":focus").endswith("#3")
    assert page.errors == []


def test_wrapped_rows_show_parent_ids_instead_of_edges(trace_page_factory):
    page = trace_page_factory(
        build_answer([NODES[0], *(Node(node_id, [0], 1, "thought") for node_id in range(1, 7))])
    )
    for width, fits_one_row in (1600, True), (700, False):
        page.set_viewport_size({"width": width, "height": 900})
        assert (get_node_rects(page)[1]["top"] == get_node_rects(page)[6]["top"]) == fits_one_row
        assert page.locator("svg").is_visible() == fits_one_row
        assert (page.locator(".parents").first.bounding_box()["width"] < 2) == fits_one_row


def test_url_fragment_selects_answer(trace_page_factory):
    answers = [build_answer(question=f"Question {number}?") for number in range(3)]
    assert trace_page_factory(*answers, fragment="#2").inner_text("h1") == "Question 2?"
    assert trace_page_factory(*answers, fragment="#99").inner_text("h1") == "Question 0?"


def test_keyboard_navigates_tree_and_opens_node(trace_page_factory):
    page = trace_page_factory(build_answer())
    for key in *["Tab"] * 4, "ArrowDown", "ArrowRight", "Enter":
        page.keyboard.press(key)
    assert page.inner_text("dialog h2") == "#2 doubt"
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowUp")
    assert page.inner_text(":focus").split() == ["question", "#0"]


def test_layout_fits_narrow_viewport_and_follows_color_scheme(trace_page_factory):
    page = trace_page_factory(
        build_answer(question="x" * 300), viewport={"width": 320, "height": 600}, color_scheme="dark"
    )
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 320
    parents = page.locator('[data-node="5"] .parents')
    assert (parents.inner_text(), parents.bounding_box()["width"] > 50) == ("from #4, #3", True)

    def get_brightness():
        return page.evaluate("() => +getComputedStyle(document.body).backgroundColor.match(/\\d+/)")

    assert get_brightness() < 64
    page.emulate_media(color_scheme="light")
    assert get_brightness() > 192
