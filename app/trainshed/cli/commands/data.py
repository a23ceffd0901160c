"""`trainshed datafiles`, `datasets` and `solvers`"""

from pathlib import Path
from typing import Annotated

import typer

from trainshed.cli.commands.options import Everyones, Id, Json, Limit, Name, Target, UserId, Visible
from trainshed.cli.commands.verbs import Resource, connect
from trainshed.cli.console import output
from trainshed.cli.console.terminal import say, transfer

datafiles = Resource(
    "datafiles", "datafile", "Uploaded and imported files.", ["id", "state", "size", "created_at", "name"]
)


@datafiles.app.command("list")
def list_datafiles(
    sha256: Annotated[str | None, typer.Option(metavar="HEX", help="Only those with this digest.")] = None,
    everyones: Everyones = False,
    user_id: UserId = None,
    limit: Limit = None,
    as_json: Json = False,
) -> None:
    """List your datafiles, newest first."""
    datafiles.show_list(limit, as_json, everyones, user_id=user_id, sha256=sha256)


@datafiles.app.command()
def upload(
    path: Annotated[Path, typer.Argument(metavar="PATH")],
    name: Name = None,
    visibility: Visible = None,
    as_json: Json = False,
) -> None:
    """Upload a file, or a folder as a tar, and print its id."""
    from trainshed.cli.files.uploads import Upload

    planned = Upload(path, name=name)
    with connect(patient=True) as client:
        datafile = planned.send(client, visibility)
    output.brief(datafile, datafile.id, as_json)


@datafiles.app.command("import")
def import_(
    url: Annotated[str, typer.Argument(metavar="URL")],
    name: Name = None,
    sha256: Annotated[str | None, typer.Option(metavar="HEX", help="Fail unless it has this digest.")] = None,
    visibility: Visible = None,
    as_json: Json = False,
) -> None:
    """Have a worker fetch a URL, and print the datafile's id."""
    request = {"url": url, "name": name, "sha256": sha256, "visibility": visibility}
    with connect() as client:
        datafile = client.datafiles.import_url(request)
    output.brief(datafile, datafile.id, as_json)


@datafiles.app.command()
def download(id: Id, target: Target = ".") -> None:
    """Save a datafile."""
    with connect(patient=True) as client, transfer(id) as progress:
        say(f"Saved {client.datafiles.download(id, target, progress=progress)}")


datafiles.offer_edit("patches:DatafilePatch", "visibility", "visibility=team")

datasets = Resource(
    "datasets",
    "dataset",
    "Data in splits, ready for training.",
    ["id", "state", "format", "created_at", "name", "counts"],
)
datasets.offer_list_by_owner()
datasets.offer_create("dataset")
datasets.offer_edit("patches:DatasetPatch", "name or visibility", "visibility=team")

for resource in (datafiles, datasets):
    resource.offer_get()
    resource.offer_wait()
    resource.offer_logs()
    resource.offer_action("cancel", "Stop the work on a pending {noun}.")
    resource.offer_delete()

solvers = Resource(
    "solvers", "solver", "What to train, and how.", ["id", "spec.trainer", "created_at", "name", "params"]
)
solvers.offer_list_by_owner()
solvers.offer_create("solver")
solvers.offer_get()
solvers.offer_edit("patches:SolverPatch", "name or visibility", "visibility=team")
solvers.offer_delete()
