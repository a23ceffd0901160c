"""The Python environments and caches of users' own code.

Each cache owner has its own, because installing a package or running a job can change them.
"""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trainshed.domain.errors import JobFailure
from trainshed.runtimes import python
from trainshed.schemas.logs import Stream
from trainshed.trainers.command.environment import first_local_requirement
from trainshed.trainers.protocol import PythonRuntime
from trainshed_worker.context import RankContext
from trainshed_worker.drivers.command import Command
from trainshed_worker.drivers.supervision import StopPolicy, supervise
from trainshed_worker.environments import caching, variables
from trainshed_worker.machine import disks

MAX_REQUIREMENTS_BYTES = 8 * 1024 * 1024
_REQUIREMENTS_FILE = "requirements.txt"
_KEPT_BUILD_OUTPUT = 4000


class Environment(NamedTuple):
    prefix: Path
    interpreter_paths: list[Path]
    """What else a sandbox must show for it to start."""
    is_plain: bool
    """Nothing was asked for, so it is the worker's Python with the machine's packages."""


@dataclass(frozen=True)
class _Order:
    """All that an environment is made from."""

    interpreter: Path | None
    lines: Sequence[str]
    listing: bytes | None
    """The code's requirements.txt."""
    code: Path | None
    """Only if that names files of the code's. Otherwise an edit to the code needs no new environment."""

    @property
    def fingerprint(self) -> str:
        listing = hashlib.sha256(self.listing or b"").hexdigest()
        code = _tree_digest(self.code) if self.code else ""
        return python.fingerprint([str(self.interpreter), listing, code, *self.lines])

    @property
    def interpreter_paths(self) -> list[Path]:
        return [self.interpreter.parents[1]] if self.interpreter else python.interpreter_paths()


def provide(context: RankContext, runtime: PythonRuntime) -> Environment:
    settings, code = context.settings, context.workspace.paths().code
    listing = _read_listing(code / _REQUIREMENTS_FILE)
    names_files = first_local_requirement((listing or b"").decode("utf-8-sig", "replace"))
    interpreter = None
    if runtime.version is not None:
        interpreter = context.control.wait_for(partial(python.other_interpreter, settings, runtime.version))
    order = _Order(interpreter, runtime.requirements, listing, code if names_files else None)
    if not (order.interpreter or order.lines or order.listing):
        return Environment(python.plain_environment(settings), order.interpreter_paths, is_plain=True)
    prefix = settings.cache_dir / "environments" / context.assignment.cache_owner / order.fingerprint
    caching.use(context, prefix, lambda _: _build(context, order, prefix))
    return Environment(prefix, order.interpreter_paths, is_plain=False)


def download_cache(context: RankContext) -> Path:
    directory = context.settings.cache_dir / "downloads" / context.assignment.cache_owner
    return context.cleanup.enter_context(caching.adding_to(context, directory))


def _read_listing(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_REQUIREMENTS_BYTES:
        raise JobFailure("requirements_failed", f"{path.name} is larger than {MAX_REQUIREMENTS_BYTES} bytes.")
    return path.read_bytes()


def _tree_digest(root: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, root.rglob("*"))):
        with path.open("rb") as file:
            digest.update(bytes(path.relative_to(root)) + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _build(context: RankContext, order: _Order, prefix: Path) -> None:
    context.reporter.phase = "installing"
    # It lies inside the environment, since an editable install points at it for good.
    source = prefix / "source"
    if order.code:
        shutil.copytree(order.code, source)
    source.mkdir(exist_ok=True)
    files = {_REQUIREMENTS_FILE: order.listing, "solver-requirements.txt": "\n".join(order.lines).encode()}
    for name, content in files.items():
        if content:
            (source / name).write_bytes(content)
    packages = context.settings.cache_dir / "packages" / context.assignment.cache_owner
    listings = [Path(name) for name, content in files.items() if content]
    create, install = python.build_commands(prefix, listings, packages, order.interpreter)
    with caching.adding_to(context, packages):
        for argv in (create, install) if listings else (create,):
            _run(context, argv, source, [prefix, packages], order.interpreter_paths)


def _run(
    context: RankContext, argv: list[str], cwd: Path, writable: list[Path], readable: list[Path]
) -> None:
    """In the sandbox, since building a package runs its code. It has the network, so it sees no data."""
    workspace, output = context.workspace, bytearray()
    env = variables.basics(context.settings, workspace)

    def keep(data: bytes) -> None:
        output.extend(data)
        del output[:-_KEPT_BUILD_OUTPUT]

    def stop_wanted() -> bool:
        context.control.check()
        return False

    readable = [Path(argv[0]), *readable, *variables.certificate_paths(env)]
    command = Command(
        argv, cwd, env, workspace.tmp, [*writable, workspace.home], readable, needs_network=True
    )
    if supervise(context.driver, command, dict.fromkeys(Stream, keep), StopPolicy(stop_wanted)).code:
        cause = output.decode(errors="replace").strip()
        if disks.is_blamed(cause):
            raise disks.failure(cause)
        raise JobFailure("requirements_failed", f"The requirements could not be installed:\n{cause}")
