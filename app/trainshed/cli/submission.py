"""Turns a job file into a request: uploads, then what it has inline. It does all of it or none."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from trainshed.cli.job_file.reader import JobFile, put
from trainshed.cli.job_file.values import Location
from trainshed.cli.staging import Staging, staging
from trainshed.cli.terminal import say
from trainshed.cli.uploads import Upload
from trainshed.client import ApiError, Client
from trainshed.domain.errors import TrainshedError

Answer = TypeVar("Answer")


class Submission:
    """Making one lists every folder, so that what cannot be uploaded is refused before a server is needed."""

    def __init__(self, job_file: JobFile) -> None:
        self._file = job_file
        self._request: dict[Any, Any] = copy.deepcopy(job_file.request)
        if dataset := self._request.get("dataset"):
            dataset.setdefault("visibility", self._request.get("visibility"))
        uses: dict[tuple[Path, bool], list[Location]] = {}
        for field, path in job_file.local_paths.items():
            uses.setdefault((path, field[-1] == "code_datafile_id"), []).append(field)
        self._uploads = [(self._plan(*use, fields[0]), fields) for use, fields in uses.items()]

    @contextmanager
    def staged(self, client: Client) -> Iterator[None]:
        """Create what the request needs. Unless `submit` succeeds inside the block, it is removed again."""
        with staging(client) as self._stage:
            for upload, fields in self._uploads:
                with self._blaming(fields[0], by_field=False):
                    datafile_id = self._stage.datafile(upload, self._visibility(fields))
                for field in fields:
                    put(self._request, field, datafile_id)
            is_sweep = self._file.kind == "sweep"
            if is_sweep and (solver := self._request.pop("solver", None)):
                with self._blaming(("solver",)):
                    visibility = self._request.get("visibility")
                    self._request["solver_id"] = self._stage.solver(solver | {"visibility": visibility})
            if dataset := self._request.pop("dataset", None):
                job = self._request.setdefault("job", {}) if is_sweep else self._request
                job["dataset_id"] = self._prepare_dataset(self._stage, dataset)
            yield

    def check(self, call: Callable[[dict[str, Any]], Answer]) -> Answer:
        with self._blaming(()):
            return call(self._request)

    def submit(self, create: Callable[[dict[str, Any]], Answer]) -> Answer:
        created = self.check(create)
        self._stage.keep()
        return created

    def _plan(self, path: Path, is_code: bool, field: Location) -> Upload:
        try:
            return Upload(path, is_code=is_code)
        except TrainshedError as error:
            raise self._file.source.error((field, error.message)) from None

    def _visibility(self, fields: list[Location]) -> str | None:
        """The dataset's for its files, else the job's. `private` wins a tie."""
        owners = (self._request["dataset"] if field[0] == "dataset" else self._request for field in fields)
        wanted = {owner.get("visibility") or self._request.get("visibility") for owner in owners}
        return "private" if "private" in wanted else "team" if wanted == {"team"} else None

    def _prepare_dataset(self, stage: Staging, request: dict[str, Any]) -> str:
        with self._blaming(("dataset",)):
            dataset = stage.dataset(request)
        if dataset.state != "ready":
            raise self._file.source.error(
                (("dataset",), dataset.reason.message if dataset.reason else dataset.state)
            )
        for warning in dataset.warnings:
            say(f"Warning: {warning}")
        counts = ", ".join(f"{split} {count}" for split, count in dataset.counts.items())
        say(f"Dataset {dataset.id} is ready: {counts}")
        return dataset.id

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
