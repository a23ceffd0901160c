"""Spaces, the samplers over them, and early stopping's rules."""

import statistics
import subprocess
import sys
from itertools import product
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sweeps import between, choice
from trainshed.cli.job_file import reader
from trainshed.domain.early_stopping import EarlyStopping
from trainshed.domain.spaces import Space, digest
from trainshed.schemas.sweeps import SweepRequest
from trainshed.services.sweeps import tpe

EVERY_KIND = {
    "beta": between(0.8, 1, when={"solver": ["adam"], "layers": [4.0, 6]}),
    "solver": choice("adam", "sgd", None, [1, {"a": True}]),
    "layers": between(2, 7, "int", step=2),
    "rate": between(1e-5, 1, "loguniform"),
    "width": between(8, 1000, "loguniform", step=8),
    "dropout": between(0, 0.35, step=0.1),
}


def space(**dimensions):
    return Space(SweepRequest(solver_id="s", algorithm="grid", space=dimensions).space)


def values(dimension):
    return [point["x"] for point in space(x=dimension).grid()]


def searched(space, loss, trials, seed=0):
    history = []
    for number in range(trials):
        [point] = tpe.suggest(space, history, [seed * 1000 + number])
        history.append(tpe.Observation(point, loss(point), is_live=False))
    return history


def test_steps_land_on_the_numbers_that_a_person_would_type():
    assert values(between(0, 0.3, step=0.1)) == [0, 0.1, 0.2, 0.3]
    assert values(between(-0.15, 0.2, step=0.15)) == [-0.15, 0, 0.15]
    assert values(between(1e-5, 3e-5, "loguniform", step=1e-5)) == [1e-5, 2e-5, 3e-5]
    assert repr(values(between(-1, 6, "int", step=3))) == "[-1, 2, 5]"


def test_true_and_one_are_different_choices():
    points = space(x=choice(1, True, "1"), y=choice("on", when={"x": [True]})).grid()
    assert repr(list(points)) == "[{'x': 1}, {'x': True, 'y': 'on'}, {'x': '1'}]"


@given(st.data())
def test_a_grid_has_each_point_once_and_can_go_on_from_any(data):
    sizes = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    conditions = [
        {
            other: data.draw(st.lists(st.integers(0, sizes[other] - 1), min_size=1, unique=True))
            for other in range(number)
            if data.draw(st.booleans())
        }
        for number in range(len(sizes))
    ]
    expected = set()
    for full in product(*map(range, sizes)):
        used = {}
        for number, when in enumerate(conditions):
            if all(used.get(f"p{other}") in allowed for other, allowed in when.items()):
                used[f"p{number}"] = full[number]
        expected.add(digest(used))
    dimensions = {
        f"p{number}": choice(*range(sizes[number]), when={f"p{k}": v for k, v in conditions[number].items()})
        for number in data.draw(st.permutations(range(len(sizes))))
    }

    grid = list(space(**dimensions).grid())

    assert sorted(map(digest, grid)) == sorted(expected)
    cut = data.draw(st.integers(0, len(grid) - 1))
    assert list(space(**dimensions).grid(after=grid[cut])) == grid[cut + 1 :]


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_samples_stay_in_the_space(sampler):
    whole = space(**EVERY_KIND)
    if sampler == "random":
        points = [whole.random_point(Random(seed)) for seed in range(200)]
    else:
        points = [each.point for seed in range(4) for each in searched(whole, lambda at: -len(at), 15, seed)]

    assert {point["layers"] for point in points} == {2, 4, 6}
    assert {point["dropout"] for point in points} == {0, 0.1, 0.2, 0.3}
    assert any("beta" in point for point in points)
    for point in points:
        assert ("beta" in point) == (point["solver"] == "adam" and point["layers"] > 2)
        assert point["width"] in range(8, 1001, 8)
        assert 1e-5 <= point["rate"] <= 1
        assert whole.projection(point) == point


def test_a_log_scale_gives_each_decade_the_same_chance():
    rates = [space(x=between(1e-6, 1, "loguniform")).random_point(Random(seed))["x"] for seed in range(400)]
    assert 3e-4 < statistics.median(rates) < 3e-3


def test_tpe_closes_in_on_the_best_and_leaves_the_region_where_trials_fail():
    def loss(point):
        return None if point["x"] > 0 else abs(point["x"] + 7)

    history = searched(space(x=between(-10, 10)), loss, 40)

    assert sum(each.loss is None for each in history[10:]) <= 5  # of 30, where chance would give 15
    assert min(each.loss for each in history if each.loss is not None) < 0.2
    assert history == searched(space(x=between(-10, 10)), loss, 40)


def test_an_earlier_point_teaches_only_if_it_lies_in_the_new_space():
    narrowed = space(x=between(0, 1), new=choice("a"))
    assert narrowed.projection({"x": 1, "dropped": 5}) == {"x": 1}
    assert [narrowed.projection({"x": x, "new": "a"}) for x in (1.5, True, "1")] == [{}, {}, {}]


def test_a_trainer_is_asked_about_each_choice_and_each_bound():
    probes = list(space(**EVERY_KIND).probes())
    assert {point.get("beta") for point in probes} == {None, 0.8, 1}
    assert all(any(point["solver"] == each for point in probes) for each in EVERY_KIND["solver"]["values"])


def test_the_example_is_a_valid_request():
    example = reader.read(Path(__file__).parents[3] / "examples/sweep-digits")
    assert example.request["space"]["learning_rate"]["low"] == 0.00001
    assert [(code / "train.py").exists() for code in example.local_paths.values()] == [True]


def test_the_api_and_the_worker_start_without_optuna():
    script = "import sys, trainshed.api.server, trainshed_worker.agent.celery_worker"
    script += "; sys.exit('optuna' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_rung_takes_the_first_point_at_or_beyond_it():
    halving = EarlyStopping(type="successive_halving", min_steps=2)
    curve = halving.extended([], [(0, 9), (1, 8), (2, 7), (5, 6), (7, None)])
    assert curve == [7, None]
    restarted = [(1, 9), (6, 9), (60, 1)]
    assert halving.extended(curve, restarted) == [7, None, 1, 1]
    assert len(EarlyStopping(type="median").extended([], [(10**18, 0)])) < 500


@pytest.mark.parametrize(
    ("rule", "curve", "peers", "rung"),
    [
        ("median", [3], [[1], [2], [9]], 0),
        ("median", [2], [[1], [2], [9]], None),
        ("median", [9], [[1], [2]], None),
        ("median", [None], [[1], [2], [9]], 0),
        ("median", [1, 9], [[5, 2]] * 3, None),  # its best so far counts, not its last
        ("median", [9, 1], [[5, 2]] * 3, None),  # it has caught up since the last look
        ("median", [9, 9], [[5]] * 3, 0),
        ("successive_halving", [2], [[1]], None),
        ("successive_halving", [2], [[1], [3]], 0),
        ("successive_halving", [1], [[1], [3]], None),
        ("successive_halving", [2], [[1], [3], [4], [5], [None]], None),
        ("successive_halving", [3.5], [[1], [3], [4], [5], [None]], 0),
    ],
)
def test_a_trial_is_stopped_only_when_enough_others_did_better(rule, curve, peers, rung):
    assert EarlyStopping(type=rule).lagging_rung(curve, range(len(curve)), peers) == rung
