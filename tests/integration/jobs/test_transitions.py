from threading import Barrier

import pytest

from tests.support.rig import ADMIN, race
from trainshed.domain.states import JobKind, JobState, Reason
from trainshed.schemas.jobs import JobPatch
from trainshed.services.jobs import control, transitions
from trainshed.services.training import training_jobs
from trainshed.store.tables import JobRow


def test_sixteen_racing_transitions_have_one_winner(rig, backend):
    id = rig.submit()
    targets = [JobState.RUNNING, JobState.FAILED, JobState.CANCELLED]
    all_have_read = Barrier(16)

    def contend(number):
        try:
            with backend.transaction() as tx:
                job = tx.get_one(JobRow, id)
                all_have_read.wait()
                transitions.move(tx, job, targets[number % 3], Reason("racer", str(number)))
        except transitions.LostRace:
            return False
        return True

    results = race(16, contend)

    assert results.count(True) == 1
    winner, job = results.index(True), rig.job(id)
    assert (job.version, job.state, job.reason.message) == (2, targets[winner % 3], str(winner))
    assert [(each.version, each.state) for each in rig.history(id)] == [(1, "queued"), (2, job.state)]


def test_a_loser_reads_again_so_no_edit_is_lost(rig, backend):
    id = rig.submit()
    race(16, lambda number: training_jobs.edit(backend, ADMIN, id, JobPatch(priority=number), None))
    assert rig.job(id).version == 17


@pytest.mark.parametrize("target", JobState)
def test_a_final_job_moves_nowhere(rig, backend, target):
    id = rig.submit()
    control.cancel(backend, ADMIN, JobKind.TRAINING, id, None)
    with pytest.raises(transitions.IllegalMove), backend.transaction() as tx:
        transitions.move(tx, tx.get_one(JobRow, id), target)
    assert rig.job(id).state == "cancelled"


def test_a_move_and_its_history_row_roll_back_together(rig, backend):
    id = rig.submit()

    def move_and_crash(tx):
        transitions.move(tx, tx.get_one(JobRow, id), JobState.FAILED)
        tx.flush()
        raise InterruptedError

    with pytest.raises(InterruptedError):
        transitions.decide(backend, move_and_crash)
    assert (rig.job(id).state, len(rig.history(id))) == ("queued", 1)
