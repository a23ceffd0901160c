"""Caffe 1.0: its programs for workers, and its prototxt schema for whoever checks a solver."""

import ast
import tempfile
from importlib import resources
from pathlib import Path

from trainshed.domain.errors import TrainshedError
from trainshed.runtimes import conda
from trainshed.runtimes.cache import ensure_built
from trainshed.settings import PREFIX, Settings

_PLATFORM, _SUBDIR = "Linux x86_64", "linux-64"
_GENERATED_MODULE = "lib/python*/site-packages/caffe/proto/caffe_pb2.py"


def can_provide(settings: Settings) -> bool:
    return settings.caffe_dir is not None or conda.this_platform() == _PLATFORM


def prefix(settings: Settings) -> Path:
    """A directory whose `bin` has `caffe`, its tools, and a `python` with pycaffe."""
    if settings.caffe_dir:
        if not (settings.caffe_dir / "bin" / "caffe").is_file():
            raise TrainshedError(f"{PREFIX}CAFFE_DIR is {settings.caffe_dir}, which has no bin/caffe.")
        return settings.caffe_dir
    if conda.this_platform() != _PLATFORM:
        raise conda.NotPackaged(
            f"Caffe is packaged for {_PLATFORM} only, and this machine is {conda.this_platform()}. "
            f"Build Caffe here and set {PREFIX}CAFFE_DIR to where it is installed."
        )
    builds = _pinned_builds()
    return ensure_built(
        conda.location(settings, "caffe", builds),
        lambda target: conda.install_exactly(settings, "Caffe", builds, _SUBDIR, target),
    )


def schema(settings: Settings) -> bytes:
    """Caffe 1.0's `caffe.proto` as a serialized FileDescriptorProto. Nothing is run, so any platform will do.

    It is never an operator's own build's, which may have fields for paths that no check here knows.
    """
    builds = [build for build in _pinned_builds() if build.startswith("caffe=")]

    def extract(target: Path) -> None:
        with tempfile.TemporaryDirectory(dir=target) as package:
            conda.install_exactly(settings, "Caffe's schema", builds, _SUBDIR, Path(package))
            (target / "caffe.pb").write_bytes(_descriptor_in(next(Path(package).glob(_GENERATED_MODULE))))

    return (ensure_built(conda.location(settings, "caffe-schema", builds), extract) / "caffe.pb").read_bytes()


def _pinned_builds() -> list[str]:
    lines = resources.files(__package__).joinpath(f"caffe-{_SUBDIR}.txt").read_text("utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def _descriptor_in(module: Path) -> bytes:
    """The longest bytes literal in protoc's output, which today's protobuf is too new to import."""
    nodes = ast.walk(ast.parse(module.read_bytes()))
    literals = [node.value for node in nodes if isinstance(node, ast.Constant) and type(node.value) is bytes]
    return max(literals, key=len)
