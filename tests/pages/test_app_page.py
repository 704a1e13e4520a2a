"""The page of `serve`, in Chromium, against the real server and a real library."""

import asyncio
import html
import re
import select
import shutil
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect
from reportlab.pdfgen.canvas import Canvas

from localthought.errors import ModelError
from localthought.server import admission
from localthought.server.middleware import AccessPolicy
from tests.methods.scripted import get_prompt_text, get_step_name
from tests.pages.support import get_node_rects, get_normalized_text, wait_for_render
from tests.server.support import CONTRACTS, RENT_QUESTION, BlockingModel, run_test_server, wait_until

RENT_SENTENCE = "The rent for the Leeds office is £86,500 a year."
PARKING_SENTENCE = "The Bristol depot has twelve parking spaces."
THOUGHTS = " the landlord is Aire Valley.", " we need the yearly sum.", " nobody knows."
LOAD_IMAGE_SCRIPT = """src => new Promise(resolve => {
    Object.assign(new Image(), {src, onerror: () => resolve()});
    setTimeout(resolve, 5000);
})"""


class PausingModel(BlockingModel):
    """Streams the reply for `paused_step`, then blocks until `paused_step` changes."""

    paused_step = None

    async def generate(self, prompt, sampling, on_text=None):
        reply = await super().generate(prompt, sampling, on_text)
        self.pending_count += 1
        try:
            while self.paused_step == get_step_name(prompt):
                await asyncio.sleep(0.01)
        finally:
            self.pending_count -= 1
        return reply


@pytest.fixture(scope="module")
def document_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("documents") / "leases"
    directory.mkdir()
    shutil.copy(CONTRACTS / "leeds-lease.md", directory)
    (directory / "locked.pdf").write_bytes(b"%PDF-1.4 and no more")
    pdf = Canvas(str(directory / "depot #1.pdf"))
    for text in "This is the lease of a depot, and its terms follow.", PARKING_SENTENCE:
        pdf.drawString(72, 720, text)
        pdf.showPage()
    pdf.save()
    return directory


@pytest.fixture(scope="module")
def directory_settings(shared_settings, tmp_path_factory):
    return {"models_dir": shared_settings.models_dir, "indexes_dir": tmp_path_factory.mktemp("indexes")}


@pytest.fixture(scope="module")
def client(document_directory, directory_settings):
    access = AccessPolicy("127.0.0.1", "a+token&with=signs")
    with run_test_server(
        PausingModel(4000), access, docs=document_directory, branches=3, rounds=1, **directory_settings
    ) as client:
        yield client


@pytest.fixture
def model(client):
    model = client.reasoner.model
    model.reset_script(
        think=lambda call_index: THOUGHTS[call_index % 3],
        look_ahead=lambda call_index: (0.9, 0.8, 0.01)[call_index % 3],
        check=lambda call_index: 0.1,
        answer=lambda call_index: f"{RENT_SENTENCE} The boiler was bought in 1931.",
    )
    yield model
    model.paused_step = None
    wait_until(lambda: client.get_status()["queue"]["running"] == 0)


@pytest.fixture
def page(page_factory, client, model):
    page = page_factory(client.server.page_url, viewport={"width": 1280, "height": 600})
    expect(page.get_by_role("heading")).to_have_text("Ask about leases")
    return page


def submit_question(page, question=RENT_QUESTION, *, method=None, wait=True):
    if method:
        page.select_option("#method", method)
    page.get_by_role("textbox", name="Question").fill(question)
    page.keyboard.press("Enter")
    if wait:
        wait_for_answers(page)


def wait_for_answers(page):
    expect(page.locator("#stop")).to_be_hidden()


def get_ask_bodies(page):
    return [request.post_data_json for request in page.requests if request.url.endswith("/ask")]


