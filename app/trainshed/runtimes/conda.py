"""Prefixes of conda-forge packages, installed once under the cache directory.

rattler is imported only when something must be fetched, so finding a finished prefix costs two `stat` calls.
"""

from __future__ import annotations

import asyncio
import hashlib
import platform
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from trainshed.domain.errors import DownloadFailed, TrainshedError
from trainshed.runtimes.cache import ensure_built
from trainshed.settings import Settings

if TYPE_CHECKING:
    from rattler import Gateway, RepoDataRecord

CHANNEL = "conda-forge"


class NotPackaged(TrainshedError):
    """There is no build for this machine, so trying again will not help."""

    code = "unsupported_platform"


def this_platform() -> str:
    return f"{platform.system()} {platform.machine()}"


def location(settings: Settings, name: str, specs: Sequence[str]) -> Path:
    """Where what is made from `specs` lives. New specs get a new place, so running jobs keep the old one."""
    digest = hashlib.sha256("\n".join([this_platform(), *specs]).encode()).hexdigest()
    return settings.cache_dir / "runtimes" / f"{name}-{digest[:12]}"


def prefix(settings: Settings, package: str, version: str = "*") -> Path:
    """A prefix that holds `package` and what it depends on, built for this machine."""
    spec = f"{package} {version}"

    async def solve(gateway: Gateway) -> list[RepoDataRecord]:
        import rattler
        from rattler.exceptions import SolverError

        try:
            return await rattler.solve(
                [CHANNEL], [spec], gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
            )
        except SolverError as error:
            raise NotPackaged(
                f"{CHANNEL} has no {spec.removesuffix(' *')} for {this_platform()}. "
                "Install it with this system's package manager."
            ) from error

    return ensure_built(
        location(settings, package, [spec]), lambda target: _install(settings, package, solve, target)
    )


def install_exactly(settings: Settings, title: str, builds: Sequence[str], subdir: str, target: Path) -> None:
    """Install `builds`, each written NAME=VERSION=BUILD, and nothing that they claim to depend on."""

    async def look_up(gateway: Gateway) -> list[RepoDataRecord]:
        from rattler import Subdir

        specs = ["{} =={} {}".format(*build.split("=")) for build in builds]
        found = await gateway.query([CHANNEL], [Subdir(subdir), "noarch"], specs, recursive=False)
        records = {f"{r.name.normalized}={r.version}={r.build}": r for each in found for r in each}
        if missing := [build for build in builds if build not in records]:
            raise DownloadFailed(f"Could not fetch {title}: {CHANNEL} does not list {', '.join(missing)}.")
        return [records[build] for build in builds]

    _install(settings, title, look_up, target)


def _install(
    settings: Settings,
    title: str,
    choose: Callable[[Gateway], Awaitable[list[RepoDataRecord]]],
    target: Path,
) -> None:
    import rattler
    from rattler.exceptions import GatewayError, InstallerError

    # Prefixes hard-link to these files, so keeping them costs little and lets a broken download resume.
    downloads = settings.cache_dir / "runtimes" / "conda"
    on_terminal = sys.stderr.isatty()

    async def fetch() -> None:
        records = await choose(rattler.Gateway(downloads / "index", show_progress=on_terminal))
        await rattler.install(
            records,
            target,
            cache_dir=downloads / "packages",
            execute_link_scripts=False,
            show_progress=on_terminal,
        )

    print(f"Fetching {title} from {CHANNEL}. This happens once.", file=sys.stderr, flush=True)
    try:
        asyncio.run(fetch())
    except (GatewayError, InstallerError) as error:
        cause = " ".join(str(error).split())
        raise DownloadFailed(
            f"Could not fetch {title} from {CHANNEL}: {cause}. "
            f"Check the network and the free space in {settings.cache_dir}, then try again."
        ) from error
