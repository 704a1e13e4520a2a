"""Document selection, widening and bibliographies, with the real embedder and reranker."""

import asyncio
import random
from dataclasses import replace

import pytest

from localthought.library import Query
from localthought.library.search.phrases import split_words
from localthought.library.search.selection.search import remove_naming_words
from localthought.library.types import Selection
from localthought.pipeline.resources import open_library
from localthought.pipeline.run import answer_question
from localthought.progress import Reporter
from tests.library.support import write_files
from tests.methods.scripted import ScriptedModel, create_plan
from tests.readers.samples import make_pdf

CLAUSES = {
    "Delivery": "The Supplier delivers the goods within {number} days of each order.",
    "Payment": "The Buyer pays each invoice within {number} working days, by bank transfer.",
    "Warranty": "The Supplier repairs or replaces defective goods for {number} months.",
    "Insurance": "The Supplier keeps liability insurance of {number} million dollars.",
    "Termination": "Either party may end this agreement with {number} weeks of written notice.",
    "Audit": "The Buyer may inspect the Supplier's records {number} times a year.",
    "Governing law": "This agreement is governed by the laws of {state}.",
}
AGREEMENTS = {
    "a1.md": ("Halvorsen Marine Ltd", "Tindale Foods Inc", "Ohio"),
    "a2.md": ("Brightwater Metals LLC", "Kowalczyk Freight Inc", "Texas"),
    "a3.md": ("Zentara Systems Inc", "Oyelaran Mills Ltd", "Oregon"),
    "a4.md": ("Zentara Systems Inc", "Oyelaran Mills Ltd", "Nevada"),
    "a5.md": ("Halvorsen Marine Ltd", "Pemberton Glass Corporation", "Maine"),
    "a6.md": ("北辰机械有限公司", "Dunmore Paper Ltd", "Utah"),
}
PHONES = {"Ida Roth": "555 0101", "Ida Lund": "555 0102", "Max Roth": "555 0103", "Max Lund": "555 0104"}
NOTES = {
    **{f"People/{name}.md": f"Phone: {phone}\n\nPrefers calls at noon." for name, phone in PHONES.items()},
    **{
        f"Clients/{name}/terms.md": f"The monthly fee is {len(name)}00 euros."
        for name in ("Rowan", "Juniper")
    },
    **{f"Journal/2031-04-0{day}.md": f"Today I ran {day} miles." for day in range(1, 5)},
    **{f"expense-rules-{year}.md": f"The meal limit is {year - 2000} euros." for year in (2029, 2030, 2031)},
    "loans.md": "Max Lund borrowed the ladder.",
    "Corvane 2030 report.md": "Sales rose by a tenth.",
    "家賃/東京支店.md": "月額は三十万円です。",
    "家賃/大阪支店.md": "月額は二十万円です。",
}


def format_agreement(number, supplier, buyer, state):
    clauses = (f"## {name}\n\n{text.format(number=number, state=state)}" for name, text in CLAUSES.items())
    opening = f"# Supply agreement\n\nThis agreement is between {supplier} (Supplier) and {buyer} (Buyer)."
    return "\n\n".join([opening, *clauses])


def create_library(settings, name, directory):
    with open_library(replace(settings, library=name), Reporter(), create=True) as library:
        library.index([directory])
        yield library


@pytest.fixture(scope="module")
def agreements(shared_settings, tmp_path_factory):
    files = {name: format_agreement(number, *row) for number, (name, row) in enumerate(AGREEMENTS.items(), 2)}
    yield from create_library(shared_settings, "agreements", write_files(tmp_path_factory.mktemp("a"), files))


@pytest.fixture(scope="module")
def notes(shared_settings, tmp_path_factory):
    directory = write_files(tmp_path_factory.mktemp("notes"), NOTES)
    pages = [[f"Rule {number}: store the {item} indoors."] for number, item in enumerate(["saws", "ropes"])]
    pages += [
        ["Disputes about the equipment are settled under the laws of"],
        ["the Isle of Man, in Douglas."],
    ]
    (directory / "manual.pdf").write_bytes(make_pdf(*pages))
    yield from create_library(shared_settings, "notes", directory)


def search(library, text, top_k=4, globs=()):
    return library.select_and_search([text], top_k, globs)[0]


def ask(library, question):
    plan = create_plan(library, question, method="rag")
    return asyncio.run(answer_question(plan, ScriptedModel(), "scripted"))


def get_selected_names(outcome):
    return sorted(document.path.name for document in outcome.selection.documents)


@pytest.mark.parametrize("change_case", [str, str.lower, str.upper])
@pytest.mark.parametrize(
    ("name", "expected_file"),
    [
        ("Kowalczyk Freight Inc", "a2.md"),
        ("Halvorsen Marine and Pemberton Glass Corporation", "a5.md"),
        ("Tindale Foods Inc / Halvorsen Marine Ltd", "a1.md"),
        ("北辰机械有限公司", "a6.md"),
        ("Pemberton Glass LLC", "a5.md"),
    ],
)
def test_party_selects_its_own_clause(agreements, change_case, name, expected_file):
    outcome = search(agreements, change_case(f"Which law governs the agreement with {name}?"))
    assert get_selected_names(outcome) == [expected_file]
    assert {hit.path.name for hit in outcome.hits} == {expected_file}
    assert AGREEMENTS[expected_file][2] in outcome.hits[0].text


