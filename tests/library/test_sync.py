"""Incremental indexing: each file system change is applied with the minimum of parsing and embedding."""

import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from localthought.errors import UsageError
from localthought.library import registry
from localthought.library.indexing import ingest, sync
from localthought.library.readers import ParseResult, read_files
from localthought.library.store import files
from localthought.library.store.database import Database
from tests.confined import run_confined
from tests.library.support import (
    StubEncoderLibrary,
    apply_random_change,
    generate_text,
    get_counts,
    write_files,
)


@pytest.fixture
def parsed_filenames(monkeypatch):
    """The names of the files passed to `read_files`."""
    names = []

    def record_and_read(paths):
        names.extend(path.name for path in paths)
        return read_files(paths)

    monkeypatch.setattr(ingest, "read_files", record_and_read)
    return names


def read_with_timeout(paths):
    return (ParseResult(path, skip_reason="timed out", is_retryable=True) for path in paths)


@pytest.fixture
def exact_timestamps(monkeypatch):
    """Set the timestamp resolution to 0, so that even new files have a signature."""
    monkeypatch.setattr(files, "_FINE_RESOLUTION_NS", 0)
    monkeypatch.setattr(files, "_COARSE_RESOLUTION_NS", 0)


def test_second_run_opens_no_file(library, docs, exact_timestamps, monkeypatch):
    write_files(docs, {"a.txt": generate_text(1, 3), "sub/b.md": generate_text(2)})
    assert get_counts(library.index([docs])) == (2, 0, 0, 0, 4)
    monkeypatch.delattr(files, "compute_digest")
    assert get_counts(library.index([docs])) == (0, 0, 0, 2, 0)


def test_renames_and_copies_are_not_parsed_or_embedded(library, docs, parsed_filenames):
    library.index([write_files(docs, {"a.txt": generate_text(1, 3), "old/b.txt": generate_text(2)})])
    parsed_filenames.clear()
    shutil.copy(docs / "a.txt", docs / "a (copy).txt")
    (docs / "old").rename(docs / "new")
    assert get_counts(library.index([docs])) == (2, 0, 1, 1, 0)
    assert parsed_filenames == []
    assert library.search_hits(generate_text(2))[0].path == docs / "new/b.txt"


def test_swapping_filenames_embeds_nothing(library, docs):
    library.index([write_files(docs, {"a.txt": "apples", "b.txt": "banana"})])
    for old, new in ("a.txt", "c"), ("b.txt", "a.txt"), ("c", "b.txt"):
        (docs / old).rename(docs / new)
    assert get_counts(library.index([docs])) == (0, 2, 0, 0, 0)
    assert library.search_hits("apples")[0].path.name == "b.txt"


def test_edit_embeds_only_the_changed_passage(library, docs):
    library.index([write_files(docs, {"a.txt": generate_text(1, 10)})])
    paragraphs = generate_text(1, 10).split("\n\n")
    original_id = library.search_hits(paragraphs[9])[0].id
    paragraphs[4] = generate_text(2)
    assert get_counts(library.index([write_files(docs, {"a.txt": "\n\n".join(paragraphs)})])) == (
        0,
        1,
        0,
        0,
        1,
    )
    assert library.search_hits(paragraphs[9])[0].id == original_id


def test_edit_with_same_size_and_mtime_is_detected(library, docs):
    library.index([write_files(docs, {"a.txt": "rent is 100"})])
    stat_result = (docs / "a.txt").stat()
    write_files(docs, {"a.txt": "rent is 900"})
    os.utime(docs / "a.txt", ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))
    assert library.index([docs]).updated == 1


def test_signature_is_empty_within_timestamp_resolution(monkeypatch):
    stat_result = os.stat_result([0] * 10, {"st_mtime_ns": 100 * 10**9, "st_ctime_ns": 100 * 10**9})
    monkeypatch.setattr(files.time, "time_ns", lambda: 101_900_000_000)
    assert not files.compute_signature(stat_result)
    monkeypatch.setattr(files.time, "time_ns", lambda: 103 * 10**9)
    assert files.compute_signature(stat_result)


def test_file_modified_during_parsing_is_not_stored(library, docs, monkeypatch):
    write_files(docs, {"a.txt": "first version"})
    with monkeypatch.context() as patch:
        patch.setattr(
            ingest, "read_files", lambda paths: write_files(docs, {"a.txt": "second"}) and read_files(paths)
        )
        assert "modified during parsing" in library.index([docs]).skipped[0].reason
    library.index([write_files(docs, {"a.txt": "first version"})])
    assert [hit.text for hit in library.search_hits("version")] == ["first version"]


