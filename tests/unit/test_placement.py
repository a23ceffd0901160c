from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from trainshed.domain.placement import Ability, Offer, Resources, WaitingJob, place


def job(id, cpus, nodes=1, needs=()):
    return WaitingJob(id, Resources(cpus * 1000), nodes, frozenset(needs))


def offer(id, cpus, free=None, abilities=()):
    return Offer(
        id,
        Resources(cpus * 1000, 1),
        Resources((cpus if free is None else free) * 1000, 1),
        frozenset(abilities),
    )


@st.composite
def clusters(draw):
    abilities = st.frozensets(st.sampled_from(Ability))
    sizes = draw(st.lists(st.integers(1, 8), max_size=4))
    offers = [
        offer(f"w{n}", size, draw(st.integers(0, size)), draw(abilities)) for n, size in enumerate(sizes)
    ]
    shapes = draw(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 3), abilities), max_size=10))
    return [job(f"j{n}", *shape) for n, shape in enumerate(shapes)], offers


@given(clusters())
def test_each_job_gets_all_its_ranks_or_none_within_free_capacity_on_able_workers(cluster):
    jobs, offers = cluster
    decisions = place(jobs, offers)
    assert sorted([*decisions.placed, *decisions.waiting, *decisions.unplaceable]) == sorted(
        each.id for each in jobs
    )
    taken, by_id = Counter(), {each.worker_id: each for each in offers}
    for each in jobs:
        workers = decisions.placed.get(each.id, [])
        assert len(workers) in (0, each.nodes)
        for worker in workers:
            assert each.needs <= by_id[worker].abilities
            taken[worker] += each.per_rank.millicpus
    assert all(taken[worker] <= by_id[worker].free.millicpus for worker in taken)


@given(clusters())
def test_the_first_job_is_placed_exactly_when_there_is_room_for_it(cluster):
    jobs, offers = cluster
    for first in jobs[:1]:
        room = sum(
            each.free.millicpus // first.per_rank.millicpus
            for each in offers
            if first.needs <= each.abilities
        )
        assert (first.id in place(jobs, offers).placed) == (room >= first.nodes)


@given(clusters())
def test_a_job_that_no_idle_cluster_could_hold_holds_nothing_back(cluster):
    jobs, offers = cluster
    decisions = place(jobs, offers)
    assert (
        place([each for each in jobs if each.id not in decisions.unplaceable], offers).placed
        == decisions.placed
    )


def test_small_jobs_fill_gaps_but_leave_the_worker_that_a_large_one_waits_for():
    decisions = place(
        [job("large", 4), job("a", 1), job("b", 1)], [offer("big", 4, free=3), offer("small", 1)]
    )
    assert decisions.placed == {"a": ["small"]}
    assert decisions.waiting["large"].message == "Needs 4 CPUs; the workers are busy."


def test_preparation_has_its_own_slot_however_many_training_jobs_wait():
    preparation = WaitingJob("dataset", Resources(service_slots=1))
    assert place([job("a", 2), job("b", 2), preparation], [offer("w", 2, free=0)]).placed == {
        "dataset": ["w"]
    }


def test_an_unplaceable_job_says_what_it_lacks():
    def why(waiting, offers):
        return place([waiting], offers).unplaceable[waiting.id].message

    assert "No worker is running" in why(job("j", 1), [])
    assert why(job("j", 8), [offer("a", 2), offer("b", 4)]) == "Needs 8 CPUs; the largest worker has 4."
    assert "a worker with a sandbox" in why(job("j", 1, needs=[Ability.USER_CODE]), [offer("a", 2)])