@pytest.mark.parametrize(
    "text", ["Which law governs the agreement?", "Tell me which law governs them.", "Who pays?"]
)
def test_query_without_a_name_searches_every_file(agreements, text):
    outcome = search(agreements, text)
    assert not outcome.selection
    assert len({hit.path for hit in outcome.hits}) == 4


@pytest.mark.parametrize("name", ["Vasquez Timber Corporation", "Okonkwo Foods Inc"])
def test_absent_party_is_reported_and_finds_no_similar_document(agreements, name):
    outcome = search(agreements, f"Which law governs the agreement with {name}?")
    assert (outcome.hits, outcome.selection.documents) == ([], ())
    assert name.split()[0] in outcome.selection.format_summary()


@pytest.mark.parametrize(
    "text",
    [
        "What law governs the Kowalczyk Freight MSA?",
        "Does the Kowalczyk Freight Inc agreement have a clawback?",
        "Does the Kowalczyk Freight audit apply?",
    ],
)
def test_rare_word_beside_a_known_name_is_the_topic(agreements, text):
    assert get_selected_names(search(agreements, text)) == ["a2.md"]


def test_query_in_another_language_reports_no_missing_name(agreements):
    assert not agreements.select_documents("Quali contratti prevedono una garanzia?")


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        ("What is on page 2 of brochure.pdf?", "brochure.pdf"),
        ("What is the meal limit in the 2027 expense rules?", "2027 expense rules"),
        ("What is the phone number of Ida Brennan?", "Ida Brennan"),
        ("What is in the Corvane 2035 report?", "Corvane 2035"),
    ],
)
def test_absent_file_does_not_fall_to_its_sibling(notes, text, expected_name):
    outcome = search(notes, text)
    assert (outcome.hits, outcome.selection.missing) == ([], (expected_name,))


@pytest.mark.parametrize(
    ("text", "expected_files"),
    [
        ("Phone numbers of Ida Roth and Max Lund", ["Ida Roth.md", "Max Lund.md"]),
        ("What does Clients/Rowan/terms.md say?", ["terms.md"]),
        ("İ" * 42 + " manual.pdf", ["manual.pdf"]),
        ("How many people can share a meal?", []),
    ],
)
def test_path_words_select_exactly_the_named_files(notes, text, expected_files):
    outcome = search(notes, text)
    assert (get_selected_names(outcome), outcome.selection.missing) == (expected_files, ())


def test_short_document_does_not_hide_another_file_with_its_name(notes):
    hits = search(notes, "What did Max Lund borrow?").hits
    assert [hit.path.name for hit in hits[:2]] == ["Max Lund.md", "loans.md"]


def test_equal_matches_are_reported_and_both_searched(agreements):
    outcome = search(agreements, "Which law governs the agreement with Oyelaran Mills Ltd?")
    assert outcome.selection.ambiguous_names == ["Oyelaran Mills Ltd"]
    assert [document.confidence for document in outcome.selection.documents] == [0.5, 0.5]
    assert {hit.text.split()[-1] for hit in outcome.hits[:2]} == {"Oregon.", "Nevada."}


def test_comparison_gets_a_passage_from_each_document(agreements):
    outcome = search(agreements, "Compare the warranty of Tindale Foods Inc with that of Dunmore Paper Ltd.")
    assert not outcome.selection.ambiguous_names
    assert {hit.path.name for hit in outcome.hits if hit.heading.endswith("Warranty")} == {"a1.md", "a6.md"}


def test_globs_override_the_selection(agreements):
    outcome = search(agreements, "Which law governs the agreement with Kowalczyk Freight?", globs=["a1.md"])
    assert not outcome.selection
    assert {hit.path.name for hit in outcome.hits} == {"a1.md"}


@pytest.mark.parametrize(
    ("text", "expected_query"),
    [
        ("When does the Kowalczyk Freight Inc. supply agreement end?", "When does the end?"),
        ("What is Kowalczyk Freight Inc's warranty?", "What is warranty?"),
        ("Kowalczyk Freight Inc", "Kowalczyk Freight Inc"),
    ],
)
def test_naming_words_leave_the_passage_query(agreements, text, expected_query):
    assert remove_naming_words(text, agreements.select_documents(text)) == expected_query


def test_later_hop_does_not_reach_a_similar_document(agreements):
    selection = agreements.select_documents("Which law governs the agreement with Kowalczyk Freight Inc?")
    [hits] = agreements.search([Query("Which law governs?", "It may be Ohio law.")], 4, selection)
    assert {hit.path.name for hit in hits} == {"a2.md"}


