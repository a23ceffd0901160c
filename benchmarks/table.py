"""The rows that benchmarks yield, and the table that they make."""

import operator
import platform
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

import psutil

from trainshed.settings import GIB, usable_cpus

_SIGNS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}
_HEADINGS = ("Row", "Trainshed", "Compared with", "Ratio", "Target", "Met")


@dataclass(frozen=True)
class Row:
    title: str
    value: float
    unit: str
    peer: tuple[str, float] | None = None
    """Its name, and its figure in the same unit."""
    target: tuple[str, float] | None = None
    """A sign and a bound: on the ratio if there is a peer, and else on the value."""
    speedup: bool = False
    """The ratio is the peer's figure over Trainshed's, rather than the reverse."""

    @property
    def ratio(self):
        return self.peer[1] / self.value if self.speedup else self.value / self.peer[1]

    def cells(self):
        peer = ratio = target = met = ""
        if self.peer:
            peer = f"{self.peer[0]}: {_figure(self.peer[1])} {self.unit}"
            ratio = f"{_figure(self.ratio)}x{' faster' if self.speedup else ''}"
        if self.target:
            sign, bound = self.target
            target = f"{sign} {bound:g}{'x' if self.peer else f' {self.unit}'}"
            met = "yes" if _SIGNS[sign](self.ratio if self.peer else self.value, bound) else "NO"
        return self.title, f"{_figure(self.value)} {self.unit}", peer, ratio, target, met


def median_ms(seconds):
    return 1000 * statistics.median(seconds)


def p95_ms(seconds):
    return 1000 * statistics.quantiles(seconds, n=20, method="inclusive")[-1]


def _figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def markdown(rows):
    lines = [_HEADINGS, *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def hardware():
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{usable_cpus()} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / GIB:.0f} GiB, Linux {platform.release()}, "
        f"Python {platform.python_version()}"
    )
