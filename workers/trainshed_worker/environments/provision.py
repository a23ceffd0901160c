"""Gives a plan its runtime."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from trainshed.runtimes import caffe, pinned, python, versions
from trainshed.trainers.protocol import CaffeRuntime, PinnedRuntime, PythonRuntime, Runtime, ServiceRuntime
from trainshed_worker.context import RankContext
from trainshed_worker.environments import user_environments


@dataclass(frozen=True)
class Provided:
    programs: Path
    readable: Sequence[Path]
    env: Mapping[str, str] = field(default_factory=dict)
    writable: Sequence[Path] = ()
    sees_machine_packages: bool = False

    def versions(self) -> dict[str, Any]:
        return versions.describe(self.programs.parent, sees_machine_packages=self.sees_machine_packages)


def provide(context: RankContext, runtime: Runtime) -> Provided:
    settings = context.settings
    match runtime:
        case CaffeRuntime():
            prefix = context.control.wait_for(partial(caffe.prefix, settings))
            return Provided(prefix / "bin", [prefix])
        case PythonRuntime():
            prefix, interpreter_paths, is_plain = user_environments.provide(context, runtime)
            downloads = user_environments.download_cache(context)
            variables = {"VIRTUAL_ENV": str(prefix), "XDG_CACHE_HOME": str(downloads)}
            return Provided(prefix / "bin", [prefix, *interpreter_paths], variables, [downloads], is_plain)
        case PinnedRuntime(name):
            prefix = context.control.wait_for(partial(pinned.prefix, settings, name))
            return Provided(prefix / "bin", [prefix, *pinned.interpreter_paths(settings, name)])
        case ServiceRuntime():
            importable = [path for path in map(Path, sys.path) if path.is_absolute() and path.exists()]
            return Provided(
                Path(sys.executable).parent,
                [Path(sys.prefix), *python.interpreter_paths(), *importable],
                {"PYTHONPATH": os.pathsep.join(map(str, importable))},
            )
