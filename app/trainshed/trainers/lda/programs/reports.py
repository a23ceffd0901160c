"""What the programs print for the adapter's reader, and how they end."""

import os
import time
import traceback
from collections.abc import Callable, Mapping

_PROGRESS_EVERY_SECONDS = 1


class Failure(Exception):
    """Fails the job, with this code and message as its reason."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"error ({code}): {message}")


class Progress:
    def __init__(self, total: int, unit: str) -> None:
        self._total, self._unit = total, unit
        self._due = 0.0

    def reach(self, done: int) -> None:
        if done == self._total or time.monotonic() >= self._due:
            print(f"progress: {done} of {self._total} {self._unit}")
            self._due = time.monotonic() + _PROGRESS_EVERY_SECONDS


def warn(message: str) -> None:
    print(f"warning: {message}")


def record(step: int, metrics: Mapping[str, float]) -> None:
    print(f"metrics: step={step}", *(f"{name}={value!r}" for name, value in metrics.items()))


def run(program: Callable[[], None]) -> None:
    try:
        program()
    except Exception as error:
        print(error if isinstance(error, Failure) else traceback.format_exc(), flush=True)
        os._exit(1)  # in an orderly exit, the collective library crashes over its open connections
