"""Starts a job's programs, under bubblewrap wherever it works.

Either way the process started is a warden: it exits with the program's status, or 128 plus its signal, and
takes the whole tree with it when the program ends or the worker dies.
"""

import logging
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from trainshed.domain.errors import TrainshedError
from trainshed.runtimes import programs
from trainshed.settings import Settings
from trainshed_worker.hardware import Gpu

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
_TMP = Path("/tmp")
_REAPER = Path(__file__).with_name("reaper.py")


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    tmp: Path
    writable: Sequence[Path]
    readable: Sequence[Path] = ()
    mounts: Mapping[Path, Path] = field(default_factory=dict)
    """Paths to show read-only in another place, by that place. It takes a sandbox."""
    gpus: Sequence[Gpu] = ()
    memory_mb: int = 0
    """For all its processes together. 0 is no limit."""
    links: Mapping[Path, Path] = field(default_factory=dict)
    """Symbolic links to make, where there is a sandbox and nothing shown is in their way."""
    needs_network: bool = False
    """Keep the network even where jobs have none: for installing requirements and importing URLs."""

    def variables(self, tmp: Path) -> dict[str, str]:
        visible = ",".join(gpu.name for gpu in self.gpus)
        return {"TMPDIR": str(tmp), **self.env, "CUDA_VISIBLE_DEVICES": visible}


class Sandbox(Protocol):
    isolation: str

    def start(self, command: Command) -> AbstractContextManager[subprocess.Popen[bytes]]: ...


class NoSandbox:
    isolation = "none"

    def start(self, command: Command) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-I", "-S", _REAPER, *command.argv],
            cwd=command.cwd,
            env=command.variables(command.tmp),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )


class Bubblewrap:
    isolation = "bubblewrap"

    def __init__(self, program: Path, shown: Sequence[Path], hidden: Sequence[Path], network: bool) -> None:
        self._program, self._network = program, network
        self._shown = [path for path in (*map(Path, _SYSTEM), *shown) if path.exists()]
        self._kernel_controls = _kernel_controls() if os.geteuid() == 0 else []
        self._hidden = [path.resolve() for path in hidden]
        # Not --new-session, which would take the sandbox's first process out of the lifeline's reach.
        self._setsid = shutil.which("setsid", path=os.defpath) or "/usr/bin/setsid"

    @contextmanager
    def start(self, command: Command) -> Iterator[subprocess.Popen[bytes]]:
        # The job's variables go in as options: as bubblewrap's own, LD_PRELOAD would act outside the sandbox.
        options = b"".join(os.fsencode(option) + b"\0" for option in self._options(command))
        theirs, ours = os.pipe()
        with ExitStack() as stack:
            with suppress(BrokenPipeError), os.fdopen(ours, "wb") as pipe:
                with os.fdopen(theirs, "rb"):
                    warden = subprocess.Popen(
                        [self._program, "--args", str(theirs), "--", self._setsid, "--", *command.argv],
                        env={},
                        pass_fds=[theirs],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.PIPE,
                        start_new_session=True,
                    )
                stack.enter_context(warden)
                stack.enter_context(_lifeline(warden.pid))
                pipe.write(options)  # until now it has been waiting
            yield warden

    def _options(self, command: Command) -> list[str | Path]:
        variables = (("--setenv", *pair) for pair in command.variables(_TMP).items())
        return [
            *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
            *(() if self._network or command.needs_network else ("--unshare-net",)),
            *("--cap-drop", "ALL", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"),
            *(part for option in (*self._mounts(command), *variables) for part in option),
            *("--chdir", command.cwd),
        ]

    def _mounts(self, command: Command) -> list[tuple[str | Path, ...]]:
        outermost = _outermost([*self._shown, *command.readable], self._hidden)
        shown = {**{path: path for path in outermost}, **command.mounts}
        covered = list(dict.fromkeys(self._hidden_among(shown)))
        nodes = dict.fromkeys(node for gpu in command.gpus for node in gpu.nodes)
        taken = [*shown, *command.writable]
        mounts: list[tuple[str | Path, ...]] = [("--bind", command.tmp, _TMP)]
        mounts += (("--ro-bind", source, place) for place, source in shown.items())
        mounts += (("--ro-bind-try", path, path) for path in self._kernel_controls)
        mounts += (("--tmpfs", path) for path in covered)
        mounts += (("--bind", path, path) for path in command.writable)
        mounts += (("--dev-bind-try", node, node) for node in nodes)
        mounts += (
            ("--symlink", target, link)
            for link, target in command.links.items()
            if not any(link.is_relative_to(path) or path.is_relative_to(link) for path in taken)
        )
        mounts.sort(key=lambda mount: len(Path(mount[-1]).parts))  # a folder before whatever lies in it
        mounts += (("--remount-ro", path) for path in (*covered, Path("/")) if path not in command.writable)
        return mounts

    def _hidden_among(self, shown: Mapping[Path, Path]) -> Iterator[Path]:
        """Where private folders would appear, also by way of a link."""
        for place, source in shown.items():
            real = source.resolve()
            for hidden in self._hidden:
                if hidden.is_relative_to(real) and hidden.exists():
                    yield place / hidden.relative_to(real)


def _kernel_controls() -> list[Path]:
    """Root needs no capability to write these, and bubblewrap leaves /proc/sys among them open."""
    named = (path for path in Path("/proc").glob("[!0-9]*") if not path.is_symlink())
    return [path for path in named if path.is_dir() or path.stat().st_mode & stat.S_IWUSR]


def _lifeline(group: int) -> subprocess.Popen[bytes]:
    """Kills a process group when closed, or when the worker dies.

    Bubblewrap's --die-with-parent misses a death during the milliseconds in which it sets up.
    """
    script = f"trap '' HUP INT QUIT TERM; read _; kill -s KILL -- -{group} 2>/dev/null"
    return subprocess.Popen(["/bin/sh", "-c", script], env={}, stdin=subprocess.PIPE, start_new_session=True)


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
            program = programs.bubblewrap(settings)
            sandbox = Bubblewrap(program, settings.sandbox_paths, hidden, settings.job_network)
            with sandbox.start(Command(["/bin/sh", "-c", ":"], scratch, {}, scratch, [scratch])) as probe:
                obstacle = probe.communicate()[1].decode(errors="replace").strip()
            if probe.returncode == 0:
                return sandbox
        except (TrainshedError, OSError) as error:
            obstacle = str(error)
    if not settings.job_network:
        raise TrainshedError(
            f"TRAINSHED_JOB_NETWORK=false takes a sandbox, and this worker has none ({obstacle}). "
            "Give it one, as docs/deployment.md describes, or unset the variable."
        )
    admitted = "every user" if settings.allow_unsandboxed else "admins only"
    log.warning(
        "No sandbox (%s). Jobs can read all that this worker can; it runs the own code of %s.",
        obstacle,
        admitted,
    )
    return NoSandbox()