def test_skipped_files_are_always_reported_and_parsed_once(library, docs, parsed_filenames):
    write_files(docs, {"a.txt": "text", "empty.txt": ""})
    first, second = library.index([docs]), library.index([docs])
    assert [problem.path.name for problem in first.skipped] == ["empty.txt"]
    assert (
        first.skipped == second.skipped == registry.get_library_details(Database(library.directory)).skipped
    )
    assert parsed_filenames.count("empty.txt") == 1
    assert get_counts(library.index([write_files(docs, {"empty.txt": "filled"})])) == (1, 0, 0, 1, 1)


def test_transient_failure_is_retried(library, docs, exact_timestamps, monkeypatch):
    write_files(docs, {"a.txt": "text"})
    with monkeypatch.context() as patch:
        patch.setattr(ingest, "read_files", read_with_timeout)
        assert library.index([docs]).skipped[0].reason == "timed out"
    report = library.index([docs])
    assert (report.added, report.skipped) == (1, [])


def test_repeated_failure_is_retried_only_if_passed_explicitly(library, docs, exact_timestamps, monkeypatch):
    write_files(docs, {"a.txt": "text"})
    with monkeypatch.context() as patch:
        patch.setattr(ingest, "read_files", read_with_timeout)
        library.index([docs])
        library.index([docs])
    assert library.index([docs]).skipped[0].reason == "timed out"
    assert library.index([docs / "a.txt"]).added == 1


def test_transient_failure_during_reparsing_keeps_the_text(library, docs, monkeypatch):
    library.index([write_files(docs, {"a.txt": generate_text(1, 3)})])
    state, attempts = library.dump_state(), []

    def fail_to_read(paths):
        attempts.append(paths)
        return read_with_timeout(paths)

    monkeypatch.setattr("localthought.library.readers._VERSION", 1000)
    monkeypatch.setattr(ingest, "read_files", fail_to_read)
    for _ in range(3):
        report = library.index()
        assert not report.has_changes
        assert "timed out" in report.warnings[0].reason
    assert len(attempts) == 2
    assert library.dump_state() == state


def test_reparsing_keeps_an_indexed_copy_of_a_forgotten_file(library, tmp_path, monkeypatch):
    directory = write_files(tmp_path / "copies", {"a.txt": "same text", "b.txt": "same text"})
    library.index([directory])
    library.forget([directory / "a.txt"])
    monkeypatch.setattr("localthought.library.readers._VERSION", 1000)
    assert not library.index().has_changes
    assert library.search_filenames() == {"b.txt"}


def test_new_reader_version_reparses_without_embedding(library, docs, parsed_filenames, monkeypatch):
    library.index([write_files(docs, {"a.txt": generate_text(1, 3)})])
    for module in (sync, ingest):
        monkeypatch.setattr(module, "get_reader_version", lambda used_ocr: "newer")
    assert library.index([docs]).embedded == library.index([docs]).embedded == 0
    assert parsed_filenames == ["a.txt", "a.txt"]


def test_scan_skips_ignored_names_symlink_loops_and_fifos(docs, tmp_path):
    ignored_names = [
        ".hidden.txt",
        ".git/a.txt",
        "node_modules/a.js",
        "~$lock.docx",
        "env/pyvenv.cfg",
        "env/a.py",
    ]
    ignored_names += ["~WRL0001.tmp", "notes.txt~"]
    write_files(
        docs,
        {name: name for name in [*ignored_names, "sub/real.txt", "../beside.txt", "../shared/linked.txt"]},
    )
    links = {
        "sub/loop": docs,
        "self": docs / "self",
        "up": tmp_path,
        "alias": docs / "sub",
        "broken": "nowhere",
    }
    for name, target in (links | {"shared": tmp_path / "shared"}).items():
        (docs / name).symlink_to(target)
    os.mkfifo(docs / "pipe.txt")
    library = StubEncoderLibrary(docs / "indexes" / "inside")
    library.index([docs])
    report = library.index([docs])
    assert (report.unchanged, report.skipped) == (2, [])
    assert {hit.path for hit in library.search_hits("txt")} == {
        docs / "sub/real.txt",
        docs / "shared/linked.txt",
    }


