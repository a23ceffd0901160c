"""Turns a job file into a job: uploads, then the dataset, then the request. It does all of it or none."""

import copy
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from rich.filesize import decimal

from trainshed.cli.job_file.reader import JobFile, put
from trainshed.cli.job_file.values import Location
from trainshed.cli.packing import PackedFolder
from trainshed.cli.terminal import Status, say
from trainshed.client import ApiError, Client, ClientError, Datafile, Dataset, TrainingJob, Unreachable
from trainshed.domain.errors import TrainshedError
from trainshed.schemas.datafiles import UploadQuery
from trainshed.schemas.validation import cause_of


@dataclass(frozen=True)
class _Upload:
    path: Path
    name: str
    packed: PackedFolder | None
    fields: list[Location]

    def send(self, client: Client, visibility: str | None) -> Datafile:
        if self.packed is None:
            say(f"Uploading {self.path} ({decimal(self.path.stat().st_size)})")
            return client.datafiles.upload(self.path, name=self.name, visibility=visibility)
        say(f"Uploading {self.path} as {self.name} ({decimal(self.packed.size)})")
        return client.datafiles.upload_chunks(
            self.packed, name=self.name, size=self.packed.size, visibility=visibility
        )


class Submission:
    """Making one lists every folder, so that what cannot be uploaded is refused before a server is needed."""

    def __init__(self, job_file: JobFile, leave_out: Collection[Path]) -> None:
        self._file = job_file
        self._request: dict[Any, Any] = copy.deepcopy(job_file.request)
        if dataset := self._request.get("dataset"):
            dataset.setdefault("visibility", self._request.get("visibility"))
        self._uploads: dict[Path, _Upload] = {}
        self._undo = ExitStack()
        for field, path in job_file.local_paths.items():
            if path not in self._uploads:
                self._uploads[path] = self._plan_upload(field, path, leave_out)
            self._uploads[path].fields.append(field)

    @contextmanager
    def staged(self, client: Client) -> Iterator[None]:
        """Create what the job needs. Unless `submit` succeeds inside the block, it is removed again."""
        with self._undo:
            for upload in self._uploads.values():
                with self._blaming(upload.fields[0], by_field=False):
                    datafile = upload.send(client, self._visibility(upload.fields))
                self._remove_on_failure(client.datafiles.delete, datafile.id)
                for field in upload.fields:
                    put(self._request, field, datafile.id)
            if dataset := self._request.pop("dataset", None):
                self._request["dataset_id"] = self._prepare_dataset(client, dataset).id
            yield

    def submit(self, client: Client) -> TrainingJob:
        with self._blaming(()):
            job = client.training_jobs.create(self._request)
        self._undo.pop_all()
        return job

    def _plan_upload(self, field: Location, path: Path, leave_out: Collection[Path]) -> _Upload:
        try:
            if not os.access(path, os.R_OK):
                raise TrainshedError(f"{path} cannot be read; change its permissions")
            packed = PackedFolder(path, leave_out) if path.is_dir() else None
            name = f"{path.resolve().name[:60]}.tar" if packed else path.name
            UploadQuery(name=name)
        except ValidationError as error:
            cause = cause_of(error.errors()[0])
            raise self._file.source.error((field, f"rename {path}: {cause}")) from None
        except TrainshedError as error:
            raise self._file.source.error((field, error.message)) from None
        return _Upload(path, name, packed, [])

    def _visibility(self, fields: list[Location]) -> str | None:
        """The dataset's for its files, else the job's. `private` wins a tie."""
        owners = (self._request["dataset"] if field[0] == "dataset" else self._request for field in fields)
        wanted = {owner.get("visibility") or self._request.get("visibility") for owner in owners}
        return "private" if "private" in wanted else "team" if wanted == {"team"} else None

    def _prepare_dataset(self, client: Client, request: dict[str, Any]) -> Dataset:
        with self._blaming(("dataset",)):
            dataset = client.datasets.create(request)
        self._remove_on_failure(partial(_discard_dataset, client), dataset.id)
        status = Status()
        while dataset.state == "pending":
            status.show("Preparing the dataset" + (f": {dataset.reason.message}" if dataset.reason else ""))
            dataset = client.datasets.get(dataset.id, wait=2)
        if dataset.state != "ready":
            raise self._file.source.error(
                (("dataset",), dataset.reason.message if dataset.reason else dataset.state)
            )
        for warning in dataset.warnings:
            say(f"Warning: {warning}")
        counts = ", ".join(f"{split} {count}" for split, count in dataset.counts.items())
        say(f"Dataset {dataset.id} is ready: {counts}")
        return dataset

    @contextmanager
    def _blaming(self, location: Location, *, by_field: bool = True) -> Iterator[None]:
        """Say which line of the job file the server refused."""
        try:
            yield
        except ApiError as error:
            if error.errors and by_field:
                raise self._file.refused(error.errors, within=location) from error
            if error.status in (413, 422):
                raise self._file.source.error((location, error.message)) from error
            raise

    def _remove_on_failure(self, delete: Callable[[str], None], resource_id: str) -> None:
        def remove(kind: object, failure: BaseException | None, traceback: object) -> None:
            if isinstance(failure, Unreachable):  # and waiting for it again would take as long
                say(f"{resource_id} is left on the server.")
                return
            try:
                delete(resource_id)
            except ClientError as error:
                say(f"{resource_id} is left on the server: {error.message}")

        self._undo.push(remove)


def _discard_dataset(client: Client, dataset_id: str) -> None:
    with suppress(ApiError):  # it may be past cancelling; any other refusal comes again from the delete
        client.datasets.cancel(dataset_id)
    client.datasets.get(dataset_id, wait=60)
    client.datasets.delete(dataset_id)
