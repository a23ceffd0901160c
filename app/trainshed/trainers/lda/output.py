"""Reads what the LDA programs report."""

import re
from collections.abc import Sequence

from trainshed.domain.errors import JobFailure
from trainshed.trainers.metric_lines import MetricLines
from trainshed.trainers.protocol import OutputReader, Point, Progress

_REPORT = re.compile(
    r"""^(?: (?P<metrics> metrics:\ .* )
           | progress:\ (?P<done>\d+)\ of\ (?P<total>\d+)\ .*
           | warning:\ (?P<warning>.*)
           | error\ \((?P<code>\w+)\):\ (?P<cause>.*) )$""",
    re.MULTILINE | re.VERBOSE,
)


class LdaReader(OutputReader):
    """The other half of `programs/reports.py`."""

    def __init__(self) -> None:
        self._metrics = MetricLines({})

    def read(self, lines: str) -> Sequence[Point]:
        points: list[Point] = []
        for report in _REPORT.finditer(lines):
            if report["metrics"]:
                points += self._metrics.read(report["metrics"])
            elif report["done"]:
                self.progress = Progress(int(report["done"]), int(report["total"]))
            elif report["code"]:
                self.failure = JobFailure(report["code"], report["cause"])
            else:
                self.warnings = [*self.warnings, report["warning"]]
        return points
