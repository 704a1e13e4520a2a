"""Public documents, each with a phrase that it is known to contain."""

import csv
import re

import pytest

from localthought.library.readers import read_files


@pytest.fixture(scope="module")
def manifest_rows(test_data):
    with (test_data / "documents.tsv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


@pytest.fixture(scope="module")
def results(test_data, manifest_rows):
    return {
        result.path.name: result
        for result in read_files(test_data / "documents" / row["file"] for row in manifest_rows)
    }


@pytest.fixture(scope="module")
def passages_by_file(results, chunker):
    return {name: list(chunker.split_documents(result.documents)) for name, result in results.items()}


def test_each_phrase_is_in_one_passage_on_expected_page(manifest_rows, passages_by_file, installed_ocr):
    def find_pages(row):
        return {
            str(passage.page)
            for passage in passages_by_file[row["file"]]
            if row["phrase"] in " ".join(passage.text.split())
        }

    expected_rows = [row for row in manifest_rows if row["phrase"]]
    assert len(expected_rows) > 30
    assert [
        row["file"]
        for row in expected_rows
        if not find_pages(row) or (row["page"] and row["page"] not in find_pages(row))
    ] == []


def test_only_encrypted_file_is_skipped(results, installed_ocr):
    problems = {
        name: result.skip_reason or result.warnings
        for name, result in results.items()
        if result.skip_reason or result.warnings
    }
    assert problems == {"password-libreoffice.pdf": "needs a password; save a copy without one"}


def test_passages_fit_max_tokens_and_have_no_parser_markup(passages_by_file, tokenizer):
    all_passages = [passage for passages in passages_by_file.values() for passage in passages]
    assert max(len(tokenizer.encode(passage.text_to_embed).ids) for passage in all_passages) <= 256
    markup = re.compile(r"</?(?:sup|sub|u)>|\*\*[a-zA-Z]|\\[_*]|\\mathcal|\]\(http|[\ufb00-\ufb06\ufffe]")
    assert [match for passage in all_passages for match in markup.findall(passage.text_to_embed)] == []
