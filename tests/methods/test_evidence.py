"""Chains of evidence, with the real embedder and reranker."""

from dataclasses import replace
from pathlib import Path

import pytest

from localthought.library.types import Level
from localthought.methods.ratt.evidence import Chain, build_next_query
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from tests.methods.scripted import ScriptedModel, create_passage, run_method

NOTES = {
    "kiln": "The kiln at the Derwent pottery is serviced by Halcyon Thermal every spring.",
    "press": "The clay press at the Derwent pottery is serviced by its own staff.",
    "van": "The van of the Derwent pottery is serviced by a garage in the town of Matlock.",
    "roof": "The roof of the Derwent pottery was repaired by a company based in the town of Buxton.",
    "shop": "The Derwent pottery sells what its kiln fires in a shop in the town of Bakewell.",
    "supplier": "Halcyon Thermal is a family company based in Stafford.",
}


@pytest.fixture(scope="module")
def pottery_library(shared_settings, tmp_path_factory):
    directory = tmp_path_factory.mktemp("pottery")
    for name, text in NOTES.items():
        (directory / f"{name}.txt").write_text(text)
    with open_library(shared_settings, Reporter(), docs=[directory]) as library:
        yield library


def test_ratt_finds_second_hop_that_rag_misses(pottery_library):
    question = "In which town is the company that services the kiln of the Derwent pottery based?"

    def get_evidence_files(method):
        inquiry, answer = run_method(ScriptedModel(), pottery_library, question, method=method, short=True)
        return {inquiry.recorder.passages[hit_id].path.stem for hit_id in answer.evidence}

    assert "supplier" not in get_evidence_files("rag")
    assert get_evidence_files("ratt") == {"kiln", "supplier"}


def test_lowercase_term_hop_survives_wrong_thought(shared_settings):
    question = "Which company must approve subletting the Tilbury warehouse?"
    model = ScriptedModel(think=lambda n: " the landlord must approve it.")
    contracts = Path(__file__).parents[2] / "examples" / "contracts"
    with open_library(shared_settings, Reporter(), docs=[contracts]) as library:
        inquiry, answer = run_method(model, library, question, branches=1, short=True)
    assert [inquiry.recorder.passages[hit_id].path.stem for hit_id in answer.evidence] == [
        "tilbury-lease",
        "agent-notice",
    ]


def test_next_query_has_uncovered_terms_and_new_names():
    start = Chain((replace(create_passage(1, NOTES["kiln"]), title="Servicing"),))
    query = build_next_query(
        "Who owns the firm that services the Derwent kiln?", start, "a kiln engineer", Level.BROAD
    )
    assert (query.text, query.thought) == ("owns firm", "engineer, Halcyon Thermal")


def test_next_query_falls_back_to_whole_question():
    query = build_next_query("谁维修窑炉？", Chain((create_passage(1, "谁维修窑炉？"),)), "", Level.BROAD)
    assert query.text == "谁维修窑炉？"
