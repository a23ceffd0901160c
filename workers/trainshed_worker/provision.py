"""Gives a plan its runtime."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainshed.domain.errors import JobFailure
from trainshed.runtimes import caffe, pinned, python
from trainshed.schemas.logs import Stream
from trainshed.trainers.protocol import CaffeRuntime, PinnedRuntime, PythonRuntime, Runtime, ServiceRuntime
from trainshed_worker import caching, disks, environment
from trainshed_worker.context import RankContext
from trainshed_worker.sandbox import Command
from trainshed_worker.supervision import StopPolicy, supervise
from trainshed_worker.tee import last_lines

_KEPT_BUILD_OUTPUT = 16 * 1024


@dataclass(frozen=True)
class Provided:
    programs: Path
    readable: Sequence[Path]
    env: Mapping[str, str] = field(default_factory=dict)


def provide(context: RankContext, runtime: Runtime) -> Provided:
    settings = context.backend.settings
    match runtime:
        case CaffeRuntime():
            prefix = caffe.prefix(settings)
            return Provided(prefix / "bin", [prefix])
        case PythonRuntime(requirements):
            prefix = (
                _with_requirements(context, requirements)
                if requirements
                else python.plain_environment(settings)
            )
            return Provided(
                prefix / "bin", [prefix, *python.interpreter_paths()], {"VIRTUAL_ENV": str(prefix)}
            )
        case PinnedRuntime(name):
            prefix = pinned.prefix(settings, name)
            return Provided(prefix / "bin", [prefix, *pinned.interpreter_paths(settings, name)])
        case ServiceRuntime():
            importable = [path for path in map(Path, sys.path) if path.is_absolute() and path.exists()]
            return Provided(
                Path(sys.executable).parent,
                [Path(sys.prefix), *python.interpreter_paths(), *importable],
                {"PYTHONPATH": os.pathsep.join(map(str, importable))},
            )


def _with_requirements(context: RankContext, requirements: Sequence[str]) -> Path:
    settings, user_id = context.backend.settings, context.assignment.user_id

    def build(prefix: Path) -> None:
        with caching.adding_to(context, python.package_cache(settings, user_id)) as cache:
            _install(context, prefix, cache, requirements)

    return caching.use(context, python.environment_path(settings, user_id, requirements), build)


def _install(context: RankContext, prefix: Path, cache: Path, requirements: Sequence[str]) -> None:
    """In the sandbox, like the job itself, since building a package runs its code."""
    settings, workspace = context.backend.settings, context.workspace
    context.reporter.phase = "installing"
    listing = workspace.inputs / "requirements-of-the-solver.txt"
    listing.write_text("\n".join(requirements), "utf-8")
    env = environment.basics(settings, workspace)
    output = bytearray()

    def keep(data: bytes) -> None:
        output.extend(data)
        del output[:-_KEPT_BUILD_OUTPUT]

    def stop_wanted() -> bool:
        context.control.check()
        return False

    for argv in python.build_commands(prefix, listing, cache):
        output.clear()
        # None of the job's inputs, since a build has the network even where jobs have none.
        readable = [Path(argv[0]), listing, workspace.nothing, *python.interpreter_paths()]
        readable += environment.certificate_paths(env)
        # It starts in an empty folder, so that what is cached depends on the requirements alone.
        writable = [prefix, cache, workspace.home]
        command = Command(argv, workspace.nothing, env, workspace.tmp, writable, readable, needs_network=True)
        if supervise(context.sandbox, command, dict.fromkeys(Stream, keep), StopPolicy(stop_wanted)).code:
            cause = last_lines(bytes(output))
            if disks.is_blamed(cause):
                raise disks.failure(cause)
            raise JobFailure("requirements_failed", f"The requirements could not be installed:\n{cause}")
