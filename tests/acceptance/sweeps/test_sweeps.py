"""Sweeps through the API, on a real worker."""

import csv
import io
import json

import pytest

from tests.support.sweeps import MINIMIZE_LOSS, Sweep, between, choice
from tests.support.user import command, shell
from tests.support.waiting import until
from tests.support.web import answer, web_server

ECHO = command("echo", "metrics: loss={{x}}")
MOODY = shell("""
    case {{x}} in
        fail) echo metrics: loss=-9; exit 1;;
        silent) ;;
        hang) echo started; sleep 300;;
        *) echo metrics: loss={{x}}; echo '{"x": "{{x}}"}' > $TRAINSHED_OUTPUT_DIR/result.json;;
    esac
""")


def counts(document):
    return {state: count for state, count in document["counts"].items() if count}


def test_a_grid_runs_each_point_once_and_ranks_only_finite_successes(user):
    values = [3, "fail", "nan", "silent", -2, "-inf"]
    sweep = Sweep.start(
        user,
        MOODY,
        "grid",
        space={"x": choice(*values)},
        objective=MINIMIZE_LOSS,
        max_trials=50,
        job={"tags": ["tuning"], "params": {"x": 0, "fixed": 1}},
    )
    done, trials = sweep.wait(), sweep.trials()

    assert (done["state"], done["reason"]["code"]) == ("succeeded", "grid_exhausted")
    assert counts(done) == {"succeeded": 5, "failed": 1}
    assert [trial["params"] for trial in trials] == [{"x": x} for x in values]
    assert [trial["value"] for trial in trials] == [3, None, None, None, -2, None]
    assert done["best"] == {"job_id": trials[4]["job_id"], "params": {"x": -2}, "value": -2}
    job = user.job({"id": done["best"]["job_id"]})
    assert (job["sweep_id"], job["tags"], job["params"]) == (sweep.id, ["tuning"], {"x": -2, "fixed": 1})

    again = Sweep(user, sweep.post("retry", 201))
    assert (again.wait()["state"], again.created["retry_of"]) == ("failed", sweep.id)
    assert [trial["params"] for trial in again.trials()] == [{"x": "fail"}]
    assert sweep.read() == done


def test_tpe_searches_every_kind_of_param(user):
    space = {
        "x": between(0, 1),
        "rate": between(1e-4, 1, "loguniform"),
        "kind": choice("deep", {"flat": True}),
        "layers": between(2, 8, "int", step=2, when={"kind": ["deep"]}),
    }
    sweep = Sweep.start(
        user,
        ECHO,
        "tpe",
        space=space,
        objective={"metric": "loss", "goal": "maximize"},
        max_trials=12,
        seed=1,
    )
    done, points = sweep.wait(), [trial["params"] for trial in sweep.trials()]

    assert (counts(done), done["reason"]["code"]) == ({"succeeded": 12}, "max_trials")
    assert done["effective_parallelism"] == 4
    assert done["best"]["value"] == max(point["x"] for point in points)
    assert len({point["x"] for point in points}) == 12
    assert all(("layers" in point) == (point["kind"] == "deep") for point in points)


@pytest.mark.parametrize(
    ("first", "limit", "ending"),
    [
        (1, {"target": 1}, ("succeeded", "target_reached")),
        ("fail", {"max_failures": 1}, ("failed", "max_failures")),
    ],
)
def test_a_limit_stops_the_running_trials_before_the_sweep_ends(user, first, limit, ending):
    space = {"x": choice("hang", first, 5, 6)}
    sweep = Sweep.start(user, MOODY, "grid", space=space, objective=MINIMIZE_LOSS, parallelism=2, **limit)
    done = sweep.wait()

    assert (done["state"], done["reason"]["code"]) == ending
    hung, _ = sweep.trials()
    assert (hung["state"], hung["reason"]["code"]) == ("cancelled", "sweep_ended")


def test_an_external_sweep_takes_points_and_gives_results_in_finishing_order(user):
    sweep = Sweep.start(user, MOODY, "external", objective=MINIMIZE_LOSS, parallelism=2)
    cursor = sweep.page(finished=True)["end_cursor"]
    hung, quick = sweep.add({"x": "hang"}, {"x": 7})

    first = sweep.page(finished=True, cursor=cursor, wait=120)
    assert [(each["job_id"], each["value"], each["result"]) for each in first["items"]] == [
        (quick["job_id"], 7, {"x": "7"})
    ]
    assert sweep.post("close")["closed"]
    assert sweep.post("trials", 409, json={"points": [{"params": {"x": 1}}]})["code"] == "closed"
    user.cancel({"id": hung["job_id"]})
    second = sweep.page(finished=True, cursor=first["end_cursor"], wait=120)
    assert [(each["job_id"], each["state"]) for each in second["items"]] == [(hung["job_id"], "cancelled")]
    last = sweep.page(finished=True, cursor=second["end_cursor"], wait=120)
    assert (last["items"], last["sweep_state"]) == ([], "succeeded")
    assert sweep.read()["reason"]["code"] == "closed"


