import atexit
from contextlib import ExitStack

from trainshed.embedded.address import LOOPBACK, reserved

_HELD = ExitStack()
atexit.register(_HELD.close)


def reserved_address():
    """A port for a server that binds it later, or again after a restart. It is held until the tests end."""
    return _HELD.enter_context(reserved(LOOPBACK, 0))
