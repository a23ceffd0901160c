"""Lets scripts that were saved on Windows run. A shell takes the CR for part of each line's last word."""

import codecs
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from trainshed_worker.staging.working_directory import listed, own_files

_MAX_SCRIPT_BYTES = 1024 * 1024
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh")
_SHELLS = ("sh", "bash", "dash", "zsh")


def mend(code: Path, argv: Sequence[str]) -> list[str]:
    """Rewrite the job's own copy of each such script. Returns warnings."""
    run_by_shell = {code / word for before, word in pairwise(argv) if Path(before).name in _SHELLS}
    run_directly = {code / word for word in argv if word.startswith("./")}
    mended = []
    for path, fingerprint in own_files(code):
        is_shell_script = path.suffix in _SHELL_SUFFIXES or path in run_by_shell
        # Python reads CRLF itself. Only its `#!` line matters, and only if it is run as a program.
        may_have_shebang = not path.suffix or path in run_directly
        if fingerprint.size > _MAX_SCRIPT_BYTES or not (is_shell_script or may_have_shebang):
            continue
        with path.open("rb") as file:
            start = file.read(len(codecs.BOM_UTF8) + 2)
            if not is_shell_script and not start.removeprefix(codecs.BOM_UTF8).startswith(b"#!"):
                continue
            content = start + file.read()
        line_end = b"\r\n" if b"\n" in content else b"\r"
        plain = content.removeprefix(codecs.BOM_UTF8).replace(line_end, b"\n")
        # A script may carry an archive after its last line.
        if plain != content and b"\0" not in content:
            path.write_bytes(plain)
            mended.append(str(path.relative_to(code)))
    if not mended:
        return []
    return [
        "Removed Windows line ends (CRLF) or a byte order mark from the job's copy of "
        f"{listed(sorted(mended))}. A shell cannot read those, so save scripts with LF."
    ]
