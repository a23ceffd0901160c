"""Says how a stopping worker gets on: in its log, and in a note that `trainshed up` waits on."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from trainshed.domain.errors import TrainshedError
from trainshed.settings import Settings
from trainshed_worker.link.rank_state import Control

log = logging.getLogger(__name__)

_EVERY_SECONDS = 2


@contextmanager
def reported(settings: Settings, ranks: Sequence[Control]) -> Iterator[None]:
    """Around the wait for these ranks. Raises, and leaves the note, if any of them gave up an upload."""
    note, done = settings.hand_back_note(os.getpid()), threading.Event()
    jobs = ", ".join(dict.fromkeys(each.claim.rank.job_id for each in ranks))
    at_first = sum(each.uploaded_bytes for each in ranks)

    def write(text: str) -> None:
        with suppress(OSError):  # a full disk must not keep the jobs from being handed back
            note.write_text(text)

    def keep_saying() -> None:
        said = ""
        while ranks and not done.is_set():
            sent = sum(each.uploaded_bytes for each in ranks) - at_first
            text = f"Stopping {jobs}" + (f": {sent / 1e6:,.1f} MB uploaded so far." if sent else ".")
            if text != said:
                log.info("%s", said := text)
                write(text)
            done.wait(_EVERY_SECONDS)

    thread = threading.Thread(target=keep_saying, name="hand-back", daemon=True)
    thread.start()
    yield
    done.set()
    thread.join()
    if lost := [f"{folder} of {each.claim.rank.job_id}" for each in ranks for folder in each.given_up]:
        write(text := f"An outage kept it from storing {', '.join(lost)}.")
        raise TrainshedError(f"The worker has stopped. {text}")
    note.unlink(missing_ok=True)
