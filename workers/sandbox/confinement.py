"""Confines the calling process, on Linux: a few files, no network, no other programs, no other processes."""

import ctypes
import errno
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lcabench.benchmark
import lcabench.workers

SYSTEM_FILES = (
    *("/usr", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/localtime", "/dev/urandom"),
    *("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/proc/driver/nvidia", "/sys"),
)
DENIED_CALLS = (
    *("socket", "connect", "io_uring_setup", "execve", "execveat", "fork", "vfork"),
    *("ptrace", "process_vm_readv", "process_vm_writev", "pidfd_open", "kill", "tkill", "setsid", "setpgid"),
    *("mount", "unshare", "setns", "bpf", "keyctl", "add_key", "request_key", "perf_event_open", "userfaultfd"),
    # Landlock does not govern a file's metadata.
    *("chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "truncate"),
)
CLONE_THREAD = 0x10000
PR_SET_PDEATHSIG = 1


def obstacle() -> str | None:
    """Why processes cannot be confined on this machine, or None if they can."""
    if sys.platform != "linux":
        return "confinement needs Linux"
    trial = f"from {__name__} import confine; confine(read=(), write=())"
    outcome = subprocess.run([sys.executable, "-P", "-c", trial], capture_output=True, text=True, check=False)
    return outcome.stderr.strip().rpartition("\n")[2] or "the trial process died" if outcome.returncode else None


def confine(read: Iterable[Path], write: Iterable[Path]) -> None:
    """Leave this thread, and all that it starts, only Python's own files and these."""
    files, calls = _file_rules(read, write), _call_filter()  # making them runs programs and opens libraries
    files.apply()
    calls.load()


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _file_rules(read: Iterable[Path], write: Iterable[Path]) -> Any:
    from py_landlock import AccessFs, Landlock

    python: list[str | Path] = [
        sys.prefix,
        sys.base_prefix,
        *filter(None, sys.path),
        *lcabench.benchmark.__path__,
        *lcabench.workers.__path__,
    ]
    devices = [Path("/dev/null"), *filter(Path.is_char_device, Path("/dev").glob("nvidia*"))]
    changes = AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.MAKE_REG | AccessFs.REMOVE_FILE
    rules = Landlock(strict=False)  # older kernels lack the rules for sockets and signals, which seccomp covers
    for path in filter(Path.exists, map(Path, [*python, *SYSTEM_FILES, *read])):
        rules.add_path_rule(path, access=AccessFs.READ_FILE | (AccessFs.READ_DIR if path.is_dir() else AccessFs(0)))
    rules.add_path_rule(*devices, access=AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.IOCTL_DEV)
    rules.add_path_rule(*write, access=changes | AccessFs.READ_FILE | AccessFs.READ_DIR)
    return rules


def _call_filter() -> Any:
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ALLOW)
    calls.set_attr(seccomp.Attr.CTL_TSYNC, 1)
    for name in DENIED_CALLS:
        calls.add_rule(seccomp.ERRNO(errno.EPERM), name)
    # Threads, but no processes. A filter cannot read clone3's flags; without it, libc uses clone.
    calls.add_rule(seccomp.ERRNO(errno.EPERM), "clone", seccomp.Arg(0, seccomp.MASKED_EQ, CLONE_THREAD, 0))
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    return calls
