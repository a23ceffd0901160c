"""`trainshed api`, `worker` and `migrate`: the parts of a cluster."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer


@contextmanager
def _loading() -> Iterator[None]:
    """What imports make lives for good. Looking through it for garbage slows starts and pauses requests."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def api(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
) -> None:
    """Serve the API, on the Postgres, Redis and blob store that the settings name."""
    with _loading():
        from trainshed import structured_logs
        from trainshed.api.server import serve
        from trainshed.settings import Settings, load
        from trainshed_worker.reporting.console import Console, ConsoleHandler

    settings = load(Settings)
    with Console() as console:  # a reader that stalls must not stall every request
        structured_logs.configure(settings, ConsoleHandler(console))
        serve(settings, host, port)


def worker(
    cpus: Annotated[
        float | None, typer.Option(min=0.01, max=4096, help="CPUs to offer to jobs.", show_default="all")
    ] = None,
) -> None:
    """Run jobs. On SIGTERM or Ctrl-C it stops them and hands them back; a second signal ends it at once."""
    with _loading():
        from trainshed import structured_logs
        from trainshed.settings import Settings, load
        from trainshed_worker.agent.celery_worker import work
        from trainshed_worker.reporting.console import Console, ConsoleHandler

    settings = load(Settings)
    with Console() as console:
        structured_logs.configure(settings, ConsoleHandler(console))
        work(settings, cpus, console)


def migrate() -> None:
    """Create the database's tables, or bring them up to this version."""
    with _loading():
        from trainshed.settings import Settings, load
        from trainshed.store import schema
        from trainshed.store.database import Database

    settings = load(Settings)
    schema.migrate(Database(settings.required("database_url"), settings.lease_seconds))
    typer.echo("The database is up to date.")
