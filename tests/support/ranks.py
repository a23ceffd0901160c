"""The processes in which a job's ranks run."""

from contextlib import suppress

import psutil

from tests.support.waiting import until


def program(job, rank, *arguments):
    """Wait for the rank's process that has these arguments, among those that this one has started."""
    marks = {"TRAINSHED_JOB_ID": job["id"], "TRAINSHED_RANK": str(rank)}

    def find():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):  # others end while it looks
                if tuple(process.cmdline()[1:]) == arguments and marks.items() <= process.environ().items():
                    return process
        return None

    return until(find, 300)
