"""Reads a job file, and checks all that can be checked without a server."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from trainshed.cli.job_file import syntax
from trainshed.cli.job_file.values import Location, field_name, to_json
from trainshed.domain.datasets import DatasetFacts
from trainshed.domain.errors import FieldError, InvalidInput, TrainshedError
from trainshed.domain.splitting import splits_after_carving
from trainshed.schemas.datasets import DatasetRequest
from trainshed.schemas.jobs import JobRequest
from trainshed.schemas.validation import as_written, cause_of
from trainshed.trainers.protocol import Recipe
from trainshed.trainers.registry import TRAINERS

DEFAULT_NAME = "job.yaml"
MAX_BYTES = 1024**2

_MISTAKES_SHOWN = 5
_ID_TO_COME = "to-come"


class _Request(JobRequest):
    dataset: DatasetRequest | None = None


@dataclass(frozen=True)
class Source:
    """Says where in the file a mistake is."""

    path: Path
    tree: syntax.Node

    def error(self, *mistakes: tuple[Location, str]) -> TrainshedError:
        found = sorted(
            (syntax.line_of(self.tree, place), field_name(place), cause) for place, cause in mistakes
        )
        shown = [": ".join(filter(None, (f"line {line}", field, cause))) for line, field, cause in found]
        if len(shown) > _MISTAKES_SHOWN:
            shown[_MISTAKES_SHOWN:] = [f"and {len(shown) - _MISTAKES_SHOWN} more"]
        return TrainshedError(f"{self.path}, {'; '.join(shown)}", code="invalid_job_file")


@dataclass(frozen=True)
class JobFile:
    source: Source
    request: dict[str, Any]
    """A training-job request, and its `dataset`. The ids of `local_paths` are still to be filled in."""
    local_paths: dict[Location, Path]

    def refused(self, errors: Sequence[FieldError], within: Location = ()) -> TrainshedError:
        """For the fields that the API or a trainer names."""
        return self.source.error(*(self._trace(each, within) for each in errors))

    def _trace(self, error: FieldError, within: Location) -> tuple[Location, str]:
        steps = (int(step) if step.isdecimal() else step for step in re.findall(r"[^.\[\]]+", error.field))
        location = (*within, *steps)
        if location[:1] == ("spec",):  # a trainer knows its spec, but not that the solver was inline
            location = ("solver", *location)
        file = self.local_paths.get(location)
        return location, f"{file}: {error.message}" if file else error.message


def read(path: Path) -> JobFile:
    if path.is_dir():
        path /= DEFAULT_NAME
    try:
        source = Source(path, syntax.parse(_text(path)))
        if not isinstance(source.tree, syntax.Mapping):
            raise syntax.Mistake(
                source.tree.line, "a job file is made of `field: value` lines, such as `solver:`"
            )
        values = to_json(source.tree)
    except syntax.Mistake as mistake:
        raise TrainshedError(
            f"{path}, line {mistake.line}: {mistake.cause}", code="invalid_job_file"
        ) from None

    typed_paths = {place: put(values, place, _ID_TO_COME) for place in list(_datafile_fields(values))}
    request = _validate(source, values)
    local_paths = {place: _local_path(source, place, typed) for place, typed in typed_paths.items()}
    job_file = JobFile(source, request.model_dump(mode="json", exclude_unset=True), local_paths)
    try:
        _check_with_trainer(request)
    except InvalidInput as error:
        raise job_file.refused(error.errors) from None
    return job_file


def put(document: Any, location: Location, value: str) -> str:
    """Replace the text at a location, and return what was there."""
    parent = reduce(getitem, location[:-1], document)
    earlier: str = parent[location[-1]]
    parent[location[-1]] = value
    return earlier


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        advice = f"Name a job file, or a folder that has a {DEFAULT_NAME}."
        raise TrainshedError(f"Cannot read {path}: {error.strerror}. {advice}") from None
    if len(content) > MAX_BYTES:
        raise TrainshedError(f"{path} is over {MAX_BYTES // 1024**2} MiB, too large for a job file.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise syntax.Mistake(line, "this is not UTF-8; save the file with that encoding") from None


def _datafile_fields(values: object) -> Iterator[Location]:
    """Where there is text in place of a datafile's id. Whatever has another shape is left to validation."""
    for name, value in _mapping_at(values, "solver", "spec").items():
        if name.endswith("_datafile_id") and isinstance(value, str):
            yield "solver", "spec", name
    for split in (splits := _mapping_at(values, "dataset", "splits")):
        if isinstance(paths := _mapping_at(splits, split).get("datafile_ids"), list):
            for index, path in enumerate(paths):
                if isinstance(path, str):
                    yield "dataset", "splits", split, "datafile_ids", index


