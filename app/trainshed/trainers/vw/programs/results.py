"""Turns what a learner predicts into the fields of a result."""

import heapq
import math
from typing import Any

from .forms import multi_line_reduction
from .labels import names_in
from .learner import BadExample
from .options import Options

Fields = dict[str, object]


class Results:
    """Names what a classifier predicts as its training data did."""

    def __init__(self, options: Options, top_k: int) -> None:
        self._options, self._top_k = options, top_k
        self._names = names_in(options)
        self._first = int(options.get("indexing", ["1"])[0])
        self._reduction = multi_line_reduction(options)

    def describe(self, prediction: Any) -> Fields:
        if self._reduction:
            try:
                return self._describe_printed(prediction)
            except (ValueError, IndexError):
                raise BadExample(f"Vowpal Wabbit predicted {prediction!r:.100}") from None
        if isinstance(prediction, int):
            return self._choice(prediction)
        value = _rounded(prediction)
        if "oaa" not in self._options or not isinstance(value, list):
            return {"value": value}
        return self._ranking(
            heapq.nlargest(self._top_k, enumerate(value, self._first), key=lambda each: each[1])
        )

    def _describe_printed(self, printed: str) -> Fields:
        if not printed.strip():
            raise BadExample("Vowpal Wabbit gave no prediction; has the example any actions?")
        if self._reduction == "search_task":
            words = printed.split()
            return {"value": [int(word) if word.isdecimal() and not self._names else word for word in words]}
        rows = [row.split()[0] for row in printed.split("\n") if row.strip()]  # a tag may follow
        if self._reduction in ("ccb_explore_adf", "slates"):
            return {"value": list(map(_pairs, rows))}
        if ":" in rows[0]:
            pairs = _pairs(rows[0])
            fields = self._ranking(pairs[: self._top_k])
            if "cb_explore_adf" in self._options:
                fields["value"] = [probability for _, probability in sorted(pairs)]
            return fields
        if "probabilities" in self._options:
            return {"value": _rounded(list(map(float, rows)))}
        # There is a row for each line of the example, and all but the chosen one's are 0.
        return self._choice(max(map(int, rows)))

    def _choice(self, number: int) -> Fields:
        return {"value": number, "label": self._name(number)}

    def _ranking(self, best: list[tuple[int, float]]) -> Fields:
        return self._choice(best[0][0]) | {"scores": {self._name(number): score for number, score in best}}

    def _name(self, number: int) -> str:
        return self._names[number - 1] if self._names else str(number)


def _pairs(row: str) -> list[tuple[int, float]]:
    """From `ACTION:SCORE,ACTION:SCORE`."""
    halves = (pair.partition(":") for pair in row.split(",") if pair)
    return [(int(action), _rounded(float(score))) for action, _, score in halves]


def _rounded(prediction: Any) -> Any:
    """To the digits that single precision has."""
    if isinstance(prediction, list | tuple):
        return list(map(_rounded, prediction))
    if not isinstance(prediction, float):
        return prediction
    if not math.isfinite(prediction):
        raise BadExample("the prediction is not a finite number")
    return float(f"{prediction:.7g}")