@pytest.mark.parametrize("width", [1280, 800], ids=["answer beside it", "answer above it"])
def test_streaming_preserves_focus_and_scroll_position(page, model, width):
    page.set_viewport_size({"width": width, "height": 500})
    model.paused_step = "think"
    submit_question(page, wait=False)
    expect(page.locator(".node.streaming")).to_have_count(3)
    expect(page.locator('[data-node="2"]')).to_contain_text("we need")
    assert len({get_node_rects(page)[node_id]["top"] for node_id in (1, 2, 3)}) == 1
    assert page.locator(".score").count() == 0

    title = page.locator('[data-node="2"] .title').element_handle()
    title.focus()
    page.evaluate("() => scrollTo(0, document.body.scrollHeight)")
    wait_for_render(page)
    initial_rect = title.bounding_box()
    model.paused_step = "correct"
    expect(page.locator('[data-kind="correction"]').first).to_contain_text("correction")
    expect(page.locator('[data-kind="thought"] .score')).to_have_count(3)
    expect(page.locator(".node.dropped").last).to_contain_text("pruned")
    expect(page.locator('[data-node="1"] .chip').first).to_contain_text("leeds-lease.md")
    assert page.locator('[data-kind="integration"]').count() == 0

    model.paused_step = "answer"
    expect(page.locator(".reply")).to_contain_text("£86,500")
    assert page.locator(".marker").count() == 0
    model.paused_step = None
    wait_for_answers(page)
    assert page.locator('[data-kind="integration"]').count() == 1
    assert title.evaluate("title => title === document.activeElement")
    assert title.bounding_box() == pytest.approx(initial_rect, abs=1)
    assert page.errors == []


def test_selecting_sentence_shows_quote_and_opens_pdf_page(page, model, document_directory):
    filler = "".join(f"\n\nPump {number} was mended in {1950 + number}." for number in range(12))
    model.reset_script(answer=lambda call_index: f"The boiler was bought in 1931. {PARKING_SENTENCE}{filler}")
    page.set_viewport_size({"width": 800, "height": 600})
    submit_question(page, "How many parking spaces does the Bristol depot have?", method="rag")

    assert page.locator(".marker").all_inner_texts()[:3] == ["✗1", "✓2", "✗3"]
    expect(page.get_by_role("status")).to_contain_text("1 of 14 sentences supported")
    expect(page.locator(".check mark")).to_be_hidden()
    page.get_by_role("button", name="Sentence 2: supported").press("Enter")
    expect(page.locator(".check:focus mark")).to_have_text(PARKING_SENTENCE)
    for selector in ".check mark", ".sentence.selected":
        expect(page.locator(selector)).to_be_in_viewport()
    page.keyboard.press("Tab")
    with page.context.expect_page() as popup:
        page.keyboard.press("Enter")
    popup.value.wait_for_url(re.compile(r"^blob:[^?]*#page=2$"), wait_until="commit")
    assert popup.value.evaluate("() => document.contentType") == "application/pdf"
    assert page.requests[-1].post_data_json == {"path": str(document_directory / "depot #1.pdf")}


def test_compared_methods_keep_separate_histories(page, model):
    model.reset_script(answer=lambda call_index: f"It is reply {call_index}.")
    page.select_option("#comparison", "io")
    page.click("#options-toggle")
    page.fill("#within", "*leeds*")
    submit_question(page, method="rag")

    left, right = page.locator(".result").all()
    assert left.locator(".stats").bounding_box()["y"] == right.locator(".stats").bounding_box()["y"]
    assert re.search(r"Time .* Prompt .* Generated .* 1 of 1 file", get_normalized_text(left))
    assert "the model's own memory" in get_normalized_text(right)
    replies = [
        re.match(r".*\.", get_normalized_text(result_card.locator(".reply")))[0]
        for result_card in (left, right)
    ]
    assert len(set(replies)) == 2

    submit_question(page, "Why?")
    for request, reply in zip(get_ask_bodies(page)[2:], replies, strict=True):
        assert [message["content"] for message in request["history"]] == [RENT_QUESTION, reply]
    assert any(replies[1] in get_prompt_text(prompt) for _, prompt in model.calls)

    page.get_by_role("button", name="New conversation").click()
    assert page.locator(".turn").count() == 0
    submit_question(page)
    assert [request["history"] for request in get_ask_bodies(page)[4:]] == [[], []]
    assert page.errors == []