def test_hidden_source_survives_indexing_of_its_parent(library, docs):
    write_files(docs, {".notes/a.txt": "one", "b.txt": "two"})
    library.index([docs / ".notes"])
    assert get_counts(library.index([docs])) == (1, 0, 0, 1, 1)


def test_excludes_persist_and_erase_matching_files(library, docs):
    library.index([write_files(docs, {"a.txt": "one", "b.LOG": "two", "private/c.txt": "three"})])
    assert library.index([docs], exclude=["*.log"]).removed == 1
    assert library.index([docs], exclude=["private/"]).removed == 1
    (docs / "shortcut").symlink_to(docs / "private")
    library.index([write_files(docs, {"d.log": "four"})])
    assert library.search_filenames() == {"a.txt"}
    assert library.index([docs], reset_excludes=True).added == 3


def test_excludes_apply_to_explicit_paths(library, docs, monkeypatch):
    write_files(docs, {"a.txt": "one", "b.csv": "two", "private/c.txt": "three"})
    monkeypatch.chdir(docs.parent.parent)
    report = library.index(list(docs.iterdir()), exclude=["*.csv", f"{docs.parent.name}/docs/private"])
    assert {problem.path.name for problem in report.skipped} == {"b.csv", "private"}
    monkeypatch.chdir(docs)
    library.index()
    assert library.search_filenames() == {"a.txt"}


def test_index_without_paths_updates_all_sources(library, docs):
    with pytest.raises(UsageError, match="has no sources"):
        library.index()
    write_files(docs, {"one/a.txt": "one", "two/b.txt": "two"})
    library.index([docs / "one"])
    library.index([docs / "two"])
    write_files(docs, {"one/c.txt": "three", "two/d.txt": "four"})
    assert get_counts(library.index([docs / "one"])) == (1, 0, 0, 1, 1)
    assert get_counts(library.index()) == (1, 0, 0, 3, 1)


def test_missing_path_creates_no_library(library, docs):
    with pytest.raises(UsageError, match="does not exist"):
        library.index([docs / "typo"])
    assert not library.directory.exists()


def test_renamed_source_keeps_vectors_excludes_and_tombstones(library, docs):
    write_files(docs, {"a.txt": "one", "b.txt": "two", "c.log": "three", "d.txt": "four"})
    library.index([docs], exclude=["*.log"])
    library.forget([docs / "b.txt"])
    renamed_directory = docs.rename(docs.with_name("papers"))
    (renamed_directory / "d.txt").unlink()
    assert get_counts(library.index([renamed_directory])) == (0, 0, 1, 1, 0)
    assert [hit.path for hit in library.search_hits("one")] == [renamed_directory / "a.txt"]
    assert library.index().skipped == []


def test_source_moved_to_another_device_is_detected(library, docs):
    library.index([write_files(docs, {"a.txt": "one"})])
    moved_directory = shutil.copytree(docs, docs.with_name("elsewhere"))
    shutil.rmtree(docs)
    assert library.index([moved_directory]).embedded == 0
    assert registry.get_library_summary(Database(library.directory)).sources == [moved_directory]


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_unmounted_source_keeps_its_files_and_is_reported(library, docs, leaves_mount_point):
    library.index([write_files(docs, {"a.txt": "one", "sub/b.txt": "two"})])
    with Database(library.directory).write() as db:
        db.execute("UPDATE anchors SET device = 'another drive'")
    unmounted_directory = docs.rename(docs.with_name("unmounted"))
    if leaves_mount_point:
        docs.mkdir()
    for _ in range(2):
        report = library.index([docs])
        assert report.removed == 0
        assert "unmounted drive" in report.skipped[0].reason
    assert library.search_filenames() == {"a.txt", "b.txt"}
    assert "is unreachable" in library.reporter
    unmounted_directory.replace(docs)
    assert get_counts(library.index([docs])) == (0, 0, 0, 2, 0)


@pytest.mark.parametrize("source", ["source_dir", "source_dir/a.txt"])
def test_deleted_source_is_not_searched_and_can_be_forgotten(library, docs, source):
    library.index([write_files(docs, {"source_dir/a.txt": "marzipan"}) / source])
    shutil.rmtree(docs / "source_dir")
    assert library.search_hits("marzipan") == []
    (problem,) = library.index().skipped
    assert "was deleted or moved" in problem.reason
    assert library.forget([problem.path]) == 1
    assert b"marzipan" not in library.read_stored_bytes()


