import re
from pathlib import Path

import pytest

from trainshed.domain.states import MAX_LOST_ATTEMPTS, MOVES, JobState, Outcome, Reason, after_attempt

WHY = Reason("why", "Because.")


def test_the_diagram_in_the_docs_shows_exactly_the_legal_moves():
    page = (Path(__file__).parents[2] / "docs" / "concepts.md").read_text()
    drawn = set(re.findall(r"^\s+(\w+) --> (\w+)", page, re.MULTILINE))
    assert drawn == {(source, target) for source, targets in MOVES.items() for target in targets}


def test_only_succeeded_failed_and_cancelled_are_final():
    assert {state for state in JobState if state.is_final} == {"succeeded", "failed", "cancelled"}


@pytest.mark.parametrize(
    ("outcome", "cancel_requested", "lost_attempts", "state", "code"),
    [
        (Outcome.SUCCEEDED, False, 0, "succeeded", None),
        (Outcome.SUCCEEDED, True, 0, "succeeded", None),
        (Outcome.FAILED, False, 0, "failed", "why"),
        (Outcome.FAILED, True, 0, "cancelled", "cancelled"),
        (Outcome.INTERRUPTED, False, 0, "queued", "why"),
        (Outcome.INTERRUPTED, True, 0, "cancelled", "cancelled"),
        (Outcome.LOST, False, MAX_LOST_ATTEMPTS - 1, "queued", "why"),
        (Outcome.LOST, True, 1, "cancelled", "cancelled"),
        (Outcome.LOST, False, MAX_LOST_ATTEMPTS, "failed", "too_many_lost_workers"),
    ],
)
def test_the_end_of_an_attempt_decides_the_next_state(outcome, cancel_requested, lost_attempts, state, code):
    next_state, reason = after_attempt(
        outcome, WHY, cancel_requested=cancel_requested, lost_attempts=lost_attempts
    )
    assert (next_state, reason and reason.code) == (state, code)
