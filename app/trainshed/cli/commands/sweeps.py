"""`trainshed sweeps`"""

from typing import Annotated

import typer

from trainshed.cli.commands.options import Everyones, File, Id, Json, Limit, Params, Target, UserId
from trainshed.cli.commands.sharing import offer_sharing
from trainshed.cli.commands.verbs import Resource, connect
from trainshed.cli.console import output
from trainshed.cli.console.terminal import say, transfer

sweeps = Resource(
    "sweeps",
    "sweep",
    "Searches for the best params.",
    ["id", "state", "algorithm", "created_at", "name", "counts.succeeded", "best.value"],
)


@sweeps.app.command("list")
def list_(
    state: Annotated[str | None, typer.Option(help="Only sweeps in this state.")] = None,
    everyones: Everyones = False,
    user_id: UserId = None,
    limit: Limit = None,
    as_json: Json = False,
) -> None:
    """List your sweeps, newest first."""
    sweeps.show_list(limit, as_json, everyones, user_id=user_id, state=state)


@sweeps.app.command()
def create(path: File, params: Params = None, as_json: Json = False) -> None:
    """Create a sweep from a sweep file, and print its id."""
    from trainshed.cli.workflows import running

    running.create(path, "sweep", params or (), as_json)


sweeps.offer_get()
sweeps.offer_wait()


@sweeps.app.command()
def trials(id: Id, as_json: Json = False) -> None:
    """List a sweep's trials, oldest first."""
    with connect() as client:
        output.many(client.sweeps.trials(id), ["number", "job_id", "state", "value", "params"], as_json)


@sweeps.app.command()
def export(id: Id, target: Target = ".") -> None:
    """Save a sweep's trials as CSV."""
    with connect(patient=True) as client, transfer(id) as progress:
        say(f"Saved {client.sweeps.download_trials(id, target, progress=progress)}")


@sweeps.app.command()
def add_trial(
    id: Id,
    params: Params = None,
    key: Annotated[str | None, typer.Option(help="Your name for it. The same key adds no second.")] = None,
    as_json: Json = False,
) -> None:
    """Add a point to an external sweep, and print its job's id."""
    from trainshed.cli.job_file import assignments

    point = {"key": key, "params": assignments.params(params or ())}
    with connect() as client:
        [trial] = client.sweeps.add_trials(id, [point])
    output.brief(trial, trial.job_id, as_json)


sweeps.offer_edit("sweeps:SweepPatch", "name, visibility or limits", "max_trials=200 timeout_seconds=null")


@sweeps.app.command()
def retry(id: Id, as_json: Json = False) -> None:
    """Run a sweep's failed trials again in a new one, and print its id."""
    with connect() as client:
        sweep = client.sweeps.retry(id)
    output.brief(sweep, sweep.id, as_json)


offer_sharing(sweeps.app, "sweep", "name, visibility, limits, seed and job", "seed=2 job.dataset_id=ID")
sweeps.offer_action("close", "Say that an external sweep gets no more points.")
sweeps.offer_action("pause", "Hold a sweep, until it is resumed.")
sweeps.offer_action("resume", "Let a paused sweep go on.")
sweeps.offer_action("cancel", "Stop a sweep and its trials for good.")
sweeps.offer_delete()
