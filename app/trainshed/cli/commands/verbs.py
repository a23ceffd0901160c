"""The commands that resources share, so that a verb means the same on each."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trainshed.cli.commands.options import Changes, Everyones, File, Id, Json, Limit, Stream, UserId
from trainshed.cli.console import output
from trainshed.cli.console.terminal import say

if TYPE_CHECKING:
    from trainshed.cli.job_file.reader import Kind
    from trainshed.client import Client

_ROWS_BY_DEFAULT = 50
_LARGEST_PAGE = 1000
_TIMED_OUT = 124  # as timeout(1) exits


def connect(*, patient: bool = False) -> "Client":
    from trainshed.cli.connecting import connection

    return connection.connect(patient=patient)


class Resource:
    """A group of commands for one attribute of the client. Each `offer_…` adds a verb to it."""

    def __init__(self, attribute: str, noun: str, summary: str, columns: output.Columns) -> None:
        self.app = typer.Typer(help=summary, no_args_is_help=True)
        self._attribute, self._noun, self._columns = attribute, noun, columns

    @contextmanager
    def _connected(self, *, patient: bool = False) -> Iterator[Any]:
        with connect(patient=patient) as client:
            yield getattr(client, self._attribute)

    def _command(self, name: str, summary: str) -> Callable[[Callable[..., None]], object]:
        return self.app.command(name, help=summary.format(noun=self._noun))

    def show_list(
        self,
        limit: int | None,
        as_json: bool,
        everyones: bool = False,
        **filters: object,
    ) -> None:
        shown = limit or (sys.maxsize if as_json else _ROWS_BY_DEFAULT)
        columns = [*self._columns[:1], *["user_id"] * everyones, *self._columns[1:]]
        with self._connected() as resource:
            found = resource.list(
                limit=min(shown + 1, _LARGEST_PAGE), scope="all" if everyones else None, **filters
            )
            output.many(islice(found, min(shown, sys.maxsize)), columns, as_json)
            if limit is None and next(found, None):
                say(f"These are the first {shown}. For more, use --limit.")

    def offer_list(self) -> None:
        @self._command("list", "List the {noun}s.")
        def list_(limit: Limit = None, as_json: Json = False) -> None:
            self.show_list(limit, as_json)

    def offer_list_by_owner(self) -> None:
        @self._command("list", "List your {noun}s, newest first.")
        def list_(
            everyones: Everyones = False, user_id: UserId = None, limit: Limit = None, as_json: Json = False
        ) -> None:
            self.show_list(limit, as_json, everyones, user_id=user_id)

    def offer_get(self) -> None:
        @self._command("get", "Show a {noun}.")
        def get(id: Id, as_json: Json = False) -> None:
            with self._connected() as resource:
                output.one(resource.get(id), as_json)

    def offer_create(self, kind: "Kind") -> None:
        @self._command("create", "Create a {noun} from a file, and print its id.")
        def create(path: File, as_json: Json = False) -> None:
            from trainshed.cli.workflows import running

            running.create(path, kind, (), as_json)

    def offer_edit(self, schema: str, fields: str, example: str) -> None:
        """`schema` is the patch's type in `trainshed.schemas`, by name, since it is slow to import."""

        @self._command("edit", f"Change a {self._noun}'s {fields}.\n\nFor example: {example}")
        def edit(id: Id, changes: Changes, as_json: Json = False) -> None:
            from trainshed.cli.job_file import assignments

            patch = assignments.changes(resolve_name(f"trainshed.schemas.{schema}"), changes)
            with self._connected() as resource:
                output.brief(resource.edit(id, patch), f"{id} is changed.", as_json)

    def offer_delete(self) -> None:
        @self._command("delete", "Delete {noun}s for good.")
        def delete(ids: Annotated[list[str], typer.Argument(metavar="ID...")]) -> None:
            with self._connected() as resource:
                for id in ids:
                    resource.get(id)  # the client deletes what is not there, which would hide a typo
                for id in ids:
                    resource.delete(id)
                    say(f"Deleted {id}")

    def offer_action(self, verb: str, summary: str) -> None:
        @self._command(verb, summary)
        def act(id: Id, as_json: Json = False) -> None:
            with self._connected() as resource:
                changed = getattr(resource, verb)(id)
            requested = getattr(changed, "requested_state", None)
            until = f" until its program stops, then {requested}" if requested else ""
            output.brief(changed, f"{id} is {changed.state}{until}.", as_json)

    def offer_wait(self) -> None:
        @self._command("wait", "Wait for a {noun}. Exits with 0 only if it went well.")
        def wait(
            id: Id,
            timeout: Annotated[
                float | None, typer.Option(min=0, metavar="SECONDS", help="Then give up, and exit with 124.")
            ] = None,
            as_json: Json = False,
        ) -> None:
            from trainshed.cli.workflows import following

            with self._connected(patient=True) as resource:
                work = following.wait(resource, id, timeout)
            if as_json:
                output.one(work, as_json)
            if not work.is_final:
                say(f"{id} is still {work.state}.")
                raise typer.Exit(_TIMED_OUT)
            following.conclude(work)

    def offer_logs(self) -> None:
        @self._command("logs", "Print a {noun}'s stdout and stderr, each to its own stream.")
        def logs(
            id: Id,
            follow: Annotated[
                bool, typer.Option("--follow", "-f", help="Go on to the end, through every attempt.")
            ] = False,
            tail: Annotated[
                int | None, typer.Option(min=0, metavar="N", help="Only the last N lines.")
            ] = None,
            stream: Annotated[Stream | None, typer.Option(help="Only this one, on stdout.")] = None,
            attempt: Annotated[
                int | None, typer.Option(min=1, metavar="N", help="Default: the latest.")
            ] = None,
            rank: Annotated[int, typer.Option(min=0, metavar="N", help="Which node's.")] = 0,
        ) -> None:
            from trainshed.cli.console import logs

            if follow and attempt:
                raise typer.BadParameter("--follow goes through every attempt, so it takes no --attempt")
            sources = {"stdout": stream.value} if stream else {each.value: each.value for each in Stream}
            with self._connected(patient=follow) as resource:
                if follow:
                    logs.copy_together(
                        {
                            to: resource.follow_log(id, name, rank=rank, tail=tail)
                            for to, name in sources.items()
                        }
                    )
                    return
                for to, name in sources.items():
                    logs.copy(resource.read_log(id, name, attempt=attempt, rank=rank, tail=tail), to)
