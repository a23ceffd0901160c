"""What resources have in common, so that a verb means the same on each."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import ClassVar, Generic, TypeVar

from trainshed.client import logs
from trainshed.client.documents.common import Work
from trainshed.client.encoding import route
from trainshed.client.logs import Stream
from trainshed.client.transport import Document, QueryValue, Transport

Body = Mapping[str, object]
WorkT = TypeVar("WorkT", bound=Work)


class Listed(Generic[Document]):
    _name: ClassVar[str]
    _document: type[Document]

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def get(self, id: str, /) -> Document:
        return self._transport.get(self._document, self._route(id))

    def list(self, **filters: QueryValue) -> Iterator[Document]:
        """Fetched page by page, as it is read. `filters` are the route's query parameters."""
        return self._transport.items(self._document, self._route(), filters)

    def _route(self, *segments: str) -> str:
        return route(self._name, *segments)


class Deletable(Listed[Document]):
    def delete(self, id: str, /) -> None:
        """Deleting what is already gone is no error."""
        self._transport.delete(self._route(id))


class Creatable(Deletable[Document]):
    def create(self, request: Body, /, *, idempotency_key: str | None = None) -> Document:
        """`request` is the route's body. With a key of your own, even a rerun creates nothing new."""
        return self._transport.create(self._document, self._route(), request, idempotency_key)


class Editable(Deletable[Document]):
    """With `version`, a change fails as `stale_version` if the resource has moved on."""

    def edit(self, id: str, changes: Body, /, *, version: int | None = None) -> Document:
        """Fields that `changes` leaves out stay as they are."""
        return self._transport.change(self._document, "PATCH", self._route(id), changes, version)

    def delete(self, id: str, /, *, version: int | None = None) -> None:
        """Deleting what is already gone is no error."""
        self._transport.delete(self._route(id), version)


class Cancellable(Editable[WorkT]):
    """Work that takes time."""

    def get(self, id: str, /, *, wait: float = 0) -> WorkT:
        """Wait up to `wait` seconds for a final state, and return the document either way."""
        deadline = time.monotonic() + wait
        while True:
            work = self._transport.get(self._document, self._route(id), wait=deadline - time.monotonic())
            if work.is_final or time.monotonic() >= deadline:
                return work

    def wait(self, id: str, /) -> WorkT:
        """Return the document once its state is final, whether the work went well or not."""
        return self.get(id, wait=math.inf)

    def cancel(self, id: str, /, *, version: int | None = None) -> WorkT:
        """Ask for it to stop. What is running stays so until its program has ended."""
        return self._act(id, "cancel", version)

    def _act(self, id: str, action: str, version: int | None) -> WorkT:
        return self._transport.change(self._document, "POST", self._route(id, action), version=version)


class Steerable(Cancellable[WorkT], Creatable[WorkT]):
    def pause(self, id: str, /, *, version: int | None = None) -> WorkT:
        return self._act(id, "pause", version)

    def resume(self, id: str, /, *, version: int | None = None) -> WorkT:
        return self._act(id, "resume", version)


class Logged(Cancellable[WorkT]):
    def read_log(
        self,
        id: str,
        /,
        stream: Stream = "stdout",
        *,
        attempt: int | None = None,
        rank: int = 0,
        tail: int | None = None,
    ) -> Iterator[bytes]:
        """What one attempt, by default the latest, has written so far, or its last `tail` lines."""
        log = logs.Log(self._transport, self._route(id, "logs", stream), rank)
        yield from log.read(attempt, tail, follow=False)

    def follow_log(
        self, id: str, /, stream: Stream = "stdout", *, rank: int = 0, tail: int | None = None
    ) -> Iterator[bytes]:
        """Each byte that is written, once, through reconnects and attempt after attempt, to the end.

        With `tail`, it starts that many lines before the present end of the latest attempt.
        """
        log = logs.Log(self._transport, self._route(id, "logs", stream), rank)
        return log.follow(tail, lambda seconds: self.get(id, wait=seconds).is_final)
