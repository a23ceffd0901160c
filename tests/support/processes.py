from contextlib import suppress

import psutil


def marked(mark):
    """Live processes that have `mark` as the value of a variable, as a job's have its id."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if mark in process.environ().values():
                found.append(process.pid)
    return found