def test_stop_cancels_request_and_restores_question(page, model):
    model.paused_step = "think"
    submit_question(page, wait=False)
    expect(page.locator(".node.streaming")).to_have_count(3)
    page.keyboard.type("Not while it works")
    page.keyboard.press("Enter")
    page.fill("#question", "")
    page.get_by_role("button", name="Stop").press("Enter")

    expect(page.locator(".status")).to_contain_text("Stopped")
    wait_until(lambda: model.pending_count == 0)
    assert (page.locator(".node").count(), page.locator(".streaming").count()) == (4, 0)
    expect(page.locator(":focus")).to_have_value(RENT_QUESTION)
    model.paused_step = None
    page.keyboard.press("Enter")
    expect(page.locator(".marker")).to_have_count(2)
    assert [request["history"] for request in get_ask_bodies(page)] == [[], []]


def test_request_errors_show_actionable_alerts(page, model, client, monkeypatch):
    def raise_model_error(call_index):
        raise ModelError("The model ran out of memory.")

    def expect_alert(text):
        expect(page.locator(".turn").last.get_by_role("alert")).to_contain_text(text)
        wait_for_answers(page)

    model.reset_script(answer=raise_model_error)
    submit_question(page, method="rag")
    expect_alert("ran out of memory")
    page.click("#options-toggle")
    page.fill("#branches", "many")
    submit_question(page)
    expect_alert("branches")
    page.fill("#branches", "")
    monkeypatch.setattr(admission, "MAX_REQUEST_BYTES", 10)
    submit_question(page)
    expect_alert("start a new conversation")
    monkeypatch.undo()
    monkeypatch.setattr(admission, "QUEUE_CAPACITY", 0)
    submit_question(page)
    expect_alert("busy")
    assert page.input_value("#question") == RENT_QUESTION


def test_page_handles_missing_library_stale_token_and_shutdown(page_factory, directory_settings, tmp_path):
    model, access = PausingModel(), AccessPolicy("127.0.0.1")
    with run_test_server(model, access, **directory_settings | {"indexes_dir": tmp_path}) as client:
        page = page_factory(client.server.page_url)
        page.reload()
        expect(page.locator("#welcome code")).to_have_text("localthought index DIRECTORY")
        assert page.locator('#method [value="rag"]').is_disabled()
        assert page.locator("#files").is_disabled()
        submit_question(page, method="io")
        expect(page.locator(".status")).to_contain_text("the model's own memory")

        token, access.token = access.token, "as-after-a-restart"
        submit_question(page)
        expect(page.get_by_role("alert")).to_contain_text("Open the link that localthought serve printed")
        access.token, model.paused_step = token, "answer"
        submit_question(page, wait=False)
        expect(page.locator(".running .reply")).to_contain_text("The")
    expect(page.locator(".turn").last.get_by_role("alert")).to_contain_text(
        re.compile("shutting down|not answer")
    )
    wait_for_answers(page)
    submit_question(page)
    expect(page.locator(".turn").last.get_by_role("alert")).to_contain_text("Cannot connect to the server")