def test_a_paused_sweep_stops_its_trials_and_resumes_them_from_their_checkpoints(user):
    solver = shell("""
        test -e $TRAINSHED_CHECKPOINT_DIR/half && exec echo metrics: loss={{x}}
        test {{x}} = 1 || exec echo metrics: loss={{x}}
        touch $TRAINSHED_CHECKPOINT_DIR/half; echo started; sleep 300
    """)
    sweep = Sweep.start(
        user, solver, "grid", space={"x": choice(1, 2, 3)}, objective=MINIMIZE_LOSS, parallelism=1
    )
    [trial] = sweep.page(wait=120)["items"]
    user.wait_for_log(user.job({"id": trial["job_id"]}), b"started")

    paused = sweep.post("pause")
    until(lambda: counts(sweep.read()) == {"paused": 1})
    sweep.post("resume", 412, headers={"If-Match": str(sweep.created["version"])})
    patch = user.expect(
        200, "PATCH", sweep.path, json={"max_trials": 2}, headers={"If-Match": str(paused["version"])}
    )
    sweep.post("resume", headers={"If-Match": patch.headers["ETag"]})

    assert counts(sweep.wait()) == {"succeeded": 2}
    assert [(each["value"], each["attempt"]) for each in sweep.trials()] == [(1, 2), (2, 1)]
    assert sweep.post("resume", 409)["code"] == "already_finished"
    user.expect(409, "PATCH", sweep.path, json={"max_trials": 3})


def test_early_stopping_cancels_a_trial_that_falls_behind(user):
    solver = shell("echo metrics: step=1 loss={{x}}; test {{x}} -lt 9 || sleep 300")
    sweep = Sweep.start(
        user,
        solver,
        "grid",
        space={"x": choice(1, 2, 3, 9)},
        objective=MINIMIZE_LOSS,
        parallelism=1,
        early_stopping={"type": "median"},
    )
    done = sweep.wait()

    assert (counts(done), done["stopped_early"]) == ({"succeeded": 3, "cancelled": 1}, 1)
    assert sweep.trials()[3]["reason"]["code"] == "stopped_early"


def test_the_csv_has_a_row_a_trial_and_no_formula(user):
    sweep = Sweep.start(user, ECHO, "external", objective=MINIMIZE_LOSS)
    texts = {"=name": "=1+1", "b": " @SUM(A1)", "c": "\t-2+3", "d": 'a;=1,"b"\n=2', "e": [1, "é"]}
    points = [{"key": "+key", "params": {"x": -1.5, **texts}}, {"params": {"x": 2}}]
    sweep.post("trials", 201, json={"points": points})
    sweep.post("close")
    sweep.wait()

    response = user.expect(200, "GET", f"{sweep.path}/trials.csv")
    first, second = csv.DictReader(io.StringIO(response.text, newline=""))
    assert response.headers["Content-Type"] == "text/csv; charset=utf-8"
    assert [first[f"params.{name}"] for name in texts] == [
        "'=1+1",
        "' @SUM(A1)",
        "'\t-2+3",
        texts["d"],
        '[1, "é"]',
    ]
    assert (first["key"], first["state"], second["params.b"]) == ("'+key", "succeeded", "")
    assert first["params.x"] == first["value"] == first["metrics.loss"] == "-1.5"
    assert first["worker_id"] == sweep.trials()[0]["worker_id"]
    assert float(first["seconds"]) > 0


def test_trials_are_deleted_with_their_sweep_unless_pinned(user):
    sweep = Sweep.start(user, ECHO, "external")
    kept, dropped = (f"/v1/training-jobs/{each['job_id']}" for each in sweep.add({"x": 1}, {"x": 2}))
    user.expect(409, "DELETE", sweep.path)
    sweep.post("close")
    sweep.wait()
    assert user.expect(409, "DELETE", dropped).json()["code"] == "in_use"
    user.expect(200, "PATCH", kept, json={"pinned": True})

    user.expect(204, "DELETE", sweep.path)

    user.expect(404, "GET", dropped)
    assert user.get(kept)["sweep_id"] is None
    assert user.get("/v1/sweeps")["items"] == []


