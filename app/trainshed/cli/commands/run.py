"""`trainshed run`"""

from pathlib import Path
from typing import Annotated

import typer

from trainshed.cli.commands.options import Folder, Json, Params


def run(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A job or sweep file, or a folder that has a job.yaml.")
    ],
    params: Params = None,
    folder: Folder = None,
    detach: Annotated[
        bool,
        typer.Option("--detach", "-d", help="Print the id and leave. Needs a server that keeps running."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Train from a job file: upload what it names, follow the log and download the model."""
    from trainshed.cli.workflows import running

    if detach and folder:
        raise typer.BadParameter("--detach downloads nothing; give --output to `trainshed jobs download`")
    if detach:
        running.create(path, None, params or (), as_json)
    else:
        running.run(path, params or (), folder, as_json)
