"""How the service's own programs, which import and prepare, tell the worker their progress or failure."""

import json
import re
from collections.abc import Sequence

from trainshed.domain.errors import JobFailure, TrainshedError
from trainshed.trainers.protocol import OutputReader, Point, Progress

_PROGRESS = re.compile(r"^progress: (\d+)(?:/(\d+))?$", re.MULTILINE)
_FAILURE = re.compile(r"^failure: (\{.*\})$", re.MULTILINE)


def progress_line(step: int, total: int | None) -> str:
    return f"progress: {step}/{total}" if total else f"progress: {step}"


def failure_line(error: TrainshedError) -> str:
    return f"failure: {json.dumps({'code': error.code, 'message': error.message})}"


class StatusReader(OutputReader):
    def read(self, lines: str) -> Sequence[Point]:
        for step, total in _PROGRESS.findall(lines):
            self.progress = Progress(int(step), int(total) if total else None)
        if match := _FAILURE.search(lines):
            self.failure = JobFailure(**json.loads(match[1]))
        return ()
