"""What a finished trial tells an optimizer."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from trainshed.client.bridging.program import NOTES
from trainshed.client.documents.common import Reason
from trainshed.client.documents.sweeps import Trial
from trainshed.client.errors import ClientError

log = logging.getLogger("trainshed.client")


@dataclass(frozen=True)
class Outcome:
    state: str
    """A final state of a job."""
    reason: Reason | None
    job_id: str | None = None
    outputs: Mapping[str, Any] = field(default_factory=dict)
    """The job's last metrics, overridden by the entries of its result."""
    traceback: str | None = None

    @classmethod
    def of(cls, trial: Trial) -> Self:
        """Raises ClientError for a failure that every other trial would meet too."""
        result: dict[str, Any] = dict(trial.result) if isinstance(trial.result, dict) else {}
        notes, reason = result.pop(NOTES, {}), trial.reason
        if reason and reason.code == "requirements_failed":
            raise ClientError(f"{trial.job_id}: {reason.message}", code=reason.code)
        if notes.get("is_loaded") is False:
            message = (
                f"{trial.job_id} could not load the objective. {notes['error'].rstrip('.')}. "
                'Name the packages that it uses in spec={"requirements": [...]}, at your own versions.'
            )
            raise ClientError(message, code="objective_not_loaded")
        if trial.state == "failed" and "error" in notes:
            reason = Reason(code="exception", message=notes["error"])
        if lost := notes.get("lost"):
            log.warning(
                "%s: a result is a small JSON document, so it lacks the real value of %s. "
                "Save such things in $TRAINSHED_OUTPUT_DIR.",
                trial.job_id,
                ", ".join(lost),
            )
        not_finite = {name: float(text) for name, text in notes.get("not_finite", {}).items()}
        return cls(
            trial.state, reason, trial.job_id, trial.metrics | result | not_finite, notes.get("traceback")
        )

    def number(self, name: str) -> float | None:
        """None for an output that is missing, NaN or no number."""
        value = self.outputs.get(name)
        return float(value) if isinstance(value, int | float) and not math.isnan(value) else None

    def lacking(self, missing: list[str]) -> "Outcome":
        """A job that succeeded without the outputs that it was run for has failed its optimizer."""
        if self.state != "succeeded" or not missing:
            return self
        message = f"It gave no value for {', '.join(missing)}. Its outputs are {dict(self.outputs)!r:.300}."
        return Outcome("failed", Reason(code="no_value", message=message), self.job_id, self.outputs)

    def report(self) -> None:
        if self.state == "failed" and self.reason:
            log.warning("%s failed. %s", self.job_id, self.reason.message)
