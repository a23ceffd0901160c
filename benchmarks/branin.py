"""How well a search does on the Branin function, whose least value is 0.398, through a real service.

Each trial is a job, and each seed is a sweep that runs one trial at a time. It fails if TPE misses its bar.
"""

import argparse
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.support import servers
from tests.support.service import Service
from tests.support.sweeps import MINIMIZE_LOSS, Sweep, between
from tests.support.user import python

TPE_BAR = 0.6
"""For the median after 50 trials. That of only 10 seeds varies by 0.2 or more, so the default is 50."""
SPACE = {"x": between(-5, 10), "y": between(0, 15)}
BRANIN = """
import sys
from math import cos, pi
x, y = map(float, sys.argv[1:])
loss = (y - 5.1 / (4 * pi**2) * x**2 + 5 / pi * x - 6) ** 2 + 10 * (1 - 1 / (8 * pi)) * cos(x) + 10
print(f"metrics: loss={loss}")
"""


def best_losses(user, algorithm, trials, seeds):
    solver = python(BRANIN, "{{x}}", "{{y}}")
    fields = {"space": SPACE, "objective": MINIMIZE_LOSS, "max_trials": trials, "parallelism": 1}
    sweeps = [Sweep.start(user, solver, algorithm, seed=seed, **fields) for seed in range(seeds)]
    documents = [sweep.wait(3600) for sweep in sweeps]
    assert all(each["counts"]["succeeded"] == trials for each in documents), documents
    return [each["best"]["value"] for each in documents]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--algorithms", nargs="+", choices=["tpe", "random"], default=["tpe", "random"])
    args = parser.parse_args()

    medians = {}
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(servers.postgres(directory / "postgres"))
        redis = stack.enter_context(servers.redis(directory / "redis"))
        service = Service(directory, postgres, redis, None)
        stack.callback(service.stop)
        service.start()
        for algorithm in args.algorithms:
            losses = best_losses(service.admin, algorithm, args.trials, args.seeds)
            medians[algorithm] = statistics.median(losses)
            print(f"{algorithm}: median best {medians[algorithm]:.3f} after {args.trials} trials")
            tens = (statistics.median(losses[first : first + 10]) for first in range(0, args.seeds, 10))
            print("  for each 10 seeds:", *(f"{median:.3f}" for median in tens), flush=True)
    if args.trials >= 50 and medians.get("tpe", 0) > TPE_BAR:
        sys.exit(f"TPE's median is above {TPE_BAR}.")


if __name__ == "__main__":
    main()
