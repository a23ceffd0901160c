"""Which waiting job runs on which worker."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from trainshed.domain.resources import Ability, Allowance, Resources, amount
from trainshed.domain.states import Reason

EARMARKED = "gathering_capacity"
_LACKING = {
    Ability.USER_CODE: "a worker with a sandbox, because it runs a user's own code "
    "(an operator can also set TRAINSHED_ALLOW_UNSANDBOXED)",
    Ability.NETWORK: "a worker whose jobs have a network (TRAINSHED_JOB_NETWORK)",
    Ability.CAFFE: "a worker that has Caffe: Linux on x86-64, or TRAINSHED_CAFFE_DIR",
    Ability.VW: "a worker for whose Python there is a Vowpal Wabbit, or TRAINSHED_VW_DIR",
    Ability.LDA: "a worker for whose Python there is a gensim, or TRAINSHED_LDA_DIR",
    Ability.IMAGES: "a worker that can run images, which takes umoci and a sandbox (see its log)",
}


@dataclass(frozen=True)
class Job:
    id: str
    per_rank: Resources
    nodes: int = 1
    needs: frozenset[Ability] = frozenset()
    user_id: str = ""
    priority: int = 0
    seq: int = 0
    """Lower is older."""
    has_earmark: bool = False
    """Room has been kept free for it, so it is no longer overtaken for the sake of fair share."""

    @property
    def queue(self) -> tuple[str, int]:
        """A user's imports and datasets have a queue and a share of their own."""
        return self.user_id, self.per_rank.service_slots

    @property
    def shape(self) -> tuple[object, ...]:
        return self.per_rank, self.nodes, self.needs

    @property
    def total(self) -> Resources:
        return Resources().plus(self.per_rank, self.nodes)


@dataclass(frozen=True)
class Offer:
    worker_id: str
    capacity: Resources
    free: Resources
    abilities: frozenset[Ability] = frozenset()


@dataclass
class Decisions:
    """Each waiting job is in exactly one of these."""

    placed: dict[str, list[str]] = field(default_factory=dict)
    """The worker of each rank."""
    waiting: dict[str, Reason] = field(default_factory=dict)
    unplaceable: dict[str, Reason] = field(default_factory=dict)
    """It could not start even if nothing else ran."""


def place(
    waiting: Sequence[Job],
    offers: Sequence[Offer],
    running: Sequence[Job] = (),
    allowances: Mapping[str, Allowance] = {},
) -> Decisions:
    """Decide for the waiting jobs, the most deserving first.

    A job that must wait still earmarks its share of the workers nearest to having room, and of its user's
    allowance. Later jobs fill the gaps elsewhere, but cannot starve it.
    """
    decisions, cluster, ledger = Decisions(), _Cluster(offers), _Ledger(allowances, running)
    for job in waiting:
        if reason := ledger.why_never(job) or cluster.why_never(job):
            decisions.unplaceable[job.id] = reason
    possible = [job for job in waiting if job.id not in decisions.unplaceable]
    for job in _in_fair_order(possible, running, offers):
        if reason := ledger.charge(job):
            decisions.waiting[job.id] = reason
        elif workers := cluster.take_or_earmark(job):
            decisions.placed[job.id] = workers
        else:
            message = f"Needs {_describe(job)}; the workers are busy."
            decisions.waiting[job.id] = Reason("waiting_for_capacity", message)
            if job.has_earmark:
                cluster.earmarked.append(job)
    for job in cluster.earmarked:
        message = f"Needs {_describe(job)}; room is being kept for it as other jobs end."
        decisions.waiting[job.id] = Reason(EARMARKED, message)
    return decisions


def _in_fair_order(waiting: Sequence[Job], running: Sequence[Job], offers: Sequence[Offer]) -> list[Job]:
    """By priority, then by the share of the cluster that the user's older jobs hold or wait for, then by age.

    Younger jobs do not count, or a user's small ones could keep their own large one waiting for ever.
    """
    total = reduce(Resources.plus, (offer.capacity for offer in offers), Resources())
    waiting_ids, shares = {job.id for job in waiting}, {}
    held: defaultdict[tuple[str, int], Resources] = defaultdict(Resources)
    awaited: defaultdict[tuple[str, int, int], Resources] = defaultdict(Resources)
    for job in sorted([*running, *waiting], key=lambda job: job.seq):
        account = job.queue
        if job.id in waiting_ids:
            queue = (*account, job.priority)
            shares[job.id] = held[account].plus(awaited[queue]).dominant_share(total)
            awaited[queue] = awaited[queue].plus(job.total)
        else:
            held[account] = held[account].plus(job.total)
    return sorted(waiting, key=lambda job: (-job.priority, not job.has_earmark, shares[job.id], job.seq))


