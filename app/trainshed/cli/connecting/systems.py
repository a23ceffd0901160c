"""The user's commands work on any system. The service does not."""

from importlib.util import find_spec

from trainshed.domain.errors import TrainshedError


def require_posix() -> None:
    if find_spec("fcntl") is None:
        raise TrainshedError(
            "The service cannot run on this system. Run it on Linux, or in WSL, "
            "and use it from here with `trainshed login URL`."
        )
