"""`share` and `rerun`, which jobs and sweeps both have."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from trainshed.cli.commands.options import Id, Json, Params
from trainshed.cli.commands.verbs import connect
from trainshed.cli.console import output

if TYPE_CHECKING:
    from trainshed.client import Client, Sweep, TrainingJob


def offer_sharing(app: typer.Typer, noun: Literal["job", "sweep"], fields: str, example: str) -> None:
    """`fields` are those that a rerun can change."""

    def find(client: "Client", id: str) -> "TrainingJob | Sweep":
        return client.sweeps.get(id) if noun == "sweep" else client.training_jobs.get(id)

    @app.command(help=f"Share a {noun} with your team, and all that they need to run it again.")
    def share(
        id: Id,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="List what would be shared, and change nothing.")
        ] = False,
    ) -> None:
        from trainshed.cli.workflows import sharing

        with connect() as client:
            sharing.share(client, find(client, id), dry_run=dry_run)

    @app.command(
        help=f"Run your own or a teammate's {noun} again from the start, and print the new id.\n\n"
        f"It can change {fields}. For example: {example}"
    )
    def rerun(
        id: Id,
        changes: Annotated[list[str] | None, typer.Argument(metavar="[FIELD=VALUE]...")] = None,
        params: Params = None,
        allow_secret: Annotated[
            list[str] | None,
            typer.Option(metavar="NAME", help="Let another user's solver have this secret of yours."),
        ] = None,
        as_json: Json = False,
    ) -> None:
        from trainshed.cli.workflows import sharing

        with connect() as client:
            again = sharing.rerun(client, find(client, id), changes or (), params or (), allow_secret or ())
        output.brief(again, again.id, as_json)