class _Ledger:
    """What each user holds. Imports and datasets are not counted."""

    def __init__(self, allowances: Mapping[str, Allowance], running: Sequence[Job]) -> None:
        self._allowances = allowances
        self._jobs: Counter[str] = Counter()
        self._held: defaultdict[str, Resources] = defaultdict(Resources)
        for job in running:
            self.charge(job)

    def why_never(self, job: Job) -> Reason | None:
        limit = self._allowance(job).exceeded_by(0, Resources(), job.total)
        return Reason("user_limit", f"Its user may have at most {limit}. Ask an admin.") if limit else None

    def charge(self, job: Job) -> Reason | None:
        """Count the job, and say why if it must wait."""
        user = job.user_id
        limit = self._allowance(job).exceeded_by(self._jobs[user], self._held[user], job.total)
        if not job.per_rank.service_slots:
            self._jobs[user] += 1
            self._held[user] = self._held[user].plus(job.total)
        return Reason("user_limit", f"Its user may have {limit} at a time.") if limit else None

    def _allowance(self, job: Job) -> Allowance:
        return Allowance() if job.per_rank.service_slots else self._allowances.get(job.user_id, Allowance())


class _Cluster:
    def __init__(self, offers: Sequence[Offer]) -> None:
        self._offers = offers
        self._free = {offer.worker_id: offer.free for offer in offers}
        self._unpromised = {offer.worker_id: offer.capacity for offer in offers}
        self._obstacles: dict[object, Reason | None] = {}
        self._shapes_without_room: set[object] = set()
        self._still_to_earmark: list[Job] = []
        self.earmarked: list[Job] = []

    def why_never(self, job: Job) -> Reason | None:
        if job.shape not in self._obstacles:
            self._obstacles[job.shape] = self._find_obstacle(job)
        return self._obstacles[job.shape]

    def _find_obstacle(self, job: Job) -> Reason | None:
        if not self._offers:
            return Reason("no_workers", "No worker is running. Start one with `trainshed worker`.")
        able = [offer.capacity for offer in self._offers if job.needs <= offer.abilities]
        if not able:
            everywhere = frozenset.intersection(*(offer.abilities for offer in self._offers))
            lacking = " and ".join(_LACKING[need] for need in sorted(job.needs - everywhere))
            return Reason("no_suitable_worker", f"Needs {lacking}.")
        ranks = sum(_ranks_within(capacity, job.per_rank) for capacity in able)
        return Reason("no_suitable_worker", _why_too_large(job, able, ranks)) if ranks < job.nodes else None

    def take_or_earmark(self, job: Job) -> list[str] | None:
        """The workers on which it starts now, if any."""
        workers = None if job.shape in self._shapes_without_room else self._choose(job, self._free)
        if workers and self._still_to_earmark:
            # Put off until they matter, since on a full cluster they never do.
            self._earmark()
            workers = self._choose(job, self._free)
        if workers is None:
            self._shapes_without_room.add(job.shape)
            self._still_to_earmark.append(job)
        for worker in workers or ():
            self._free[worker] = self._free[worker].minus(job.per_rank)
        return workers

    def _earmark(self) -> None:
        """No more than a worker has, so that a long queue for its GPUs leaves its spare CPUs in use."""
        for job in self._still_to_earmark:
            workers = self._choose(job, self._unpromised) or []
            if workers:
                self.earmarked.append(job)
            for worker in workers:
                self._free[worker] = self._free[worker].minus(job.per_rank)
                self._unpromised[worker] = self._unpromised[worker].minus(job.per_rank)
        self._still_to_earmark.clear()

    def _choose(self, job: Job, bounds: Mapping[str, Resources]) -> list[str] | None:
        # Workers are mostly alike, and mostly full.
        within = {bound: _ranks_within(bound, job.per_rank) for bound in set(bounds.values())}
        room = {
            offer.worker_id: ranks
            for offer in self._offers
            if (ranks := within[bounds[offer.worker_id]]) and job.needs <= offer.abilities
        }
        if sum(room.values()) < job.nodes:
            return None
        free = {worker: self._free[worker] for worker in room}

        def misfit(worker: str) -> tuple[float, ...]:
            # Of those with room, the fullest: that keeps GPUs and whole workers free for jobs that need them.
            return free[worker].shortfall(job.per_rank), free[worker].gpus, free[worker].millicpus

        chosen = []
        for _ in range(job.nodes):
            worker = min((each for each in room if room[each]), key=misfit)
            room[worker] -= 1
            free[worker] = free[worker].minus(job.per_rank)
            chosen.append(worker)
        return chosen


def _ranks_within(room: Resources, per_rank: Resources) -> int:
    return max(0, min(had // asked for had, asked in zip(room, per_rank, strict=True) if asked))


def _why_too_large(job: Job, able: Sequence[Resources], ranks: int) -> str:
    for name, asked in job.per_rank._asdict().items():
        if asked > (largest := max(getattr(capacity, name) for capacity in able)):
            return f"Needs {amount(name, asked)}; the largest worker has {amount(name, largest).split()[0]}."
    if not ranks:
        return f"Needs {_describe(job)}; no one worker has all of that."
    return f"Needs {_describe(job)}; the workers together have room for {ranks}."


def _describe(job: Job) -> str:
    each = job.per_rank.describe()
    return each if job.nodes == 1 else f"{job.nodes} nodes of {each}"
