"""Which server a command talks to, and with which token."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from trainshed.cli.backlog import Backlog
from trainshed.cli.terminal import say
from trainshed.client import Client
from trainshed.domain.errors import TrainshedError
from trainshed.embedded import TemporaryServer, find_running, temporary_server
from trainshed.settings import ClientSettings, Settings, load

_RETRY_SECONDS = 300
"""Long enough for a server to be restarted under a command that has been following a job for days."""


@contextmanager
def connect() -> Iterator[tuple[Client, Backlog | None]]:
    """The configured server, else the one that `trainshed up` runs, else one that lasts for this block.

    Only the last has a backlog.
    """
    configured = load(ClientSettings)
    url, token = configured.url, configured.token.get_secret_value() if configured.token else None
    backlog = None
    with ExitStack() as cleanup:
        if url is None:
            settings = load(Settings)
            server = find_running(settings)
            if server is None:
                say(f"Starting a server for this run, with its data in {settings.data_dir}")
                server = cleanup.enter_context(temporary_server(settings))
            if isinstance(server, TemporaryServer):
                admin = Client(server.url, server.token, retry_seconds=_RETRY_SECONDS)
                backlog = Backlog(cleanup.enter_context(admin))
            url, token = server.url, token or server.token
        elif token is None:
            token = _embedded_token(url)
        yield cleanup.enter_context(Client(url, token, retry_seconds=_RETRY_SECONDS)), backlog


def _embedded_token(url: str) -> str:
    """It is an admin's, so it goes to the server that it belongs to and nowhere else."""
    server = find_running(load(Settings))
    if server is None or url.rstrip("/") != server.url:
        raise TrainshedError(
            "TRAINSHED_URL is set but TRAINSHED_TOKEN is not. Set it to your token for that server, "
            "or unset TRAINSHED_URL to train on this machine."
        )
    return server.token
