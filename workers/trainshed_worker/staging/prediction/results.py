"""Checks the results that a program wrote, and gives them the form in which they are stored."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO

from pydantic import ValidationError

from trainshed.domain.errors import JobFailure
from trainshed.domain.fields import require_storable
from trainshed.schemas.predictions import PredictionResult, ResultCounts
from trainshed.trainers.protocol import PREDICTION_RESULTS
from trainshed_worker.reporting.masking import Mask

MAX_LINE_BYTES = 1024 * 1024

_ANSWERS = ("label", "scores", "value", "error")
_ADVICE = 'Write a line of JSON for each input, such as {"input": "a.png", "label": "cat"}.'


def bad_results(cause: str) -> JobFailure:
    return JobFailure("bad_results", f"{cause}. {_ADVICE}")


def read(file: IO[bytes]) -> Iterator[PredictionResult]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
        try:
            if len(line) > MAX_LINE_BYTES:
                raise ValueError(f"is longer than {MAX_LINE_BYTES:,} bytes")
            if text := line.decode("utf-8-sig").strip():
                yield _parse(text)
        except (ValueError, RecursionError) as error:
            raise bad_results(f"Line {number} of {PREDICTION_RESULTS} {_fault(error)}") from None


def masked(result: PredictionResult, mask: Mask) -> PredictionResult:
    fields = {name: mask.in_json(value) for name, value in result if name != "scores"}
    scores = result.scores and {mask.in_text(name): score for name, score in result.scores.items()}
    return result.model_copy(update={**fields, "scores": scores})


def stored_lines(results: Iterable[PredictionResult], counts: ResultCounts) -> Iterator[bytes]:
    """NaN and infinity become null, as in every response. `counts` grows on the way."""
    for result in results:
        counts.results += 1
        counts.errors += result.error is not None
        yield f"{result.model_dump_json(exclude_none=True)}\n".encode()


def _parse(text: str) -> PredictionResult:
    fields = json.loads(text, parse_constant=lambda _: None)
    if not isinstance(fields, dict):
        raise ValueError("is not a JSON object")
    require_storable(fields)
    if unknown := next((name for name in fields if name not in PredictionResult.model_fields), None):
        raise ValueError(f"has the unknown field {unknown!r:.80}; put what else you have in `value`")
    if fields.keys().isdisjoint(_ANSWERS):
        raise ValueError(f"has none of {', '.join(_ANSWERS)}")
    # Classes are often numbers, and rows are often named by theirs.
    fields |= {name: str(fields[name]) for name in ("input", "label") if type(fields.get(name)) is int}
    return PredictionResult.model_validate(fields, strict=True)


def _fault(error: ValueError | RecursionError) -> str:
    match error:
        case ValidationError():
            first = error.errors()[0]
            return f"has no valid `{'.'.join(map(str, first['loc'])):.80}` ({first['msg']})"
        case json.JSONDecodeError():
            return f"is not JSON ({error.msg}, at column {error.colno})"
        case UnicodeDecodeError():
            return "is not UTF-8"
        case RecursionError():
            return "is nested too deeply"
        case _:
            return str(error)