def test_a_bad_request_is_refused_by_the_name_of_its_field(user):
    good = {
        "solver_id": user.create("solvers", **ECHO)["id"],
        "algorithm": "tpe",
        "objective": MINIMIZE_LOSS,
        "max_trials": 1,
        "space": {"x": between(0, 1)},
    }
    on_kind = between(0, 1, when={"kind": ["a"]})
    cases = [
        ({"space": {"x": between(1, 1)}}, "space.x", "must be below"),
        ({"space": {"x": between(-1, 1, "loguniform")}}, "space.x", "log scale"),
        ({"space": {"x": between(0, 1.5, "int")}}, "space.x.high", "integer"),
        ({"space": {"x": between(0, 1, step=2)}}, "space.x", "wider"),
        ({"space": {"x": between(1e16, 1e16 + 4, step=0.1)}}, "space.x", "too fine"),
        ({"space": {"x": between(0, 1, "normal")}}, "space.x", "'loguniform'"),
        ({"space": {"x": choice(1, 1.0)}}, "space.x", "twice"),
        ({"space": {"x": on_kind}}, "space.x.when.kind", "not a param"),
        ({"space": {"x": on_kind, "kind": choice("A")}}, "space.x.when.kind", 'never has the value "a"'),
        ({"space": {"x": on_kind, "kind": between(0, 1)}}, "space.x.when.kind", "continuous"),
        ({"space": {"x": choice(1, when={"x": [1]})}}, "space.x.when", "circle"),
        ({"space": {"x": on_kind, "kind": choice("a", "b")}}, "space.x", "required"),
        ({"space": {"y": choice(1)}}, "job.params.x", "required"),
        ({"algorithm": "grid"}, "space.x", "continuous"),
        (
            {"algorithm": "grid", "max_trials": None, "space": {"x": between(0, 10**9, "int")}},
            "space",
            "more than",
        ),
        ({"algorithm": "external"}, "space", "has none"),
        ({"space": None}, "space", "required"),
        ({"objective": None}, "objective", "required"),
        ({"algorithm": "random", "objective": None, "target": 1}, "target", "objective"),
        ({"max_trials": None}, "max_trials", "never runs out"),
    ]
    for change, field, cause in cases:
        [error] = user.expect(422, "POST", "/v1/sweeps", json=good | change).json()["errors"]
        assert (error["field"], cause in error["message"]) == (field, True), error
    assert user.get("/v1/sweeps")["items"] == []


def test_a_param_that_the_trainer_lacks_is_refused(user):
    solver_id = user.create("solvers", spec={"trainer": "lda"})["id"]
    lines = user.dataset("lines", {"train": [user.upload(b"some words\n")]})
    space = {"num_topics": between(2, 4, "int"), "colour": choice("red", when={"num_topics": [3]})}
    body = {"solver_id": solver_id, "algorithm": "grid", "space": space, "job": {"dataset_id": lines["id"]}}

    [error] = user.expect(422, "POST", "/v1/sweeps", json=body).json()["errors"]

    assert error["field"] == "space.colour"


def test_a_webhook_hears_of_the_end_once_and_its_secret_is_not_echoed(user):
    with web_server() as web:
        webhook = {"url": web.serve("/done", answer()), "secret": "hush-1f0e"}
        sweep = Sweep.start(
            user, ECHO, "grid", space={"x": choice(1, 2)}, objective=MINIMIZE_LOSS, webhook=webhook
        )
        until(lambda: sweep.read()["webhook"]["delivered_at"], 300)
        [news] = (json.loads(visit.body) for visit in web.visits)

    assert (news["type"], news["data"]["best"]) == ("sweep.succeeded", sweep.read()["best"])
    assert "hush" not in json.dumps([sweep.created, sweep.read()])


def test_a_team_sweep_can_be_read_but_not_changed_and_is_created_once(service, user):
    other, solver_id = service.admin.new_user(), user.create("solvers", **ECHO)["id"]
    request = {"json": {"solver_id": solver_id, "algorithm": "external"}, "headers": {"Idempotency-Key": "k"}}
    sweep = Sweep(user, user.expect(201, "POST", "/v1/sweeps", **request).json())
    assert user.expect(201, "POST", "/v1/sweeps", **request).json() == sweep.created
    other.expect(404, "GET", f"{sweep.path}/trials.csv")

    user.expect(200, "PATCH", sweep.path, json={"visibility": "team"})
    points = {"json": {"points": [{"params": {"x": 1}}]}, "headers": {"Idempotency-Key": "points"}}
    assert sweep.post("trials", 201, **points) == sweep.post("trials", 201, **points)

    [trial] = other.get(f"{sweep.path}/trials")["items"]
    assert other.job({"id": trial["job_id"]})["sweep_id"] == sweep.id
    assert [each["id"] for each in other.get("/v1/sweeps", user_id=sweep.created["user_id"])["items"]] == [
        sweep.id
    ]
    other.expect(403, "POST", f"{sweep.path}/trials", **points)
    other.expect(403, "POST", f"{sweep.path}/cancel")

    user.expect(200, "PATCH", sweep.path, json={"visibility": "private"})
    other.expect(404, "GET", f"/v1/training-jobs/{trial['job_id']}")
    sweep.post("cancel")
    assert sweep.wait()["state"] == "cancelled"
