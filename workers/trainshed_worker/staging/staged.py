"""What staging leaves ready."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainshed.trainers.protocol import Plan

MAX_RESULT_BYTES = 256 * 1024


@dataclass(frozen=True)
class Staged:
    plan: Plan
    result_file: Path
    max_result_bytes: int = MAX_RESULT_BYTES
    warnings: Sequence[str] = ()
