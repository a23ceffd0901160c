"""How well a search does on the Branin function, whose least value is 0.398.

Each trial is a job, and each seed is a sweep that runs one trial at a time.
"""

import statistics

from benchmarks.service import up
from benchmarks.table import Row
from tests.support.sweeps import MINIMIZE_LOSS, Sweep, between
from tests.support.user import python

TPE_BAR = 0.6
SPACE = {"x": between(-5, 10), "y": between(0, 15)}
BRANIN = """
import sys
from math import cos, pi
x, y = map(float, sys.argv[1:])
loss = (y - 5.1 / (4 * pi**2) * x**2 + 5 / pi * x - 6) ** 2 + 10 * (1 - 1 / (8 * pi)) * cos(x) + 10
print(f"metrics: loss={loss}")
"""


def best_losses(user, trials, seeds):
    solver = python(BRANIN, "{{x}}", "{{y}}")
    fields = {"space": SPACE, "objective": MINIMIZE_LOSS, "max_trials": trials, "parallelism": 1}
    sweeps = [Sweep.start(user, solver, "tpe", seed=seed, **fields) for seed in range(seeds)]
    documents = [sweep.wait(3600) for sweep in sweeps]
    assert all(each["counts"]["succeeded"] == trials for each in documents), documents
    return [each["best"]["value"] for each in documents]


def measure(options):
    trials, seeds = options.size((50, 10), (3, 2))
    with up() as service:
        median = statistics.median(best_losses(service.user, trials, seeds))
    title = f"Branin with `tpe`, the best of {trials} trials, median of seeds 0 to {seeds - 1}"
    yield Row(title, median, "loss", target=("≤", TPE_BAR))