def test_refresh_lists_new_file_and_markup_is_escaped(page, model, document_directory):
    page.get_by_role("button", name="Files").click()
    expect(page.locator("dialog details").first).to_contain_text(re.compile(r"Skipped 1\s*locked.pdf \w+"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        image_url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        markup = f"<img src={image_url} onerror=alert(1)> ![a]({image_url}) <script>alert(1)</script>"
        name = "&lt;b&gt; 'kiosk' $1 `2`.html"
        (document_directory / name).write_text(
            f"<p>The kiosk is in Hull.</p>{markup}<p>{html.escape(markup)}</p>"
        )
        page.get_by_role("button", name="Refresh").click()
        expect(page.locator("dialog")).to_contain_text(
            "1 added, 0 updated, 0 removed, 2 unchanged, 1 skipped"
        )
        with page.context.expect_page() as popup:
            page.get_by_role("button", name=name).click()
        expect(popup.value.locator("body")).to_contain_text("<p>The kiosk is in Hull.</p><img")
        page.get_by_role("button", name="Close").click()

        model.reset_script(
            think=lambda call_index: markup, answer=lambda call_index: f"The kiosk is in Hull. {markup}"
        )
        question = f"Where is the kiosk? {markup}"
        submit_question(page, question)
        page.click(".passage-list summary")
        for selector in ".turn h1", ".reply", '[data-node="1"]', ".passages":
            expect(page.locator(selector)).to_contain_text(f"<img src={image_url}")
        assert page.locator("img, a, b, main script").count() == 0
        assert page.errors == []

        page.evaluate(LOAD_IMAGE_SCRIPT, image_url)
        assert select.select([listener], [], [], 0)[0] == []

    assert "kiosk" not in page.title() + page.url + "".join(request.url for request in page.requests)
    assert page.evaluate("() => document.cookie + localStorage.length + sessionStorage.length") == "00"


def test_large_library_is_paginated_and_filter_covers_all_files(page, client):
    details = client.get("/api/libraries/leases").json()
    paths = [str(Path(details["sources"][0], f"café {number}.txt")) for number in range(50_000)]
    skipped = [{"path": path, "reason": "is empty"} for path in paths[:150]]
    large_library = details | {"indexed": paths[150:], "skipped": skipped}
    page.route("**/api/libraries/leases", lambda route: route.fulfill(json=large_library))

    page.click("#files")
    expect(page.locator("dialog li")).to_have_count(200)
    page.get_by_role("button", name="Show more (50 left)").press("Enter")
    assert page.inner_text(":focus") == "café 100.txt is empty"
    page.click("dialog summary")
    expect(page.locator("dialog li:visible")).to_have_count(100)
    page.get_by_role("searchbox").fill("CAFE\u0301 49999")
    expect(page.locator("dialog li")).to_have_text(["café 49999.txt"])
    page.locator("dialog li button").click()
    expect(page.get_by_role("alert")).to_contain_text("not in the library")


def test_layout_fits_narrow_viewport_and_supports_rtl_text(page, model):
    model.reset_script(answer=lambda call_index: "שכר הדירה משולם מדי חודש. " + "x" * 200)
    page.set_viewport_size({"width": 360, "height": 640})
    page.click("#options-toggle")
    page.select_option("#comparison", "rag")
    submit_question(page)
    page.fill("#question", "כמה?")
    wait_for_render(page)

    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    assert page.locator(".reply:dir(rtl), #question:dir(rtl)").count() == 3
    assert page.locator(".turn h1:dir(ltr)").count() == 1
    assert not re.search(r"- (button|combobox|textbox)(:| \[|$)", page.locator("body").aria_snapshot(), re.M)


def test_real_model_answer_shows_trace_and_citation(page_factory, document_directory, directory_settings):
    with run_test_server(
        "smollm2-135m", docs=document_directory, top_k=1, short=True, **directory_settings
    ) as client:
        page = page_factory(client.server.page_url)
        expect(page.locator("#library")).to_have_value("leases")
        page.click("#options-toggle")
        page.fill("#branches", "2")
        page.fill("#rounds", "1")
        submit_question(page)

    assert page.locator('[data-kind="thought"] .score').count() > 0
    assert page.locator('[data-kind="thought"]').count() == 2
    assert "86,500" in page.inner_text(".check mark")
    assert page.errors == []
