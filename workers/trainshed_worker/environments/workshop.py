"""Runs the programs that build an environment.

They run in the sandbox, since building a package runs its code. They have the network, so they see no data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import uv

from trainshed.domain.errors import JobFailure
from trainshed.schemas.logs import Stream
from trainshed_worker.context import RankContext
from trainshed_worker.drivers.command import Command
from trainshed_worker.drivers.supervision import StopPolicy, supervise
from trainshed_worker.environments import variables
from trainshed_worker.machine import disks
from trainshed_worker.reporting.masking import Mask, MaskedStream

_KEPT_OUTPUT_BYTES = 4000
_MAX_ANSWER_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Base:
    """What an environment is built on."""

    interpreter: Path
    readable: Sequence[Path]
    """What a sandbox must show for it to start."""

    @property
    def identity(self) -> str:
        """Bases that differ in this share no environment."""
        return str(self.interpreter)


@dataclass(frozen=True)
class Workshop:
    context: RankContext
    base: Base
    solver_env: Mapping[str, str]
    packages: Path
    """The cache of downloaded packages."""
    cwd: Path
    writable: Sequence[Path]
    readable: Sequence[Path] = ()
    programs: Sequence[Path] = ()
    """Folders that come first on the PATH."""
    env: Mapping[str, str] = field(default_factory=dict)

    def within(self, folder: Path) -> Self:
        return replace(self, cwd=self.cwd / folder)

    def command(self, argv: Sequence[str | Path]) -> Command:
        """Every program of a build is started as this says."""
        context, workspace = self.context, self.context.workspace
        basics, tools = variables.basics(context.settings, workspace), self._tools()
        env = {
            **basics,
            **self.solver_env,
            **context.assignment.secrets,
            **self.env,
            "PATH": ":".join([*map(str, self.programs), str(tools), basics["PATH"]]),
            "HOME": basics["HOME"],
            "UV_CACHE_DIR": str(self.packages),
            "UV_LINK_MODE": "copy",
            "UV_NO_PROGRESS": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "NO_COLOR": "1",
            "GIT_TERMINAL_PROMPT": "0",
        }
        readable = [tools, Path(uv.find_uv_bin()), *self.base.readable, *self.readable]
        return Command(
            [str(part) for part in argv],
            self.cwd,
            env,
            workspace.tmp,
            [*self.writable, self.packages, workspace.home],
            [*readable, *variables.certificate_paths(basics)],
            gpus=context.gpus,  # conda and compilers choose their builds by the GPU that they find
            needs_network=True,
        )

    def run(self, *argv: str | Path, failure: str = "The requirements could not be installed") -> None:
        self._supervise(argv, failure, answer=None)

    def ask(self, *argv: str | Path, failure: str = "The environment could not be examined") -> bytes:
        """Return the program's stdout. The worker itself opens nothing that a build could have written."""
        answer = bytearray()
        self._supervise(argv, failure, answer)
        return bytes(answer)

    def _supervise(self, argv: Sequence[str | Path], failure: str, answer: bytearray | None) -> None:
        context, output = self.context, bytearray()
        # All of it goes to stderr, so that a job's stdout is the same whether or not it had to build.
        log = context.reporter.tees[Stream.STDERR]

        def show(data: bytes) -> None:
            log.write(data)
            output.extend(data)
            del output[:-_KEPT_OUTPUT_BYTES]

        def keep(data: bytes) -> None:
            assert answer is not None
            answer.extend(data[: _MAX_ANSWER_BYTES - len(answer)])

        def stop_wanted() -> bool:
            context.control.check()
            return False

        mask = Mask(context.assignment.secrets.values())
        streams = {stream: MaskedStream(mask, show) for stream in Stream}
        sinks = {Stream.STDERR: streams[Stream.STDERR].write}
        sinks[Stream.STDOUT] = streams[Stream.STDOUT].write if answer is None else keep
        ended = supervise(context.driver, self.command(argv), sinks, StopPolicy(stop_wanted))
        for stream in streams.values():
            stream.flush()
        log.end_line()
        if ended.code:
            cause = output.decode(errors="replace").strip() or f"It {ended.describe()}."
            if disks.is_blamed(cause):
                raise disks.failure(cause)
            raise JobFailure("requirements_failed", f"{mask.in_text(failure)}:\n{cause}")

    def _tools(self) -> Path:
        """A folder that holds `uv` and nothing else of the service's."""
        folder = self.context.workspace.root / "tools"
        if not folder.exists():
            folder.mkdir()
            (folder / "uv").symlink_to(uv.find_uv_bin())
        return folder
