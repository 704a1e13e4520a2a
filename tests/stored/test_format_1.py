"""Data stored by version 0.2.0 opens without loss. Never regenerate the archive: a new format adds one.

It contains the example contracts, as /srv/contracts, and the output of these commands:

    localthought index contracts --library contracts --exclude drafts
    localthought library forget contracts/memo.txt --library contracts
    localthought eval qa --data questions.jsonl --library contracts --methods io,rag --out run
"""

import shutil
from pathlib import Path

import pytest

from localthought.library import Query
from localthought.library.encoder_cache import EncoderCache
from localthought.library.readers import get_reader_version
from localthought.library.store import vector_index
from localthought.library.store.database import Database
from localthought.library.store.keyword_index import KeywordSearch
from localthought.library.store.vector_index import VectorSearch
from localthought.library.types import Scope
from localthought.pipeline.resources import create_encoders, open_library
from localthought.progress import Reporter
from localthought.settings import Settings
from tests.library.support import RecordingReporter, run_cli_json

PASSAGE_COUNTS = {
    "agent-notice.txt": 1,
    "board-minutes.md": 3,
    "insurance.md": 1,
    "leeds-lease.md": 5,
    "tilbury-lease.md": 5,
}


@pytest.fixture(autouse=True)
def extracted_archive(home):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), home)


def test_library_show_reports_the_stored_metadata():
    details = run_cli_json("library", "show", "contracts")
    assert (details["files"], details["passages"]) == (5, 15)
    assert details["embedder"] == "sentence-transformers/all-MiniLM-L6-v2"
    assert details["indexed"] == [f"/srv/contracts/{name}" for name in PASSAGE_COUNTS]
    assert details["excludes"] == {"/srv/contracts": ["drafts"]}
    assert details["forgotten"] == ["/srv/contracts/memo.txt"]
    assert details["skipped"] == [{"path": "/srv/contracts/empty.txt", "reason": "is empty"}]


@pytest.mark.parametrize("has_graph", [True, False])
def test_every_passage_is_found_by_vector_and_keyword_search(home, has_graph):
    """Only the order is compared: embeddings differ slightly between CPUs."""
    settings, database = Settings.load(), Database(home / "indexes/contracts")
    embedder = EncoderCache(database, create_encoders(settings, Reporter()), Reporter()).get_embedder()
    if not has_graph:
        (database.directory / "1.hnsw").unlink()
    with database.read() as db:
        sql = "SELECT passage, title || ' ' || body FROM texts JOIN places USING (passage)"
        texts = dict(db.execute(sql))
        search = VectorSearch(db, database.directory)
        dense_results = search.find_nearest(db, embedder.embed_queries(list(texts.values())), 1, Scope())
        keyword_results = [KeywordSearch().search_terms(db, text, 1, Scope()) for text in texts.values()]
        [stem_match_id] = KeywordSearch().search_terms(db, "pallet", 5, Scope())
        assert [(segment.node_count, segment.erased_count) for segment in vector_index.list_segments(db)] == [
            (16, 1)
        ]
    assert (len(texts), search.is_damaged) == (15, not has_graph)
    assert dense_results == keyword_results == [[passage_id] for passage_id in texts]
    assert "Pennine Freight" in texts[stem_match_id]


def test_moved_source_needs_no_embedding_and_keeps_all_text(home):
    directory, reporter = home / "contracts", RecordingReporter()
    with open_library(Settings.load(library="contracts"), reporter) as library:
        report = library.index([directory])
        assert (report.unchanged, report.embedded, report.has_changes) == (5, 0, False)
        assert reporter.notes == [f"The source /srv/contracts has moved to {directory}."]
        hits_by_filename = {hits[0].path.name: hits for hits in library.iter_passages()}
        [[hit]] = library.search([Query("Who must approve subletting the warehouse?")], 1)
    with Database(home / "indexes/contracts").read() as db:
        assert db.execute("SELECT DISTINCT reader FROM contents").fetchall() == [(get_reader_version(False),)]

    assert {name: len(hits) for name, hits in hits_by_filename.items()} == PASSAGE_COUNTS
    for name, hits in hits_by_filename.items():
        words = (directory / name).read_text(encoding="utf-8").split()
        markup = {"#", "##", "|", "|---|---|---|"}
        stored_words = " ".join(hit.text for hit in hits).split()
        assert [word for word in stored_words if word not in markup] == [
            word for word in words if word not in markup
        ]
    assert (hit.path, hit.heading) == (
        directory / "tilbury-lease.md",
        "Lease of the Tilbury warehouse > Subletting",
    )


def test_index_with_an_absent_source_keeps_everything(home):
    """The stored reader version is outdated, but no file can be parsed again."""

    def dump_contents():
        with Database(home / "indexes/contracts").read() as db:
            tables = "sources", "anchors", "forgotten", "files", "contents", "places", "texts", "vectors"
            return {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}

    expected_contents = dump_contents()
    with open_library(Settings.load(library="contracts"), Reporter()) as library:
        report = library.index()
    assert (report.unchanged, report.embedded, report.has_changes) == (5, 0, False)
    assert Path("/srv/contracts") in [problem.path for problem in report.skipped]
    assert dump_contents() == expected_contents


def test_evaluation_run_renders_scores_answers_and_traces(home, monkeypatch):
    monkeypatch.setattr("localthought.evaluation.report_view._render_figures", lambda report: {})
    io, rag = run_cli_json("eval", "--report", home / "run")["results"]
    assert [(row["method"], row["n"], row["score"]) for row in (io, rag)] == [("io", 2, 0), ("rag", 2, 75)]
    assert rag["cost"]["prompt_tokens"] == 855.5
    assert "Who is the managing agent" in (home / "run/report.html").read_text(encoding="utf-8")
    assert "reports of damage" in (home / "run/traces.html").read_text(encoding="utf-8")
