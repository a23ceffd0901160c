"""`trainshed run`. It only declares the command: `--help` should not wait for what the work imports."""

from pathlib import Path
from typing import Annotated

import typer

_INTERRUPTED = 130


def run(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A job file, or a folder that has a job.yaml.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the model and outputs go.", show_default="./output/JOB_ID"),
    ] = None,
) -> None:
    """Train from a job file: upload what it names, follow the log and download the model."""
    from trainshed.cli.running import run_job_file

    try:
        run_job_file(path, output)
    except KeyboardInterrupt:
        raise typer.Exit(_INTERRUPTED) from None
