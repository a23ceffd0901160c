"""Trivial trials a second, in a random search.

On both sides a trial reports its one param as its loss, and two run at once. The clock runs from the end of
the tenth trial to that of the last, which leaves out the start of Ray's actors. Ray Tune calls a function in
an actor that it reuses; Trainshed starts a sandboxed process for each trial.
"""

from datetime import datetime

from benchmarks.options import CPUS
from benchmarks.peers import ray
from benchmarks.service import JOBS, up
from benchmarks.table import Row
from tests.support.sweeps import MINIMIZE_LOSS, Sweep, between
from tests.support.user import command

TITLE = "Trivial trials a second, random search"
WARM_UP = 10


def trial_ends(user, count):
    fields = {"space": {"x": between(0, 1)}, "objective": MINIMIZE_LOSS, "parallelism": CPUS}
    sweep = Sweep.start(user, command("echo", "metrics: loss={{x}}"), "random", max_trials=count, **fields)
    assert (ended := sweep.wait())["counts"]["succeeded"] == count, ended
    jobs = user.get(JOBS, sweep_id=sweep.id, limit=count)["items"]
    return [datetime.fromisoformat(job["finished_at"]).timestamp() for job in jobs]


def rate(ends):
    first, *later = sorted(ends)[WARM_UP - 1 :]
    return len(later) / (later[-1] - first)


def measure(options):
    count = WARM_UP + options.size(200, 10)
    with up() as service:
        ours = rate(trial_ends(service.user, count))
    if not options.peers:
        yield Row(TITLE, ours, "/s")
        return
    with ray.head(CPUS) as head:
        theirs = rate(head.ask("trial_ends", count, CPUS))
    yield Row(TITLE, ours, "/s", ("Ray Tune, reuse_actors", theirs), ("≥", 2))
