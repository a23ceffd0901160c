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


def test_a_growing_log_blocks_nothing_and_its_warning_outlasts_the_job(user):
    script = """
    cd $TRAINSHED_CHECKPOINT_DIR; exec 3> train.log; echo w > weights
    while :; do echo x >&3; sleep 0.05; done
    """
    job = user.submit(shell(script))
    [warning] = until(lambda: user.job(job)["warnings"])
    assert "checkpoint/train.log keeps changing" in warning
    until(lambda: user.job(job)["checkpoint"])
    assert user.artifact(job, "checkpoint/weights") == b"w\n"
    assert user.wait(user.cancel(job))["warnings"] == [warning]


def test_times_modes_and_links_come_back_and_a_clean_rerun_has_none(user):
    script = """
    cd $TRAINSHED_CHECKPOINT_DIR
    show() { find . -mindepth 1 -printf '%p %y %m %T@\\n' | sort; cat latest/weights last; }
    [ -e latest ] && { show; exit; }
    mkdir step-12 step-9; echo 9 > step-9/weights; echo 12 > step-12/weights
    chmod 750 step-12/weights step-9; touch -d 2020-01-01 step-9/weights step-9
    ln -s $PWD/step-12 latest; ln -s latest/weights last
    show; exit 1
    """
    job = user.succeed(shell(script), max_retries=1)
    assert user.log(job) == user.log(job, attempt=1)
    assert b"./latest l " in user.log(job)
    assert user.artifact(job, "checkpoint/last") == b"12\n"
    assert (job["checkpoint"]["size_bytes"], job["checkpoint"]["attempt"], job["warnings"]) == (8, 1, [])

    body = {"from_checkpoint": False, "max_retries": 0}
    clean = user.expect(201, "POST", f"/v1/training-jobs/{job['id']}/retry", json=body).json()
    assert (clean["checkpoint"], user.wait(clean)["exit_code"]) == (None, 1)


def test_a_job_that_dies_between_two_files_of_a_save_goes_on_from_the_save_before(user, service):
    script = """
    cd $TRAINSHED_CHECKPOINT_DIR
    [ $TRAINSHED_ATTEMPT = 1 ] || exec cat $(ls -d step-* | tail -1)/optimizer
    mkdir step-1; echo 1 | tee step-1/weights > step-1/optimizer
    until [ -e $HOME/go ]; do sleep 0.05; done
    mkdir step-2; echo 2 > step-2/weights
    until [ -e $HOME/die ]; do sleep 0.05; done; kill -KILL $$
    """
    job = user.submit(shell(script), max_retries=1)
    for count, order in ((2, "go"), (3, "die")):
        until(lambda count=count: len(user.items(job, "artifacts")) == count)
        [home] = service.data_dir.glob(f"work/*/{job['id']}-*/job/home")
        (home / order).touch()
    job = user.wait(job)
    assert (job["state"], job["attempt"], user.log(job)) == ("succeeded", 3, b"1\n")
    [warning] = job["warnings"]
    assert "checkpoint/step-2/ may be only half written" in warning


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
