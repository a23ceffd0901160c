"""No process has to stay alive for a sweep."""

import signal
from itertools import accumulate

from tests.support.ports import reserved_address
from tests.support.sweeps import MINIMIZE_LOSS, Sweep, between
from tests.support.user import shell
from tests.support.waiting import until

TRIALS, PARALLELISM = 20, 3
TRIAL = """
until test -e "$GATE/open"; do sleep 0.05; done
test -e "$GATE/hold-$TRAINSHED_JOB_ID-$TRAINSHED_ATTEMPT" && sleep 600
sleep 0.{{tenths}}; echo metrics: loss={{x}}
"""


def most_running_at_once(user, trials):
    changes = sorted(
        (entry["time"], 1 if entry["state"] == "running" else -1)
        for trial in trials
        for entry in user.items({"id": trial["job_id"]}, "history")
        if "running" in (entry["state"], entry["from_state"])
    )
    return max(accumulate(change for _, change in changes))


def test_a_sweep_keeps_its_budget_and_parallelism_when_both_apis_and_all_workers_are_killed(
    start_service, tmp_path
):
    service = start_service(workers=2, lease_seconds=6, sandbox_paths=tmp_path)
    address = reserved_address()
    second_api = service._process("second-api", "api", "--port", str(address.port))

    def start_second_api():
        second_api.start()
        second_api.wait_until(lambda: address.answers("/healthz"))

    try:
        start_second_api()
        sweep = Sweep.start(
            service.admin,
            shell(TRIAL, env={"GATE": str(tmp_path)}),
            "tpe",
            space={"x": between(0, 1), "tenths": between(1, 4, "int")},
            objective=MINIMIZE_LOSS,
            max_trials=TRIALS,
            parallelism=PARALLELISM,
        )
        # One trial is held, so that however fast the others go, the kill meets a running one.
        until(lambda: sweep.read()["counts"]["running"] == PARALLELISM, 300)
        held = sweep.trials()[0]["job_id"]
        for name in (f"hold-{held}-1", "open"):
            (tmp_path / name).touch()
        until(lambda: sweep.read()["counts"]["succeeded"] >= TRIALS / 2, 300)
        for process in (*service.workers, service.api, second_api):
            process.stop_signal = signal.SIGKILL
            process.ask_to_stop()
        for process in (*service.workers, service.api, second_api):
            process.stop()

        service.start_api()
        start_second_api()
        assert sweep.read()["state"] == "running"
        service.add_worker()
        done, trials = sweep.wait(), sweep.trials()
    finally:
        second_api.stop()

    assert (done["state"], done["counts"]["succeeded"], len(trials)) == ("succeeded", TRIALS, TRIALS)
    assert len(service.admin.get("/v1/training-jobs")["items"]) == TRIALS
    assert trials[0]["attempt"] > 1
    assert most_running_at_once(service.admin, trials) == PARALLELISM
    assert b"Traceback" not in service.api.log.read_bytes() + second_api.log.read_bytes()
