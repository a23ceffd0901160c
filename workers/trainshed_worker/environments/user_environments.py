"""The Python environments and caches of users' own code.

Each cache owner has its own, because installing a package or running a job can change them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from trainshed.runtimes import environment_files, python
from trainshed.trainers.protocol import PythonRuntime
from trainshed_worker.context import RankContext
from trainshed_worker.environments import building, caching, declarations
from trainshed_worker.environments.building import Built, Order
from trainshed_worker.environments.workshop import Base, Workshop


class Environment(NamedTuple):
    home: Path
    """The folder of `bin/python`."""
    programs: Sequence[Path]
    """Folders that come first on the PATH."""
    readable: Sequence[Path]
    variables: Mapping[str, str]
    is_plain: bool = False
    """Nothing was asked for, so it is the worker's Python with the machine's packages."""


def provide(context: RankContext, runtime: PythonRuntime) -> Environment:
    settings, code = context.settings, context.workspace.paths().code
    order = Order(runtime, declaration_of(code, runtime))
    base = _base(context, order)
    asks_for_packages = order.declaration or runtime.requirements or runtime.conda or runtime.setup
    if not asks_for_packages and base.interpreter == python.interpreter():
        home = python.plain_environment(settings)
        return Environment(home, [home / "bin"], [home, *base.readable], {"VIRTUAL_ENV": str(home)}, True)

    def build(prefix: Path) -> None:
        with _workshop(context, order, base, prefix / "source", [prefix]) as workshop:
            building.build(workshop, order, prefix)

    sees_gpus = bool(context.gpus and (order.conda or runtime.setup))
    fingerprint = python.fingerprint([base.identity, order.fingerprint(code), str(sees_gpus)])
    prefix = settings.cache_dir / "environments" / context.assignment.cache_owner / fingerprint
    built = building.read_record(caching.use(context, prefix, build))
    environment = Environment(
        built.home(prefix), built.programs(prefix), [prefix, *base.readable], built.activated(prefix)
    )
    return _with_own_packages(context, order, base, built, environment) if built.own_packages else environment


def declaration_of(code: Path, runtime: PythonRuntime) -> declarations.Declaration | None:
    has_listing = (code / environment_files.REQUIREMENTS).is_file()
    name = runtime.file or (environment_files.REQUIREMENTS if has_listing else None)
    declaration = declarations.read(code, name) if name else None
    return declaration if runtime.file or (declaration and declaration.text) else None


def download_cache(context: RankContext) -> Path:
    directory = context.settings.cache_dir / "downloads" / context.assignment.cache_owner
    return context.cleanup.enter_context(caching.adding_to(context, directory))


def _base(context: RankContext, order: Order) -> Base:
    """The interpreter under the environment, unless conda brings one."""
    version, declaration = order.runtime.version, order.declaration
    if version is None and declaration:
        version = declaration.pinned_python or python.version_within(declaration.requires_python)
    if version and (
        other := context.control.wait_for(partial(python.other_interpreter, context.settings, version))
    ):
        return Base(other, [other.parents[1]])
    return Base(python.interpreter(), python.interpreter_paths())


def _with_own_packages(
    context: RankContext, order: Order, base: Base, built: Built, environment: Environment
) -> Environment:
    code, target = context.workspace.paths().code, context.workspace.job / "packages"
    target.mkdir()
    with _workshop(context, order, base, code, [code, target]) as workshop:
        workshop = replace(
            workshop, readable=environment.readable, programs=environment.programs, env=environment.variables
        )
        building.install_own_packages(workshop, built.own_packages, environment.home, target)
    return environment._replace(
        programs=[target / "bin", *environment.programs],
        variables={**environment.variables, building.OWN_PACKAGES_VARIABLE: str(target)},
    )


@contextmanager
def _workshop(
    context: RankContext, order: Order, base: Base, cwd: Path, writable: Sequence[Path]
) -> Iterator[Workshop]:
    context.reporter.phase = "installing"
    packages = context.settings.cache_dir / "packages" / context.assignment.cache_owner
    with caching.adding_to(context, packages):
        yield Workshop(context, base, order.runtime.env, packages, cwd, writable)
