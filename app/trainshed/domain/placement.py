"""Which waiting job runs on which worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from trainshed.domain.states import Reason


class Ability(StrEnum):
    """What a job may need of a worker, besides room."""

    USER_CODE = "user_code"
    CAFFE = "caffe"


_LACKING = {
    Ability.USER_CODE: "a worker with a sandbox, because it runs a user's own code "
    "(an operator can also set TRAINSHED_ALLOW_UNSANDBOXED)",
    Ability.CAFFE: "a worker that has Caffe: Linux on x86-64, or TRAINSHED_CAFFE_DIR",
}


@dataclass(frozen=True)
class Resources:
    """A service slot is a worker's extra place for preparing data, so that never waits behind training."""

    millicpus: int = 0
    service_slots: int = 0

    def __sub__(self, other: "Resources") -> "Resources":
        return Resources(self.millicpus - other.millicpus, self.service_slots - other.service_slots)

    def shortfall(self, wanted: "Resources") -> int:
        """Zero when `wanted` fits. Only what it asks for counts, so a debt of another kind is no obstacle."""
        pairs = ((wanted.millicpus, self.millicpus), (wanted.service_slots, self.service_slots))
        return sum(max(0, asked - had) for asked, had in pairs if asked)


@dataclass(frozen=True)
class WaitingJob:
    id: str
    per_rank: Resources
    nodes: int = 1
    needs: frozenset[Ability] = frozenset()


@dataclass(frozen=True)
class Offer:
    worker_id: str
    capacity: Resources
    free: Resources
    abilities: frozenset[Ability] = frozenset()


@dataclass
class Decisions:
    """Each job is in exactly one of these."""

    placed: dict[str, list[str]] = field(default_factory=dict)
    """The worker of each rank."""
    waiting: dict[str, Reason] = field(default_factory=dict)
    unplaceable: dict[str, Reason] = field(default_factory=dict)
    """These workers could not hold it even if they were idle."""


def place(jobs: Sequence[WaitingJob], offers: Sequence[Offer]) -> Decisions:
    """Decide for `jobs`, which come most deserving first.

    A job that must wait still takes its share out of the workers nearest to having room. Later jobs fill
    the gaps elsewhere, but cannot starve it.
    """
    decisions = Decisions()
    free = {offer.worker_id: offer.free for offer in offers}
    for job in jobs:
        able = [offer for offer in offers if job.needs <= offer.abilities]
        workers = _choose_workers(job, able, free)
        if workers is None:
            decisions.unplaceable[job.id] = _why_unplaceable(job, offers, able)
            continue
        fits = True
        for worker in workers:
            fits = fits and not free[worker].shortfall(job.per_rank)
            free[worker] -= job.per_rank
        if fits:
            decisions.placed[job.id] = workers
        else:
            message = f"Needs {_describe(job)}; the workers are busy."
            decisions.waiting[job.id] = Reason("waiting_for_capacity", message)
    return decisions


def _choose_workers(job: WaitingJob, able: Sequence[Offer], free: dict[str, Resources]) -> list[str] | None:
    capacity = {offer.worker_id: offer.capacity for offer in able}
    left = {worker: free[worker] for worker in capacity}
    chosen = []
    for _ in range(job.nodes):
        large_enough = [worker for worker in capacity if not capacity[worker].shortfall(job.per_rank)]
        if not large_enough:
            return None
        # Of those with room, the fullest: that keeps whole workers free for large jobs.
        worker = min(
            large_enough, key=lambda each: (left[each].shortfall(job.per_rank), left[each].millicpus)
        )
        capacity[worker] -= job.per_rank
        left[worker] -= job.per_rank
        chosen.append(worker)
    return chosen


def _why_unplaceable(job: WaitingJob, offers: Sequence[Offer], able: Sequence[Offer]) -> Reason:
    if not offers:
        return Reason("no_workers", "No worker is running. Start one with `trainshed worker`.")
    if not able:
        lacking = (need for need in sorted(job.needs) if any(need not in each.abilities for each in offers))
        return Reason("no_suitable_worker", f"Needs {' and '.join(_LACKING[need] for need in lacking)}.")
    largest = max(offer.capacity.millicpus for offer in able)
    return Reason("no_suitable_worker", f"Needs {_describe(job)}; the largest worker has {largest / 1000:g}.")


def _describe(job: WaitingJob) -> str:
    if job.per_rank.service_slots:
        return "a worker's slot for preparing data"
    cpus = job.per_rank.millicpus / 1000
    each = f"{cpus:g} CPU" + ("" if cpus == 1 else "s")
    return each if job.nodes == 1 else f"{job.nodes} nodes of {each}"
