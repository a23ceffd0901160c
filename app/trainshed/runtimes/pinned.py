"""The Python environments of built-in trainers. Each is the wheels listed in NAME.txt, beside this module."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from trainshed.domain.errors import DownloadFailed, TrainshedError
from trainshed.runtimes import conda, python
from trainshed.runtimes.cache import ensure_built
from trainshed.settings import PREFIX, Settings

_PRINT_INTERPRETER = "import sys; print(sys.base_prefix, sys._base_executable, sep='\\n')"


@dataclass(frozen=True)
class _Wheels:
    """Where all of a runtime's packages have one."""

    title: str
    platforms: tuple[str, ...]
    newest_python: tuple[int, int]

    def fit(self) -> bool:
        return conda.this_platform() in self.platforms and sys.version_info[:2] <= self.newest_python


_LINUX = ("Linux x86_64", "Linux aarch64")
_WHEELS = {
    "vw": _Wheels("Vowpal Wabbit", (*_LINUX, "Darwin arm64", "Darwin x86_64"), (3, 14)),
    "lda": _Wheels("gensim", _LINUX, (3, 13)),
}


def can_provide(settings: Settings, name: str) -> bool:
    return _operators_own(settings, name) is not None or _WHEELS[name].fit()


def prefix(settings: Settings, name: str) -> Path:
    """A directory whose `bin/python` has the runtime's packages. All users of a machine share it."""
    wheels, variable = _WHEELS[name], f"{PREFIX}{name.upper()}_DIR"
    if own := _operators_own(settings, name):
        if not (own / "bin" / "python").is_file():
            raise TrainshedError(f"{variable} is {own}, which has no bin/python.")
        return own
    if not wheels.fit():
        major, minor = wheels.newest_python
        raise conda.NotPackaged(
            f"{wheels.title} is packaged for {', '.join(wheels.platforms)}, up to Python {major}.{minor}. "
            f"Install it in a Python environment of your own, and set {variable} to that."
        )
    pins = Path(__file__).with_name(f"{name}.txt")
    identity = [str(python.interpreter()), sys.version, pins.read_text("utf-8")]
    return ensure_built(
        conda.location(settings, name, identity),
        lambda target: _install(settings, wheels.title, pins, target),
    )


def interpreter_paths(settings: Settings, name: str) -> list[Path]:
    """What a sandbox must show, besides the prefix. An operator's may be built on any Python."""
    if _operators_own(settings, name) is None:
        return python.interpreter_paths()
    argv = [str(prefix(settings, name) / "bin" / "python"), "-I", "-c", _PRINT_INTERPRETER]
    printed = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    base, executable = map(Path, printed.splitlines())
    return [base, base.resolve(), executable]


def _operators_own(settings: Settings, name: str) -> Path | None:
    return {"vw": settings.vw_dir, "lda": settings.lda_dir}[name]


def _install(settings: Settings, title: str, pins: Path, target: Path) -> None:
    print(f"Fetching {title}. This happens once.", file=sys.stderr, flush=True)
    create, install = python.build_commands(target, [pins], settings.cache_dir / "runtimes" / "uv")
    # This runs outside any sandbox, so it takes only what is pinned, and nothing that has to be built.
    for argv in (create, [*install, "--no-deps", "--only-binary=:all:"]):
        ended = subprocess.run(argv, capture_output=True, text=True)
        if ended.returncode:
            raise DownloadFailed(
                f"Could not fetch {title}: {' '.join(ended.stderr.split())}. "
                f"Check the network and the free space in {settings.cache_dir}, then try again."
            )
