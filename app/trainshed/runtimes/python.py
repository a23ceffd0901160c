"""Python environments for jobs, on the interpreter that runs the service."""

import hashlib
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

import uv

from trainshed.runtimes.cache import ensure_built
from trainshed.settings import Settings


def interpreter() -> Path:
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def interpreter_paths() -> list[Path]:
    """What a sandbox must show for any of these environments to start."""
    return [
        Path(sys.base_prefix),
        Path(sys.base_prefix).resolve(),
        Path(getattr(sys, "_base_executable", sys.executable)),
    ]


def plain_environment(settings: Settings) -> Path:
    """For jobs without requirements: a `python` that sees the machine's own packages."""
    builder = venv.EnvBuilder(system_site_packages=True, symlinks=True)
    return ensure_built(settings.cache_dir / "environments" / _fingerprint([]), builder.create)


def environment_path(settings: Settings, user_id: str, requirements: Sequence[str]) -> Path:
    """Each user has their own, because installing a package can run that user's code."""
    return settings.cache_dir / "environments" / user_id / _fingerprint(requirements)


def package_cache(settings: Settings, user_id: str) -> Path:
    return settings.cache_dir / "packages" / user_id


def build_commands(environment: Path, requirements_file: Path, cache: Path) -> list[list[str]]:
    common = [uv.find_uv_bin(), "--no-config", "--no-progress", "--color=never", f"--cache-dir={cache}"]
    return [
        [*common, "venv", "--allow-existing", f"--python={interpreter()}", str(environment)],
        # Jobs see the environment read-only, so they could never write the bytecode themselves.
        [
            *common,
            "pip",
            "install",
            "--compile-bytecode",
            "--link-mode=copy",
            f"--python={environment}",
            f"--requirements={requirements_file}",
        ],
    ]


def _fingerprint(requirements: Sequence[str]) -> str:
    identity = "\n".join([str(interpreter()), sys.version, *requirements])
    return hashlib.sha256(identity.encode()).hexdigest()[:20]
