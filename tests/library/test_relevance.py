"""Ranking quality, with the real embedder and reranker."""

from dataclasses import replace

import pytest

from localthought.library.types import Level, Query
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from tests.library.support import write_files

ROOF_TOPICS = ["repairs", "leaks", "insurance", "inspections", "tiles", "drainage", "warranty", "costs"]
PARAPHRASES = [
    "A tenant can terminate a lease by giving written notice.",
    "The tenant may end the lease after a year.",
    "Renters can cancel a rental agreement early.",
    "A lease is terminated when the building is sold.",
    "The landlord can end the tenancy if the tenant does not pay.",
]
FILES = {
    "inv-45.txt": "Invoice INV-0045 was paid in March. INV-0045 covers 54 pallets.",
    "inv-54.txt": "Among the papers in the blue folder was a reminder about INV-0054.",
    "inv-540.txt": "Invoice INV-00540 is overdue.",
    "old-release.txt": "Release 2026.4.1 is out. Version 2026.4.1 has 10 fixes.",
    "new-release.txt": "The crash on start went away with 2026.4.10, we were told.",
    "prose.txt": "How to load config: load the config file, then load any other config.",
    "code.py": "def main():\n    settings = load_config(path)\n    serve(settings)\n",
    "chinese.txt": "承租人必须在月底之前支付仓库的租金。",
    "other-chinese.txt": "今天的天气很好，我们去公园散步。",
    "manual.md": "".join(
        f"## Roof {topic}\n\nThe warehouse roof needs care: roof {topic} are the owner's duty.\n\n"
        for topic in ROOF_TOPICS
    ),
    "survey.txt": "The surveyor found that the warehouse roof is in a poor state.",
    "letter.txt": "We write to ask who will care for the roof of the warehouse.",
    "paraphrases.md": "".join(f"## {index}\n\n{text}\n\n" for index, text in enumerate(PARAPHRASES)),
    "verbatim.txt": "Shelf 4 has files on leases, parking, tenants, keys, and terminating phone lines.",
    "founder.txt": "Marram Shipping was founded by a harbour pilot from Aalborg.",
    "Lease_Tilbury (signed 2024).md": "# Agreement\n\nBoth parties have put their names below.",
    "town.txt": "Aalborg lies on the Limfjord and has some 120,000 inhabitants.",
}


@pytest.fixture(scope="module")
def real_library(shared_settings, tmp_path_factory):
    with open_library(replace(shared_settings, library="relevance"), Reporter(), create=True) as library:
        library.index([write_files(tmp_path_factory.mktemp("docs"), FILES)])
        library.load()
        yield library


def search_filenames(library, query, top_k=4, within=()):
    return [hit.path.name for hit in library.search([query], top_k, within)[0]]


@pytest.mark.parametrize("level", Level)
@pytest.mark.parametrize(
    ("text", "expected_filename"),
    [
        ("INV-0054", "inv-54.txt"),
        ("Was invoice inv-0054 paid?", "inv-54.txt"),
        ('"INV-0054" NOT paid*', "inv-54.txt"),
        ("2026.4.10", "new-release.txt"),
        ("2026.4.1", "old-release.txt"),
        ("load_config", "code.py"),
        ("仓库", "chinese.txt"),
        ("公园", "other-chinese.txt"),
    ],
)
def test_exact_match_ranks_first(real_library, text, expected_filename, level):
    assert search_filenames(real_library, Query(text, level=level))[0] == expected_filename


@pytest.mark.parametrize("text", ["tilbury lease", "Tilbury", "Lease_Tilbury (signed 2024).md"])
def test_filename_match_ranks_first(real_library, text):
    assert search_filenames(real_library, Query(text))[0] == "Lease_Tilbury (signed 2024).md"


def test_broad_level_diversifies_sources(real_library):
    query = Query("Whose duty is the care of the warehouse roof?")
    broad = replace(query, level=Level.BROAD)
    assert len(set(search_filenames(real_library, broad))) > len(set(search_filenames(real_library, query)))
    assert search_filenames(real_library, broad, within=["manual.md"]) == ["manual.md"] * 4


def test_detailed_level_favours_literal_matches(real_library):
    targeted, detailed = (
        search_filenames(real_library, Query("tenants terminating leases", level=level), top_k=10).index(
            "verbatim.txt"
        )
        for level in (Level.TARGETED, Level.DETAILED)
    )
    assert detailed < targeted


def test_thought_retrieves_the_second_hop(real_library):
    question = "Where was the founder of Marram Shipping from?"
    without_thought, with_thought = real_library.search(
        [Query(question), Query(question, "Which fjord does Aalborg lie on?")], 50
    )
    assert {hit.path.name for hit in with_thought[:2]} == {"founder.txt", "town.txt"}
    town_scores = [
        next(hit.score for hit in hits if hit.path.name == "town.txt")
        for hits in (without_thought, with_thought)
    ]
    assert town_scores[1] > town_scores[0]


def test_reranker_scores_arbitrary_pairs(real_library):
    relevant_score, irrelevant_score = real_library.score_pairs(
        [("Who pays the rent?", "The tenant pays the rent."), ("Who pays the rent?", "Soup.")]
    )
    assert relevant_score > 0 > irrelevant_score