def test_deletion_is_distinguished_from_unmounting(library, docs):
    write_files(docs, {"source_dir/a.txt": "one", "source_dir/inner/b.txt": "two", "alone/c.txt": "three"})
    library.index([docs / "source_dir/inner"])
    library.index([docs / "source_dir", docs / "alone/c.txt"])
    shutil.rmtree(docs / "source_dir/inner")
    (docs / "source_dir/a.txt").unlink()
    (docs / "alone/c.txt").unlink()
    assert library.search_filenames() == set()
    report = library.index()
    assert (report.removed, report.skipped) == (3, [])


def test_unreadable_directory_keeps_its_files(library, docs, monkeypatch):
    library.index([write_files(docs, {"a.txt": "one", "locked/b.txt": "two"})])
    scandir = os.scandir

    def scan_or_deny(path):  # Tests often run as root, which ignores file modes.
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_or_deny)
        report = library.index([docs])
    assert [(problem.path.name, problem.reason) for problem in report.skipped] == [
        ("locked", "cannot be read (Permission denied)")
    ]
    assert get_counts(library.index([docs])) == (0, 0, 0, 2, 0)


def test_non_utf8_filenames_are_supported(docs):
    name = os.fsdecode(b"caf\xe9")
    library = StubEncoderLibrary(docs.parent / name / "test")
    write_files(docs, {f"{name}/{name}.txt": "coffee", f"{name}.exe": "x"})
    assert get_counts(library.index([docs])) == (1, 0, 0, 0, 1)
    assert library.search_hits("coffee", within=[name])[0].path.read_text() == "coffee"
    assert library.forget([docs / name]) == 1


def test_forgotten_file_is_excluded_until_passed_explicitly(library, docs):
    library.index([write_files(docs, {"a.txt": "one", "secret.txt": "two", "hr/c.txt": "three"})])
    assert library.forget([docs / "secret.txt", docs / "hr"]) == 2
    library.index([write_files(docs, {"secret.txt": "two, edited", "hr/new.txt": "four"})])
    (docs / "hr/c.txt").rename(docs / "renamed.txt")
    assert "forgotten" in library.index().skipped[0].reason
    assert library.search_filenames() == {"a.txt"}
    library.index([docs / "secret.txt"])
    library.index()
    assert library.search_filenames() == {"a.txt", "secret.txt"}


def test_forget_reports_remaining_copies_and_rejects_unknown_paths(library, docs):
    library.index([write_files(docs, {"a.txt": "one", "b.txt": "one"})])
    with pytest.raises(UsageError, match="not in the library"):
        library.forget([docs / "a.txt", docs / "typo.txt"])
    assert library.forget([docs / "a.txt"]) == 1
    assert "b.txt is a copy" in library.reporter
    library.forget([docs])
    assert registry.get_library_summary(Database(library.directory)).sources == []


@pytest.mark.parametrize("seed", range(3))
def test_incremental_updates_equal_a_fresh_index(library, docs, tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(12):
        for _ in range(3):
            apply_random_change(docs, rng)
        library.index([docs])
    reference = StubEncoderLibrary(tmp_path / "clean")
    reference.index([docs])
    assert library.dump_state() == reference.dump_state()


def test_watch_detects_changes_to_a_single_file(library, docs):
    library.index([write_files(docs, {"a.txt": "one"}) / "a.txt"])
    reports = library.watch()
    for text in ("two", "three"):
        write_files(docs, {"a.txt": text})
        assert next(reports).updated == 1
    reports.close()


def test_watch_detects_additions_and_deletions(library, docs):
    library.index([write_files(docs, {"a.txt": "one"})])
    reports = library.watch([docs])
    write_files(docs, {"sub/b.txt": "two"})
    assert next(reports).added == 1
    (docs / "a.txt").unlink()
    assert next(reports).removed == 1
    reports.close()
    assert library.search_filenames() == {"b.txt"}


def test_mount_link_in_an_unsearchable_directory_is_unavailable_not_deleted(tmp_path):
    link = write_files(tmp_path / "parent", {"a.txt": "text"}) / "link"
    link.symlink_to(write_files(tmp_path / "drive", {"b.txt": "text"}))
    script = f"""
from pathlib import Path
from localthought.library.store.files import MountRecord
mount = MountRecord.from_path(Path({str(link)!r}))
mount.path.parent.chmod(0)
print(mount.is_unavailable())
mount.path.parent.chmod(0o700)
mount.path.unlink()
print(mount.is_unavailable())
"""
    assert run_confined([sys.executable, "-c", script]).stdout.split() == ["True", "False"]
