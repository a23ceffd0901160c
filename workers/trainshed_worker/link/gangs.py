"""A rank's seat in its attempt: it meets the other ranks, and starts together with them."""

import socket
import time
from collections.abc import Callable
from typing import TypeVar

from trainshed.services.common.backend import Backend
from trainshed.services.fleet import gangs
from trainshed.trainers.protocol import Gang
from trainshed_worker.link.rank_state import Control

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.25


class Seat:
    def __init__(self, backend: Backend, control: Control, nodes: int, address: str) -> None:
        self._backend, self._control, self._nodes, self._address = backend, control, nodes, address
        self._placeholder = socket.socket()

    def meet(self) -> Gang:
        """Rank 0 holds the port until its programs start, so that no other job is given it meanwhile."""
        backend, claim = self._backend, self._control.claim
        if self._nodes == 1:
            return Gang(port=self._hold_port(Gang.leader))
        if claim.rank.rank == 0:
            port = self._hold_port(self._address)
            self._control.persist(lambda: gangs.announce_port(backend, claim, port), grace_seconds=0)
        return self._wait_for(lambda: gangs.find(backend, claim))

    def wait_for_the_others(self) -> None:
        """Return when every rank has staged."""
        if self._nodes > 1:
            self._wait_for(lambda: gangs.report_staged(self._backend, self._control.claim))
        self.close()

    def close(self) -> None:
        self._placeholder.close()

    def _hold_port(self, address: str) -> int:
        self._placeholder.bind((address, 0))
        return int(self._placeholder.getsockname()[1])

    def _wait_for(self, look: Callable[[], T | None]) -> T:
        pause = _FIRST_PAUSE_SECONDS
        while not (found := self._control.persist(look, grace_seconds=0)):
            self._control.check()
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return found
