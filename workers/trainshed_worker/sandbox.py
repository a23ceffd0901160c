"""Starts a job's programs, under bubblewrap wherever it works.

Either way the process started is a warden: it exits with the program's status, or 128 plus its signal, and
takes the whole tree with it when the program ends or the worker dies.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trainshed.domain.errors import TrainshedError
from trainshed.runtimes import programs
from trainshed.settings import Settings

log = logging.getLogger(__name__)

# A list of what may be seen, not of what may not: /etc holds secrets too.
_SYSTEM = ["/usr", "/sys", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"] + [
    f"/etc/{name}"
    for name in (
        *("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "os-release", "localtime", "fonts"),
        *("passwd", "group", "nsswitch.conf", "hosts", "resolv.conf", "services", "protocols", "mime.types"),
        *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "crypto-policies"),
        *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    )
]
_REAPER = Path(__file__).with_name("reaper.py")


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    tmp: Path
    writable: Sequence[Path]
    readable: Sequence[Path] = ()


class Sandbox(Protocol):
    isolation: str

    def start(self, command: Command) -> subprocess.Popen[bytes]: ...


class NoSandbox:
    isolation = "none"

    def start(self, command: Command) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", _REAPER, *command.argv],
            cwd=command.cwd,
            env={"TMPDIR": str(command.tmp), **command.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )


class Bubblewrap:
    isolation = "bubblewrap"

    def __init__(self, program: Path, shown: Sequence[Path], hidden: Sequence[Path]) -> None:
        self._program = program
        self._shown = [path for path in (*map(Path, _SYSTEM), *shown) if path.exists()]
        self._hidden = hidden

    def start(self, command: Command) -> subprocess.Popen[bytes]:
        # The job's variables go in as options: as bubblewrap's own, LD_PRELOAD would act outside the sandbox.
        with tempfile.TemporaryFile() as options:
            options.write(b"".join(os.fsencode(option) + b"\0" for option in self._options(command)))
            options.seek(0)
            return subprocess.Popen(
                [self._program, "--args", str(options.fileno()), "--", *command.argv],
                env={},
                pass_fds=[options.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )

    def _options(self, command: Command) -> list[str | Path]:
        shown = _outermost([*self._shown, *command.readable], self._hidden)
        mounts: list[tuple[str | Path, ...]] = [("--bind", command.tmp, Path("/tmp"))]
        mounts += (("--ro-bind", path, path) for path in shown)
        mounts += (
            ("--tmpfs", path)
            for path in self._hidden
            if path.exists() and any(map(path.is_relative_to, shown))
        )
        mounts += (("--bind", path, path) for path in command.writable)
        mounts.sort(key=lambda mount: len(Path(mount[-1]).parts))  # a folder before whatever lies in it
        variables = (("--setenv", *pair) for pair in {"TMPDIR": "/tmp", **command.env}.items())
        return [
            *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
            *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"),
            *(part for option in (*mounts, *variables) for part in option),
            *("--remount-ro", "/", "--chdir", command.cwd),
        ]


def _outermost(paths: Sequence[Path], hidden: Sequence[Path]) -> list[Path]:
    """Leave out a path that another already shows: if it is a link, bubblewrap cannot mount on it."""

    def shows(outer: Path, path: Path) -> bool:
        return outer in path.parents and not any(
            outer in each.parents and path.is_relative_to(each) for each in hidden
        )

    return [path for path in dict.fromkeys(paths) if not any(shows(outer, path) for outer in paths)]


def best_available(settings: Settings, hidden: Sequence[Path], scratch: Path) -> Sandbox:
    """Try a sandbox for real: bubblewrap can be installed, yet barred from making namespaces."""
    obstacle = "TRAINSHED_SANDBOX is off"
    if settings.sandbox:
        try:
            sandbox = Bubblewrap(programs.bubblewrap(settings), settings.sandbox_paths, hidden)
            with sandbox.start(Command(["/bin/sh", "-c", ":"], scratch, {}, scratch, [scratch])) as probe:
                obstacle = probe.communicate()[1].decode(errors="replace").strip()
            if probe.returncode == 0:
                return sandbox
        except (TrainshedError, OSError) as error:
            obstacle = str(error)
    admitted = "every user" if settings.allow_unsandboxed else "admins only"
    log.warning(
        "No sandbox (%s). Jobs can read all that this worker can; it runs the own code of %s.",
        obstacle,
        admitted,
    )
    return NoSandbox()
