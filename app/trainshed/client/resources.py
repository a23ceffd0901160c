"""Internal. The client, with an attribute for each resource of the API."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, Self

import httpx

from trainshed.client.documents import Artifact, Datafile, Dataset, Item, Page, TrainingJob
from trainshed.client.errors import ClientError
from trainshed.client.transfers import FileContent, UploadBody, download
from trainshed.client.transport import Query, Transport, route

_SOUND_CONNECTION_SECONDS = 5


class Client:
    """A connection to one server, as one user. Threads may share it.

    A call that meets a broken connection or a busy server is tried again for `retry_seconds`. Whatever
    creates carries an Idempotency-Key, so a retry never creates twice.
    """

    def __init__(self, url: str, token: str, *, retry_seconds: float = 60) -> None:
        self._transport = Transport(url, token, retry_seconds)
        self.datafiles = Datafiles(self._transport)
        self.datasets = Datasets(self._transport)
        self.training_jobs = TrainingJobs(self._transport)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Resources:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def _items(self, kind: type[Page[Item]], path: str, filters: Query) -> Iterator[Item]:
        query: Query = {**filters, "limit": 1000}
        while True:
            page = self._transport.get(kind, path, query)
            yield from page.items
            if page.next_cursor is None:
                return
            query = {**query, "cursor": page.next_cursor}


class Datafiles(_Resources):
    def upload(
        self, path: str | os.PathLike[str], *, name: str | None = None, visibility: str | None = None
    ) -> Datafile:
        file = Path(path)
        size = file.stat().st_size
        return self.upload_chunks(FileContent(file), name=name or file.name, size=size, visibility=visibility)

    def upload_chunks(
        self, chunks: Iterable[bytes], *, name: str, size: int | None = None, visibility: str | None = None
    ) -> Datafile:
        """With `size`, the server can refuse too much at once.

        A retry iterates over `chunks` again, so an iterator, such as a generator or a file, gets one try.
        """
        body = UploadBody(name, chunks, size)
        query = {"name": name} | ({"visibility": visibility} if visibility else {})
        datafile = self._transport.upload(Datafile, route("datafiles"), query, body, size)
        if datafile.sha256 != body.digest.hexdigest():
            self.delete(datafile.id)
            raise ClientError(f"{name} arrived damaged. Upload it again.", code="checksum_mismatch")
        return datafile

    def delete(self, datafile_id: str) -> None:
        """Deleting what is already gone is no error."""
        self._transport.delete(route("datafiles", datafile_id))


class Datasets(_Resources):
    def create(self, request: Mapping[str, object]) -> Dataset:
        """`request` is the body of `POST /v1/datasets`."""
        return self._transport.create(Dataset, route("datasets"), request)

    def get(self, dataset_id: str, *, wait: float = 0) -> Dataset:
        """Wait up to `wait` seconds (at most 300) for it to be ready or to fail, and return it either way."""
        return self._transport.get(Dataset, route("datasets", dataset_id), wait=wait)

    def cancel(self, dataset_id: str) -> Dataset:
        """Ask for its preparation to stop, after which it is `failed`."""
        return self._transport.act(Dataset, route("datasets", dataset_id, "cancel"))

    def delete(self, dataset_id: str) -> None:
        """Deleting what is already gone is no error."""
        self._transport.delete(route("datasets", dataset_id))


class TrainingJobs(_Resources):
    def create(self, request: Mapping[str, object]) -> TrainingJob:
        """`request` is the body of `POST /v1/training-jobs`."""
        return self._transport.create(TrainingJob, route("training-jobs"), request)

    def get(self, job_id: str, *, wait: float = 0) -> TrainingJob:
        """Wait up to `wait` seconds (at most 300) for a final state, and return the job either way."""
        return self._transport.get(TrainingJob, route("training-jobs", job_id), wait=wait)

    def list(self, **filters: str) -> Iterator[TrainingJob]:
        """Newest first. `filters` are the query parameters of `GET /v1/training-jobs`, such as `state`."""
        return self._items(Page[TrainingJob], route("training-jobs"), filters)

    def cancel(self, job_id: str) -> TrainingJob:
        """Ask for the job to stop. A running one stays so until its program has ended."""
        return self._transport.act(TrainingJob, route("training-jobs", job_id, "cancel"))

    def follow_log(self, job_id: str, stream: Literal["stdout", "stderr"] = "stdout") -> Iterator[bytes]:
        """Each byte that the job writes, once, through reconnects and attempt after attempt, to its end."""
        attempt = 1
        while True:
            yield from self._follow_attempt(route("training-jobs", job_id, "logs", stream), attempt)
            while (job := self.get(job_id, wait=1)).attempt <= attempt:
                if job.is_final:
                    return
            attempt += 1

    def artifacts(self, job_id: str) -> Iterator[Artifact]:
        return self._items(Page[Artifact], route("training-jobs", job_id, "artifacts"), {})

    def download_artifact(self, job_id: str, artifact: Artifact, folder: str | os.PathLike[str]) -> Path:
        """Save it under its own path in `folder`. The file appears only whole, and with the right SHA-256."""
        source = route("training-jobs", job_id, "artifacts", artifact.path)
        return download(self._transport, source, artifact, Path(folder))

    def _follow_attempt(self, log: str, attempt: int) -> Iterator[bytes]:
        offset, retries = 0, self._transport.retries()
        while True:
            query: Query = {"follow": True, "attempt": attempt, "offset": offset}
            with retries.absorbing(), self._transport.stream(log, query) as response:
                opened = time.monotonic()
                try:
                    for chunk in response.iter_bytes():
                        offset += len(chunk)
                        retries.reset()
                        yield chunk
                    return
                except httpx.TransportError:
                    # A job may be silent for hours, so timeouts and proxies' cuts are not failures.
                    if time.monotonic() - opened < _SOUND_CONNECTION_SECONDS:
                        raise
                    retries.reset()
