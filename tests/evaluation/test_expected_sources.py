"""`eval qa` with each question's expected file and page."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from localthought.evaluation.benchmark import TaskOptions
from localthought.evaluation.tasks import find_task
from localthought.library.types import Hit
from localthought.trace import Node

SOURCE_METRICS = "evidence_file", "evidence_page", "citation_file", "citation_page"
LEASE_3, LEASE_9, SUBLEASE_3 = (
    Hit(index, Path("/docs/2031", name), page, "", "", "", 0)
    for index, (name, page) in enumerate([("Lease.pdf", 3), ("Lease.pdf", 9), ("sublease.pdf", 3)])
)


def score_sources(tmp_path, cells, evidence, citations):
    (tmp_path / "questions.csv").write_text(
        f"Question,Answer,File,Page\nWhen?,2031,{cells}\n", encoding="utf-8"
    )
    task = find_task("qa")(TaskOptions())
    [item] = task.load(tmp_path).items
    trace = [Node(0, [], 0, "answer", evidence=[hit.id for hit in evidence])]
    passages = [LEASE_3, LEASE_9, SUBLEASE_3]
    answer = SimpleNamespace(
        text="2031", abstained=False, passages=passages, trace=trace, citations=citations
    )
    values = task.score(item, [answer]).values
    return tuple(values.get(name) for name in SOURCE_METRICS)


@pytest.mark.parametrize(
    ("evidence", "citations", "expected"),
    [
        ([SUBLEASE_3, LEASE_3], [LEASE_3], (100, 100, 100, 100)),
        ([SUBLEASE_3, LEASE_3], [LEASE_3, SUBLEASE_3], (100, 100, 0, 0)),
        ([SUBLEASE_3, LEASE_9], [LEASE_9], (100, 0, 100, 0)),
        ([SUBLEASE_3], [], (0, 0, 0, 0)),
    ],
)
def test_evidence_needs_one_match_and_citations_must_all_match(tmp_path, evidence, citations, expected):
    assert score_sources(tmp_path, "lease.pdf,3", evidence, citations) == expected


@pytest.mark.parametrize(
    "cells",
    ["Lease,3", "2031\\lease.pdf,2-4", "other.pdf|/docs/2031/Lease.pdf,1|3", './2031/Lease.pdf,"[3, 5]"'],
)
def test_file_and_page_spellings(tmp_path, cells):
    assert score_sources(tmp_path, cells, [LEASE_3], [LEASE_3]) == (100, 100, 100, 100)


@pytest.mark.parametrize(("cells", "expected"), [(",", (None,) * 4), ("Lease.pdf,", (100, None, 100, None))])
def test_metrics_without_an_expected_source_are_omitted(tmp_path, cells, expected):
    assert score_sources(tmp_path, cells, [LEASE_3], [LEASE_3]) == expected
