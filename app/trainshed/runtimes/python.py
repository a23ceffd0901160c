"""Python environments for jobs, and the interpreters under them."""

import hashlib
import platform
import shutil
import sys
import venv
from collections.abc import Sequence
from pathlib import Path

import uv

from trainshed.domain.errors import JobFailure
from trainshed.runtimes import conda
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


def other_interpreter(settings: Settings, version: str) -> Path | None:
    """The system's Python of this version, or else conda-forge's. None if the service's own will do."""
    if f"{platform.python_version()}.".startswith(f"{version}."):
        return None
    if found := shutil.which(f"python{version}", path="/usr/local/bin:/usr/bin"):
        return Path(found).resolve()
    try:
        return conda.prefix(settings, "python", f"{version}.*") / "bin" / "python"
    except conda.NotPackaged:
        cause = f"There is no Python {version} for {conda.this_platform()}. Choose another `python`."
        raise JobFailure("requirements_failed", cause) from None


def plain_environment(settings: Settings) -> Path:
    """For jobs without requirements: a `python` that sees the machine's own packages."""
    builder = venv.EnvBuilder(system_site_packages=True, symlinks=True)
    return ensure_built(settings.cache_dir / "environments" / fingerprint([]), builder.create)


def build_commands(
    environment: Path, requirements_files: Sequence[Path], cache: Path, python: Path | None = None
) -> list[list[str]]:
    common = [uv.find_uv_bin(), "--no-config", "--no-progress", "--color=never", f"--cache-dir={cache}"]
    return [
        [*common, "venv", "--allow-existing", f"--python={python or interpreter()}", str(environment)],
        # Jobs see the environment read-only, so they could never write the bytecode themselves.
        [
            *common,
            "pip",
            "install",
            "--compile-bytecode",
            "--link-mode=copy",
            f"--python={environment}",
            *(f"--requirements={file}" for file in requirements_files),
        ],
    ]


def fingerprint(parts: Sequence[str]) -> str:
    identity = "\n".join([str(interpreter()), sys.version, *parts])
    return hashlib.sha256(identity.encode()).hexdigest()[:20]
