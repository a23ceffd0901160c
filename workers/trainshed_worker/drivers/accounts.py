"""The worker's user and group, as a job sees them.

A sandbox cannot ask LDAP, and `docker run --user` gives an id with no name at all. But programs, PyTorch
among them, fail when their user has none.
"""

import grp
import os
import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_UNNAMED = "trainshed"


@cache
def user_name() -> str:
    with suppress(KeyError):
        return pwd.getpwuid(os.getuid()).pw_name
    name = os.environ.get("USER", "")
    return name if re.fullmatch(r"[\w.@-]+", name) else _UNNAMED


def completed_files(home: str, etc: Path = Path("/etc")) -> Iterator[tuple[str, str]]:
    """The path and new text of `passwd` and of `group`, if the one in `etc` lacks the worker's entry."""
    uid, gid = os.getuid(), os.getgid()
    if (text := _unless_listed(etc / "passwd", uid)) is not None:
        yield "/etc/passwd", f"{text}{user_name()}:x:{uid}:{gid}::{home}:/bin/sh\n"
    if (text := _unless_listed(etc / "group", gid)) is not None:
        yield "/etc/group", f"{text}{_group_name()}:x:{gid}:\n"


@cache
def _group_name() -> str:
    with suppress(KeyError):
        return grp.getgrgid(os.getgid()).gr_name
    return user_name()


def _unless_listed(file: Path, id: int) -> str | None:
    lines = []
    with suppress(OSError):
        lines = os.fsdecode(file.read_bytes()).splitlines()
    if any(line.split(":")[2:3] == [str(id)] for line in lines):
        return None
    return "".join(f"{line}\n" for line in lines)
