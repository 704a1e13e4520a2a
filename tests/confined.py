"""Runs a command as an unprivileged user, with read-only or nearly full mounts."""

import functools
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

LOCALTHOUGHT_COMMAND = [sys.executable, "-m", "localthought"]

# Without capabilities, file permissions are enforced even if the tests run as root.
_BWRAP_COMMAND = "bwrap --unshare-user --uid 1000 --gid 1000 --cap-drop ALL --die-with-parent --dev-bind / /"
_PAGE_BYTES = 4096


def run_confined(command, *, read_only=(), small_disk=None, free_bytes=0, **options):
    """Run an argument list or a shell string. Skip the test if user namespaces are unavailable.

    The directory `small_disk` is copied to a tmpfs with `free_bytes` available, and copied back afterwards,
    so a test can continue as if the user had freed disk space.
    """
    if not _has_user_namespaces():
        pytest.skip("bubblewrap or user namespaces are missing")
    script = command if isinstance(command, str) else shlex.join(map(str, command))
    mounts = [argument for directory in read_only for argument in ("--ro-bind", directory, directory)]
    with tempfile.TemporaryDirectory() as host_dir:
        if small_disk:
            used_bytes = sum(path.lstat().st_size + _PAGE_BYTES for path in Path(small_disk).rglob("*"))
            size = free_bytes + _PAGE_BYTES + used_bytes
            mounts += ["--bind", small_disk, host_dir]
            mounts += ["--size", size, "--perms", "0700", "--tmpfs", small_disk]
            script = _wrap_in_tmpfs_script(script, str(small_disk), host_dir, free_bytes)
        arguments = [*_BWRAP_COMMAND.split(), *map(str, mounts), "sh", "-c", script]
        return subprocess.run(arguments, capture_output=True, text=True, check=False, **options)


def _wrap_in_tmpfs_script(script, tmpfs_dir, host_dir, free_bytes):
    tmpfs_dir, host_dir = shlex.quote(tmpfs_dir), shlex.quote(host_dir)
    return f"""
        cp -a {host_dir}/. {tmpfs_dir} && head -c {free_bytes} /dev/zero > {tmpfs_dir}/.reserved || exit 99
        cat /dev/zero > {tmpfs_dir}/.filler 2> /dev/null
        rm {tmpfs_dir}/.reserved
        ({script})
        status=$?
        rm {tmpfs_dir}/.filler && find {host_dir} -mindepth 1 -delete || exit 99
        cp -a {tmpfs_dir}/. {host_dir} || exit 99
        exit $status
    """


@functools.cache
def _has_user_namespaces():
    return bool(shutil.which("bwrap")) and not subprocess.call([*_BWRAP_COMMAND.split(), "true"])
