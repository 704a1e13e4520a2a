"""Stored mail opens and migrates without loss. Never regenerate the archives.

Each contains a directory of mail, as /srv/mail on an unmounted device, and the output of
`localthought index mail --library mail`: format-1-mail.zip from version 0.3.0, and format-2.zip in format 2.
"""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from localthought.library.registry import check_health
from localthought.library.store.database import Database
from tests.library.mail_support import ORLA, PAVO, UNA
from tests.library.support import run_cli, run_cli_json

FORMAT_1_TABLES = (
    "sources",
    "anchors",
    "files",
    "contents",
    "places",
    "passages",
    "texts",
    "vectors",
    "words_data",
)
KILL_SCRIPT = """
import os, sys
from localthought.cli import main
from localthought.library.store import documents

def replace_and_exit(db, content_id, records, replace_documents=documents.replace_documents):
    db.execute("PRAGMA cache_size = 1")  # Spills uncommitted pages to the database file.
    replace_documents(db, content_id, records)
    if content_id == 2:
        db.execute("CREATE TABLE padding AS SELECT zeroblob(1000000)")
        os._exit(9)

documents.replace_documents = replace_and_exit
main(["index", "--library", "mail"])
"""


@pytest.fixture
def extract_archive(home):
    def extract_archive(name):
        shutil.unpack_archive(Path(__file__).with_name(name), home)
        return Database(home / "indexes/mail")

    return extract_archive


def search_first_hit(query):
    return run_cli_json("search", query, "--library", "mail")["hits"][0]


def search_headers(query):
    hit = search_first_hit(query)
    return hit.get("sender"), hit.get("date"), hit.get("subject")


def dump_tables(database, tables=FORMAT_1_TABLES):
    with database.read() as db:
        return {table: db.execute(f"SELECT * FROM {table}").fetchall() for table in tables}


def assert_messages_have_headers():
    assert search_headers("Who proposed moving the kiln?") == (ORLA, "2031-03-03T09:00:00+01:00", "Kiln")
    assert search_headers("price of stoneware") == (UNA, "2031-05-05T11:00:00+00:00", "Prices")
    assert search_headers("What was written in April 2031?")[0] == PAVO
    assert list(search_first_hit("sweep the floor")) == ["path", "page", "title", "heading", "text", "score"]


def test_format_2_is_searched_and_needs_no_update(extract_archive):
    database = extract_archive("format-2.zip")
    assert_messages_have_headers()
    assert search_headers("When is the van free?") == ("Una Dressel", "2031-04-01", "Re: Kiln")
    output = run_cli("search", "Who proposed moving the kiln?", "--library", "mail").stdout
    assert f"1. {Path('/srv/mail/list.mbox')}, {ORLA}, 2031-03-03, “Kiln”" in output
    expected_tables = dump_tables(database, [*FORMAT_1_TABLES, "documents", "keywords"])
    assert run_cli_json("index", "--library", "mail")["embedded"] == 0
    assert dump_tables(database, expected_tables) == expected_tables


def test_format_1_is_searched_without_writing(extract_archive):
    database = extract_archive("format-1-mail.zip")
    original_bytes = database.path.read_bytes()
    database.path.chmod(0o400)
    assert "I propose moving" in search_first_hit("Who proposed moving the kiln?")["text"]
    assert check_health(database).is_format_outdated
    assert database.path.read_bytes() == original_bytes


def test_migration_without_the_source_uses_stored_headers_and_keeps_all_rows(extract_archive):
    database = extract_archive("format-1-mail.zip")
    expected_tables = dump_tables(database)
    assert run_cli_json("index", "--library", "mail")["embedded"] == 0
    assert dump_tables(database) == expected_tables
    assert check_health(database).format_version == 2
    assert_messages_have_headers()


def test_migration_with_the_source_equals_a_new_library(extract_archive, home):
    database = extract_archive("format-1-mail.zip")
    run_cli("index", home / "mail", "--library", "mail")
    run_cli("index", home / "mail", "--library", "new")
    sql = """
        SELECT path, position, kind, author, date, subject, recipients, message_id, parent_id, thread, body
        FROM files JOIN places USING (content) JOIN documents USING (content, document)
        JOIN texts USING (passage) ORDER BY path, position
    """
    with database.read() as db, Database(home / "indexes/new").read() as new_db:
        assert db.execute(sql).fetchall() == new_db.execute(sql).fetchall()


def test_forget_migrates_and_erases_the_derived_headers(extract_archive):
    database = extract_archive("format-1-mail.zip")
    run_cli("library", "forget", "/srv/mail/list.mbox", "--library", "mail")
    assert b"Orla" not in database.path.read_bytes()
    assert search_headers("price of stoneware")[0] == UNA


def test_killed_migration_leaves_format_1_and_is_repeated(extract_archive):
    database = extract_archive("format-1-mail.zip")
    original_bytes = database.path.read_bytes()
    assert subprocess.run([sys.executable, "-c", KILL_SCRIPT], check=False).returncode == 9
    assert database.path.read_bytes() != original_bytes
    assert check_health(database).format_version == 1
    assert database.path.read_bytes() == original_bytes
    run_cli("index", "--library", "mail")
    assert_messages_have_headers()


def test_unknown_tables_and_kinds_are_tolerated(extract_archive):
    database = extract_archive("format-2.zip")
    with closing(sqlite3.connect(database.path, autocommit=True)) as db:
        db.execute("CREATE TABLE later (value)")
        db.execute(
            "UPDATE documents SET kind = 'report', author = 'Wim', date = '2031' WHERE subject IS NULL"
        )
    assert check_health(database).is_verified
    assert_messages_have_headers()
