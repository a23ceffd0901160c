import threading

import pytest

from trainshed.control_plane.messages import Claim
from trainshed.domain.ids import RankId
from trainshed.domain.states import CANCELLED
from trainshed_worker.link.rank_state import Control, Stopped


def test_a_rank_that_waits_for_a_stalled_fetch_can_be_stopped():
    control, mirror = Control(None, Claim(RankId("job", 1, 0))), threading.Event()
    assert control.wait_for(lambda: 7) == 7
    with pytest.raises(ZeroDivisionError):
        control.wait_for(lambda: 1 / 0)
    control.ask_to_stop(CANCELLED)
    with pytest.raises(Stopped):
        control.wait_for(mirror.wait)
    mirror.set()
