"""Distributions that a `choice` would pass on unsampled."""

import json
from random import Random

import pytest

from tests.support.sweeps import between, choice
from trainshed.domain import spaces
from trainshed.schemas.sweeps import SweepRequest

RATE = between(0.1, 0.9)


@pytest.mark.parametrize(
    ("values", "param", "switch"),
    [
        ([0, RATE], "x", {"x_kind": "sampled"}),
        (["adam", {"type": "sgd", "momentum": RATE}], "momentum", {"x": "sgd"}),
        ([{"layers": [{"drop": choice(0.2, 0.5)}]}], "drop", {"x": "sampled"}),
    ],
)
def test_the_warning_shows_a_space_that_samples_the_distribution(values, param, switch):
    [warning] = spaces.warnings({"x": choice(*values), "y": RATE})
    shown, _ = json.JSONDecoder().raw_decode(warning, warning.index("{"))
    space = spaces.Space(SweepRequest(solver_id="s", algorithm="random", space=shown).space)
    sampled = [point for seed in range(9) if param in (point := space.random_point(Random(seed)))]

    assert 0 < len(sampled) < 9
    assert all(switch.items() <= point.items() and 0.1 <= point[param] <= 0.9 for point in sampled)


def test_other_objects_get_no_warning():
    values = [{"type": "uniform"}, {"type": "int", "bits": 8}, {"type": ["choice"], "low": 0, "high": 1}]
    assert spaces.warnings({"x": choice(*values)}) == []
