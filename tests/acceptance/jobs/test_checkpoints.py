from tests.support.user import shell
from tests.support.waiting import until


def test_a_checkpoint_is_saved_while_the_job_runs_without_its_unfinished_files(user):
    script = """
    cd $TRAINSHED_CHECKPOINT_DIR; touch a.tmp
    while :; do seq 9999 > s.tmp; mv s.tmp s; sleep 0.05; done
    """
    job = user.submit(shell(script))
    assert [each["path"] for each in until(lambda: user.items(job, "artifacts"))] == ["checkpoint/s"]
    assert user.artifact(job, "checkpoint/s").split() == [b"%d" % n for n in range(1, 10_000)]
    user.wait(user.cancel(job))


def test_a_checkpoint_written_just_before_a_stop_is_kept_without_a_handler(user):
    script = "cd $TRAINSHED_CHECKPOINT_DIR; sleep 0.5; echo whole > s.tmp; mv s.tmp s; echo saved; sleep 600"
    job = user.submit(shell(script))
    user.wait_for_log(job, b"saved")
    assert user.wait(user.cancel(job))["exit_code"] == 143
    assert user.artifact(job, "checkpoint/s") == b"whole\n"


def test_a_change_that_leaves_size_and_time_alone_is_still_saved_at_the_end(user):
    script = """
    cd $TRAINSHED_CHECKPOINT_DIR; echo old > w; cp -p w $TMPDIR/stamp
    trap 'echo new > w; touch -r $TMPDIR/stamp w; exit' TERM
    sleep 600 & wait
    """
    job = user.submit(shell(script))
    until(lambda: user.items(job, "artifacts"))
    user.wait(user.cancel(job))
    assert user.artifact(job, "checkpoint/w") == b"new\n"


def test_a_file_that_keeps_changing_is_named(user):
    script = (
        "cd $TRAINSHED_CHECKPOINT_DIR; echo w > weights; while :; do echo x >> train.log; sleep 0.05; done"
    )
    job = user.submit(shell(script))
    [warning] = until(lambda: user.job(job)["warnings"])
    assert "checkpoint/train.log keeps changing" in warning
    assert user.items(job, "artifacts") == []
    user.wait(user.cancel(job))


def test_what_a_killed_program_was_writing_does_not_replace_its_checkpoint(user):
    script = """
    cd $TRAINSHED_CHECKPOINT_DIR; echo whole > w
    trap 'echo half > w; kill -KILL $$' TERM
    sleep 600 & wait
    """
    job = user.submit(shell(script))
    until(lambda: user.items(job, "artifacts"))
    assert user.wait(user.cancel(job))["exit_code"] == 137
    assert user.artifact(job, "checkpoint/w") == b"whole\n"