def test_later_hop_reaches_a_similar_document_that_its_thought_names(agreements):
    selection = agreements.select_documents("Which law governs the agreement with Kowalczyk Freight Inc?")
    [hits] = agreements.search([Query("Who is the supplier?", "Next is Dunmore Paper Ltd.")], 4, selection)
    assert {hit.path.name for hit in hits} == {"a2.md", "a6.md"}


def test_later_hop_does_not_reach_a_sibling_file(notes):
    selection = notes.select_documents("What is Ida Lund's phone number?")
    [hits] = notes.search([Query("What is the phone number?", "I need the phone.")], 4, selection)
    assert [hit.path.stem for hit in hits if "Phone" in hit.text] == ["Ida Lund"]


def test_later_hop_leaves_the_named_document(notes):
    selection = notes.select_documents("Whom does manual.pdf tell me to call?")
    assert [document.path.name for document in selection.documents] == ["manual.pdf"]
    [hits] = notes.search([Query("What is the limit?", "The meal limit is needed.")], 4, selection)
    assert any("meal limit" in hit.text for hit in hits)


@pytest.mark.parametrize(
    ("text", "expected_path"),
    [
        ("What is Ida Lund's phone number?", "People/Ida Lund.md"),
        ("phone number of roth, max", "People/Max Roth.md"),
        ("What is the monthly fee of Juniper?", "Clients/Juniper/terms.md"),
        ("What did I do on 3 April 2031?", "Journal/2031-04-03.md"),
        ("what did i do on april 2nd, 2031", "Journal/2031-04-02.md"),
        ("What is the meal limit in the 2030 expense rules?", "expense-rules-2030.md"),
        ("大阪支店の家賃はいくらですか", "家賃/大阪支店.md"),
    ],
)
def test_path_selects_a_file_whose_text_lacks_its_name(notes, text, expected_path):
    assert search(notes, text).hits[0].path.match(expected_path)


def test_page_number_selects_that_page(notes):
    outcome = search(notes, "What is on page 2 of manual.pdf?")
    assert [(hit.page, "ropes" in hit.text) for hit in outcome.hits] == [(2, True)]
    assert outcome.selection.format_summary() == "Searched in manual.pdf, page 2."


def test_best_hit_is_followed_by_the_rest_of_its_sentence(notes):
    hits = search(notes, "How are disputes about the equipment settled in manual.pdf?").hits
    assert [hit.page for hit in hits[:2]] == [3, 4]
    assert hits[0].score == hits[1].score


def test_selection_survives_json(agreements):
    selection = agreements.select_documents("Which law governs the agreement with Oyelaran Mills Ltd?")
    assert Selection.from_json(selection.to_json()) == selection


def test_answer_reads_and_names_only_the_selected_document(agreements):
    question = "Which law governs the agreement with Kowalczyk Freight Inc?"
    answer = ask(agreements, question)
    assert [document.path.name for document in answer.selection.documents] == ["a2.md"]
    assert {(hit.path.name, "Kowalczyk" in hit.title) for hit in answer.passages} == {("a2.md", True)}


def test_answer_about_an_absent_document_abstains(agreements):
    question = "Which law governs the agreement with Vasquez Timber Corporation?"
    answer = ask(agreements, question)
    assert (answer.abstained, list(answer.passages)) == (True, [])
    assert "Vasquez" in answer.selection.format_summary()


def test_random_queries_select_only_indexed_files(agreements):
    rng = random.Random(0)
    parts = [
        "Zentara",
        "Inc",
        "a1.md",
        "page 9",
        "2031",
        "北辰",
        '"',
        "*",
        "'s",
        "\0",
        "İ",
        "ß",
        "NEAR(",
        "\ud800",
    ]
    for _ in range(40):
        text = "".join(rng.choice(parts) + rng.choice(["", " ", "/"]) for _ in range(rng.randint(1, 6)))
        selection = agreements.select_documents(text)
        assert {document.path.name for document in selection.documents} <= AGREEMENTS.keys()
        assert all(text[word.start : word.end].strip() for word in split_words(text))


def test_bibliography_comes_first_only_when_asked_about(shared_settings, tmp_path):
    entries = "\n\n".join(
        f"Author {n}. 20{n}. A method for soil moisture sensing: results." for n in range(10, 60)
    )
    files = {
        f"{number}.md": f"# Probe {number}\n\n## Abstract\n\nOur {tool} measures wet soil within {number}%."
        f"\n\n## 7 Bibliography\n\n{entries.replace('Author', tool)}"
        for number, tool in enumerate(["radar", "capacitor", "thermistor"], 1)
    }
    for library in create_library(shared_settings, "papers", write_files(tmp_path, files)):
        hits = search(
            library, "Summarize the method and results of each soil moisture sensing paper.", 3
        ).hits
        assert sorted(hit.path.name for hit in hits if hit.heading.endswith("Abstract")) == sorted(files)
        hits = search(library, "Which works on soil moisture sensing are cited?", 3).hits
        assert hits[0].heading.endswith("Bibliography")
