"""What staging leaves ready."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainshed.services.attempts import Ending
from trainshed.trainers.protocol import Plan

MAX_RESULT_BYTES = 256 * 1024


@dataclass(frozen=True)
class Staged:
    plan: Plan
    result_file: Path
    max_result_bytes: int = MAX_RESULT_BYTES
    warnings: Sequence[str] = ()
    collect: Callable[[Ending], None] | None = None
    """For work that leaves something other than outputs, a result and a model: stores that instead."""
