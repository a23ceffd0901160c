"""The parts of NVIDIA's driver that an image needs from the machine.

An image brings CUDA, but the libraries beneath CUDA must match the kernel's module. These are the ones that
NVIDIA's libnvidia-container mounts for its `compute`, `utility` and `video` capabilities.
"""

import platform
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

# NVIDIA's own CUDA images have both of these on their search paths.
LIBRARIES, PROGRAMS = Path("/usr/local/nvidia/lib64"), Path("/usr/local/nvidia/bin")

_PROGRAMS = ("nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server")
_LIBRARIES = re.compile(
    r"""lib(?: cuda | cudadebugger | nvcuvid | vdpau_nvidia
             | nvidia-(?: ml | cfg | nscq | opencl | gpucomp | ptxjitcompiler | fatbinaryloader | allocator
                        | compiler | pkcs11 | pkcs11-openssl3 | nvvm\d* | tileiras | encode | opticalflow ))
        \.so (?:\.\d+)*""",
    re.VERBOSE,
)
_LISTED = re.compile(r"^\s+(\S+) \((.*)\) => (.+)$", re.MULTILINE)
# How ldconfig marks a library for this processor. A machine may have 32-bit ones of the same names.
_MARKS = {"x86_64": "x86-64", "aarch64": "AArch64"}


def driver_files() -> dict[Path, Path]:
    """The machine's files, by their place in an image. Read afresh, since the driver may be upgraded."""
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, text=True).stdout if ldconfig else ""
    found = {PROGRAMS / name: shutil.which(name) for name in _PROGRAMS}
    return libraries_in(listing) | {place: Path(path).resolve() for place, path in found.items() if path}


def libraries_in(listing: str) -> dict[Path, Path]:
    """`listing` is what `ldconfig -p` prints, where the first of a name is the one that the loader takes."""
    files: dict[Path, Path] = {}
    for name, marks, path in _LISTED.findall(listing):
        real = Path(path).resolve()
        is_native = _MARKS.get(platform.machine(), "64bit") in marks
        if is_native and _LIBRARIES.fullmatch(name) and real.is_file() and "stubs" not in real.parts:
            files.setdefault(LIBRARIES / name, real)
            files.setdefault(LIBRARIES / real.name, real)  # the driver opens some by their full version
    return files


def search_paths(env: Mapping[str, str]) -> dict[str, str]:
    """Ours come last, so that a job can put CUDA's forward-compatibility libraries first."""
    paths = {}
    for name, folder in (("PATH", PROGRAMS), ("LD_LIBRARY_PATH", LIBRARIES)):
        paths[name] = ":".join(dict.fromkeys(filter(None, [*env.get(name, "").split(":"), str(folder)])))
    return paths
