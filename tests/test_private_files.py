import sys
from pathlib import Path

import pytest

from localthought.errors import LocalthoughtError, UsageError
from localthought.system.files import check_output_path, write_private_file


@pytest.mark.skipif(sys.platform == "win32", reason="reads POSIX permissions")
def test_write_replaces_world_readable_file_with_mode_0600(tmp_path):
    file = tmp_path / "trace.html"
    file.write_text("old")
    file.chmod(0o644)
    write_private_file(file, "new £")
    assert (file.read_text(encoding="utf-8"), file.stat().st_mode & 0o777) == ("new £", 0o600)


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing/trace.html", "Cannot write"), ("", "not a file"), ("lease.pdf", "overwritten")],
)
def test_invalid_output_path_is_rejected_without_side_effects(tmp_path, name, message):
    (tmp_path / "lease.pdf").write_text("mine")
    check_output_path(tmp_path / "trace.html", (".html",))
    with pytest.raises(UsageError, match=message):
        check_output_path(tmp_path / name, (".html",))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_failed_write_preserves_existing_file(tmp_path, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(28, "No space left on device")

    write_private_file(tmp_path / "trace.html", "old")
    monkeypatch.setattr(Path, "write_text", raise_disk_full)
    with pytest.raises(LocalthoughtError, match="No space left"):
        write_private_file(tmp_path / "trace.html", "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(sys.platform == "win32", reason="creates symlinks")
def test_write_follows_symlink_and_replaces_symlink_loop(tmp_path):
    (tmp_path / "link.html").symlink_to("trace.html")
    (tmp_path / "loop.html").symlink_to("loop.html")
    for name in "link.html", "loop.html":
        check_output_path(tmp_path / name, (".html",))
        write_private_file(tmp_path / name, name)
    assert [(tmp_path / name).read_text() for name in ("trace.html", "loop.html")] == [
        "link.html",
        "loop.html",
    ]
