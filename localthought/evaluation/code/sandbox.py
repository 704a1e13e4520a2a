"""Starts Python under bubblewrap, restricted to computation and its standard streams."""

import errno
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

lazy import pyseccomp

from localthought.errors import LocalthoughtError

type Stream = int | IO[bytes]

# The syscalls that the interpreter needs to start, import and compute. Root is exempt from RLIMIT_NPROC,
# and shared memory from RLIMIT_AS, so forks and shared memory are denied here, as are sockets and keyrings.
_ALLOWED_SYSCALLS = """
    access arch_prctl brk clock_getres clock_gettime clock_nanosleep close dup dup2 dup3 execve exit
    exit_group faccessat fcntl fstat futex getcwd getdents64 getegid geteuid getgid getpid getrandom getrusage
    gettid gettimeofday getuid ioctl lseek lstat madvise mmap mprotect mremap munmap newfstatat open openat
    pread64 prlimit64 read readlink readlinkat readv rseq rt_sigaction rt_sigprocmask rt_sigreturn
    set_robust_list set_tid_address sigaltstack stat statx sysinfo uname wait4 write writev
"""
_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")


class SandboxError(LocalthoughtError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"Model-written code cannot be isolated here, so it is not run: {cause}. It needs Linux with "
            "bubblewrap, libseccomp (`apt install bubblewrap libseccomp2`) and user namespaces. "
            "Containers forbid those by default; use the host or a virtual machine."
        )


@contextmanager
def start_sandboxed_python(
    program: str, stdin: Stream, stdout: Stream, stderr: Stream
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `program` with only the standard library. It is killed when the block or this process exits."""
    bubblewrap = shutil.which("bwrap") if sys.platform == "linux" else None
    if bubblewrap is None:
        raise SandboxError("bubblewrap is not installed")
    # Use the base interpreter, so that the virtual environment need not be mounted.
    python = Path(sys._base_executable).resolve()  # type: ignore[attr-defined]
    with ExitStack() as stack:
        source, rules = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(2))
        source.write(program.encode())
        _write_seccomp_filter(rules)
        source.seek(0)
        rules.seek(0)
        command = [
            bubblewrap,
            *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--hostname", "sandbox"),
            *("--new-session", "--die-with-parent", "--seccomp", str(rules.fileno())),
            *("--setenv", "LD_LIBRARY_PATH", f"{sys.base_prefix}/lib", "--setenv", "PYTHONHASHSEED", "0"),
            *("--setenv", "PYTHONHOME", sys.base_prefix),
            *_build_mount_arguments(python),
            *("--dev-bind", "/dev/null", "/dev/null"),
            *("--ro-bind-data", str(source.fileno()), "/program.py", "--remount-ro", "/", "--chdir", "/"),
            *(str(python), "-S", "-B", "-X", "utf8", "/program.py"),
        ]
        descriptors = [source.fileno(), rules.fileno()]
        try:
            process = subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stderr, env={}, pass_fds=descriptors
            )
        except OSError as error:
            raise SandboxError(str(error)) from error
        stack.enter_context(process)
        stack.callback(process.kill)
        yield process


def _build_mount_arguments(python: Path) -> list[str]:
    """Never mount a whole prefix, which can be the user's home directory."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    mounts: list[str] = []
    for path in [*_SYSTEM_LIBRARIES, Path(sys.base_prefix, "lib"), standard_library, python]:
        mounts += ["--ro-bind-try", str(path), str(path)]
    if (packages := standard_library / "site-packages").is_dir():
        mounts += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    return mounts


def _write_seccomp_filter(file: IO[bytes]) -> None:
    try:
        default_action = pyseccomp.ERRNO(errno.ENOSYS)  # The first use imports pyseccomp.
    except (ImportError, OSError, RuntimeError) as error:
        raise SandboxError(f"libseccomp cannot be loaded ({error})") from error
    rules = pyseccomp.SyscallFilter(default_action)
    for syscall in _ALLOWED_SYSCALLS.split():
        rules.add_rule(pyseccomp.ALLOW, syscall)
    rules.export_bpf(file)
