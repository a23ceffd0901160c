"""The `trainshed` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from trainshed import __version__
from trainshed.cli import processes, run, runtimes, up
from trainshed.domain.errors import TrainshedError, Unavailable

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (up.up, run.run, processes.api, processes.worker, processes.migrate):
    app.command()(command)
app.add_typer(runtimes.app, name="runtimes")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback()
def trainshed(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """A self-hosted REST service for training jobs."""


def main() -> None:
    try:
        app(prog_name="trainshed")
    except TrainshedError as error:
        # What the server itself said is for operators only, and whoever starts a process is one.
        cause = (
            str(error.__cause__).splitlines()[:1]
            if isinstance(error, Unavailable) and error.__cause__
            else []
        )
        sys.exit(" ".join(["Error:", error.message, *cause]))