def _mapping_at(value: object, *names: str) -> dict[str, object]:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def _validate(source: Source, values: object) -> _Request:
    try:
        request = _Request.model_validate(values, strict=False)  # numbers and booleans are still text
    except ValidationError as error:
        raise source.error(*map(_explain, error.errors())) from None
    if request.dataset and request.dataset_id:
        raise source.error((("dataset_id",), "give either `dataset_id` or `dataset`"))
    return request


def _explain(error: ErrorDetails) -> tuple[Location, str]:
    location = as_written(error["loc"])
    match error["type"]:
        case "extra_forbidden":
            return location, _unknown_field(str(location[-1]))
        case "union_tag_not_found":
            return (*location, "trainer"), f"is required: {' or '.join(TRAINERS)}"
        case "union_tag_invalid":
            return (*location, "trainer"), f"must be {' or '.join(TRAINERS)}, not {error['ctx']['tag']!r}"
        case "missing":
            return location, "is required"
        case "list_type":
            return location, "must be a list, such as [one, two]"
        case "dict_type" | "model_type" | "model_attributes_type":
            return location, "must hold `name: value` lines, with a space after each colon"
        case "string_type" if isinstance(error["input"], dict):
            return location, "must be text; put text that holds `: ` or braces in quotes"
    return location, cause_of(error)


def _unknown_field(name: str) -> str:
    schema = _Request.model_json_schema()
    known = {field for model in (schema, *schema["$defs"].values()) for field in model.get("properties", ())}
    if name in known:
        return "does not belong here; check its indentation"
    similar = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f"unknown field; did you mean `{similar[0]}`?" if similar else "unknown field"


def _local_path(source: Source, location: Location, typed: str) -> Path:
    if not typed or "\0" in typed:
        raise source.error((location, "must name a file or folder; `.` is the job file's own"))
    try:
        path = source.path.parent / (Path(typed).expanduser() if typed.partition("/")[0] == "~" else typed)
        path.stat()
    except OSError as error:
        raise source.error(
            (location, f"{path}: {error.strerror}; paths start at the job file's folder")
        ) from None
    if not (path.is_file() or path.is_dir()):
        raise source.error((location, f"{path} is neither a file nor a folder"))
    if path.is_file() and path.stat().st_size == 0:
        raise source.error((location, f"{path} is empty"))
    return path


class _OnlyTheServerKnows(Exception):
    pass


class _NoSources:
    """Ends a trainer's check at the point where it needs what only the server has."""

    def datafile_text(self, spec_field: str, max_bytes: int = 0) -> NoReturn:
        raise _OnlyTheServerKnows

    def caffe_schema(self) -> NoReturn:
        raise _OnlyTheServerKnows


def _check_with_trainer(request: _Request) -> None:
    solver, dataset, facts = request.solver, request.dataset, None
    if solver is None or (dataset is None and (request.dataset_id or solver.dataset_id)):
        return
    if dataset:
        facts = DatasetFacts(dataset.format, splits_after_carving(dataset.splits, dataset.test_fraction))
    recipe = Recipe(solver.spec, solver.params | request.params, facts, _NoSources())
    with suppress(_OnlyTheServerKnows):
        TRAINERS[solver.spec.trainer].check_job(recipe)
