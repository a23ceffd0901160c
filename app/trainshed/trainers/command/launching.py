"""Decides how a command's processes are started: by the program itself, or by torchrun."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from trainshed.trainers.command.arguments import is_python
from trainshed.trainers.command.spec import CommandSpec
from trainshed.trainers.protocol import Launcher

_TORCHRUN_MODULES = {"torch.distributed.run", "torch.distributed.launch"}


def starts_torchrun(command: Sequence[str]) -> bool:
    return PurePosixPath(command[0]).name == "torchrun" or not _TORCHRUN_MODULES.isdisjoint(command)


def launcher_of(spec: CommandSpec) -> Launcher:
    if spec.launcher == "none" and starts_torchrun(spec.command):
        return "torchrun"  # without its variables, two jobs on a machine could meet on its default port
    return spec.launcher or "env"


def launched(argv: Sequence[str], launcher: Launcher) -> Sequence[str]:
    """torchrun needs no flags, since it reads their values from the `PET_` variables."""
    if launcher != "torchrun" or starts_torchrun(argv):
        return argv
    python = argv[0] if is_python(argv[0]) else "python"
    options = [] if argv[0].endswith(".py") else ["--no-python"]
    # Without `--`, torchrun refuses a script's flag that abbreviates several of its own, as --log does.
    return [python, "-m", "torch.distributed.run", *options, "--", *argv]
