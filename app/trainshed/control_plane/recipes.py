"""Gathers what a trainer needs to judge or plan a job, and does its reading for it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue

from trainshed.domain.blobs import Blob, NamedBlob
from trainshed.domain.datasets import DatasetFacts
from trainshed.domain.errors import InvalidInput, NotReady
from trainshed.runtimes import caffe
from trainshed.settings import Settings
from trainshed.trainers.protocol import MAX_TEXT_BYTES, Recipe, Trainer
from trainshed.trainers.registry import TRAINERS, Spec

ReadBlob = Callable[[Blob], Iterable[bytes]]


@dataclass(frozen=True)
class Ingredients:
    """A recipe as plain data, which outlives the transaction that found it."""

    spec: Spec
    params: Mapping[str, JsonValue]
    dataset: DatasetFacts | None
    datafiles: Mapping[str, NamedBlob]
    """Those that the spec names, by id, less any that an import has not delivered."""

    @property
    def trainer(self) -> Trainer[Any]:
        return TRAINERS[self.spec.trainer]

    def recipe(self, settings: Settings, read: ReadBlob, nodes: int = 1) -> Recipe[Any]:
        by_field = {field: self.datafiles.get(id) for field, id in self.trainer.datafiles(self.spec).items()}
        return Recipe(self.spec, self.params, self.dataset, _Sources(settings, read, by_field), nodes)


@dataclass(frozen=True)
class _Sources:
    settings: Settings
    read: ReadBlob
    datafiles: Mapping[str, NamedBlob | None]

    def datafile_text(self, spec_field: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
        field, file = f"spec.{spec_field}", self.datafiles[spec_field]
        if file is None:
            raise NotReady(f"The datafile that {field} names has not been imported.")
        if file.blob.size > max_bytes:
            raise InvalidInput(field, f"{file.name} should be text of at most {max_bytes} bytes")
        try:
            return b"".join(self.read(file.blob)).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise InvalidInput(field, f"line {line} of {file.name} is not UTF-8; save it as UTF-8") from None

    def caffe_schema(self) -> bytes:
        return caffe.schema(self.settings)
