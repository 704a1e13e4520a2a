"""Search: keyword matching, scoping, stale files, and calls to the encoders."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.errors import UsageError
from localthought.library.store import keyword_index
from localthought.library.store.database import Database
from localthought.library.types import Level, Query, Scope
from tests.library.support import StubEncoderLibrary, generate_text, write_files

TEXTS = {
    "chinese.txt": "承租人必须在月底之前支付仓库的租金。",
    "japanese.txt": "契約の更新は三月に行われます。",
    "korean.txt": "임대료는 매월 말일에 지급한다.",
    "thai.txt": "ผู้เช่าต้องจ่ายค่าเช่าทุกเดือน",
    "hindi.txt": "किरायेदार हर महीने किराया देगा",
    "french.txt": "Le café de Besançon est fermé.",
    "german.txt": "Die Straße ist gesperrt.",
    "greek.txt": "Η σύμβαση λήγει.",
    "english.txt": "The final payments were NOT made to ＡＣＭＥ.",
}


@pytest.fixture(scope="module")
def multilingual_library(tmp_path_factory):
    library = StubEncoderLibrary(tmp_path_factory.mktemp("scripts") / "library")
    library.index([write_files(tmp_path_factory.mktemp("docs"), TEXTS)])
    return library


def search_keywords(library, text):
    with Database(library.directory).read() as db:
        ids = keyword_index.KeywordSearch().search_terms(db, text, 100, Scope())
        return [
            db.execute("SELECT body FROM texts WHERE passage = ?", [passage_id]).fetchone()[0]
            for passage_id in ids
        ]


@pytest.mark.parametrize(
    ("query", "language"),
    [
        ("仓库", "chinese"),
        ("库", "chinese"),
        ("谁支付租金？", "chinese"),
        ("更新", "japanese"),
        ("임대료", "korean"),
        ("ค่าเช่า", "thai"),
        ("किराया", "hindi"),
        ("besancon", "french"),
        ("CAFE\u0301", "french"),
        ("strasse", "german"),
        ("ΣΥΜΒΑΣΗ", "greek"),
        ("payment", "english"),
        ("acme", "english"),
        ("NOT", "english"),
    ],
)
def test_keyword_search_supports_any_script(multilingual_library, query, language):
    assert search_keywords(multilingual_library, query) == [TEXTS[f"{language}.txt"]]


@given(
    st.lists(
        st.sampled_from([*"\"'*^():{}-+\0\ud800", " NOT ", " OR ", "NEAR(", "text:"]) | st.text(max_size=3)
    )
)
def test_query_is_never_parsed_as_fts5_syntax(multilingual_library, parts):
    assert "french.txt" in multilingual_library.search_filenames("".join(parts) + " Besançon")


def test_frequent_terms_are_dropped_above_max_postings(library, docs, monkeypatch):
    library.index(
        [
            write_files(
                docs, {f"{index}.txt": f"the report {index}" for index in range(8)} | {"x.txt": "the roof"}
            )
        ]
    )
    assert len(search_keywords(library, "where is the roof")) == 9
    monkeypatch.setattr(keyword_index, "_MAX_POSTINGS", 5)
    assert search_keywords(library, "where is the roof") == ["the roof"]
    assert len(search_keywords(library, "the")) == 9


def test_queries_are_batched_into_one_call_per_encoder(library, docs):
    library.index([write_files(docs, {"a.txt": "rent is due", "b.txt": "roof repairs"})])
    queries = [Query("rent"), Query("rent"), Query("rent", "the roof"), Query("repairs", level=Level.BROAD)]
    results = library.search(queries, 2)
    assert library.embedder.query_calls == [["rent", "the roof", "repairs"]]
    (pairs,) = library.reranker.calls
    assert len(pairs) == len(set(pairs))
    assert [library.search([query], 2)[0] for query in queries] == results
    assert library.score_pairs([pairs[0], pairs[0]]) == [results[0][0].score] * 2
    assert len(library.reranker.calls) == 1


def test_concurrent_searches_match_sequential_results(multilingual_library):
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(multilingual_library.search_hits, list(TEXTS.values()) * 3))
            == list(map(multilingual_library.search_hits, TEXTS.values())) * 3
        )


def test_duplicate_passages_appear_once(library, docs):
    copies = {
        f"copy {index}/lease.txt": f"{generate_text(1)}\n\n{generate_text(index + 10)}" for index in range(6)
    }
    library.index(
        [write_files(docs, copies | {"lease.txt": generate_text(1), "lease (1).txt": generate_text(1)})]
    )
    hits = library.search_hits(generate_text(1))
    assert hits[0].path == docs / "lease.txt"
    assert len({hit.text for hit in hits}) == 5
    assert library.search_hits(generate_text(1), within=["copy 3"])[0].path == docs / "copy 3/lease.txt"
    (docs / "lease.txt").unlink()
    assert library.search_hits(generate_text(1))[0].path == docs / "lease (1).txt"


@pytest.mark.parametrize("change", ["edit", "delete"])
def test_stale_file_is_excluded(library, docs, change):
    long_text = "\n\n".join(f"rent rent {generate_text(index)}" for index in range(150))
    library.index([write_files(docs, {"old.txt": long_text, "other.txt": generate_text("other", 6)})])
    assert library.search_filenames("rent", 5) == {"old.txt"}
    if change == "edit":
        write_files(docs, {"old.txt": long_text.replace("rent", "RENT")})
    else:
        (docs / "old.txt").unlink()
    for _ in range(2):
        assert [hit.path.name for hit in library.search_hits("rent")] == ["other.txt"] * 5
    (note,) = library.reporter.notes
    assert "old.txt" in note and "localthought index" in note


def test_rewritten_file_with_same_content_is_included(library, docs):
    library.index([write_files(docs, {"a.txt": "rent"})])
    write_files(docs, {"a.txt": "rent"})
    assert library.search_filenames() == {"a.txt"}
    assert library.reporter.notes == []


def test_open_library_sees_updates_by_another_writer(library, docs):
    library.index([write_files(docs, {"a.txt": generate_text(1, 20), "b.txt": "two"})])
    assert library.search_filenames() == {"a.txt", "b.txt"}
    other = StubEncoderLibrary(library.directory)
    other.index([write_files(docs, {"c.txt": "three"})])
    other.forget([docs / "b.txt"])
    assert library.search_filenames() == {"a.txt", "c.txt"}


def test_top_k_may_exceed_the_passage_count(library, docs):
    library.index([write_files(docs, {"a.txt": generate_text(1, 9), "b.txt": generate_text(2, 2)})])
    assert len(library.search_hits("anything", 50, within=["b.txt"])) == 2
    library.forget([docs / "b.txt"])
    assert len(library.search_hits("anything", 50)) == 9
    library.forget([docs / "a.txt"])
    assert library.search_hits("anything") == []
    assert "is empty" in library.reporter


def test_empty_query_is_rejected_and_long_query_is_truncated(multilingual_library):
    with pytest.raises(UsageError, match="empty"):
        multilingual_library.search_hits(" \n")
    assert multilingual_library.search_hits("fermé " * 1_000_000)[0].path.name == "french.txt"
    assert "truncated" in multilingual_library.reporter


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        (["a.txt"], "a"),
        (["*.MD"], "b"),
        (["leases"], "bc"),
        (["leases/"], "bc"),
        (["leases/*.md"], "b"),
        (["leases/**/*.txt"], "c"),
        (["2024"], "c"),
        (["docs/leases/2024"], "c"),
        (["docs"], "abcd"),
        (["d [final].txt"], "d"),
        (["[ab].*"], "ab"),
        (["a.txt", "c.*"], "ac"),
        (["./2024"], "c"),
        (["../a.txt"], "a"),
        (["."], "bc"),
        (["{docs}/leases/*.md"], "b"),
        (["{docs}"], "abcd"),
        (["*.pdf"], ""),
        (["lease"], ""),
        (["lease*.md"], ""),
        (["a.txt", "typo"], ""),
        (["{parent}"], ""),
    ],
)
def test_within_selects_files_by_glob(library, docs, monkeypatch, globs, expected):
    names = ["a.txt", "leases/b.md", "leases/2024/c.txt", "d [final].txt"]
    library.index([write_files(docs, {name: name for name in names})])
    monkeypatch.chdir(docs / "leases")
    within = [glob.format(docs=docs, parent=docs.parent.name) for glob in globs]
    if expected:
        assert {name[0] for name in library.search_filenames(within=within)} == set(expected)
    else:
        with pytest.raises(UsageError, match="No indexed file matches"):
            library.search_filenames(within=within)


def test_filename_match_selects_that_copy_unless_stale(library, docs):
    texts = {f"{index}.txt": generate_text(index) for index in range(80)}
    library.index(
        [
            write_files(
                docs, texts | {"release 2026.4.10.txt": generate_text(7), "2026.10.4.txt": generate_text("x")}
            )
        ]
    )
    hits = library.search_hits("2026.4.10", top_k=100)
    assert hits[0].path.name == "release 2026.4.10.txt"
    assert len({hit.id for hit in hits}) == len(hits) == 81
    assert library.search_filenames("2026.4.10", within=["7.txt"]) == {"7.txt"}
    write_files(docs, {"release 2026.4.10.txt": "edited"})
    assert "release 2026.4.10.txt" not in library.search_filenames("2026.4.10")


def test_modified_locked_file_is_excluded(library, docs, monkeypatch):
    def raise_permission_error(path, file_format):
        raise PermissionError(13, "Permission denied")

    library.index([write_files(docs, {"a.txt": "rent is 100"})])
    write_files(docs, {"a.txt": "rent is 9000"})
    monkeypatch.setattr("localthought.library.store.files.compute_digest", raise_permission_error)
    assert library.search_hits("rent") == []
