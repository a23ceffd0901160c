from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from trainshed.domain.fields import Name, Strict
from trainshed.domain.states import Reason
from trainshed.schemas.common import Progress, Readiness, Resource, ResourceQuery, Visibility
from trainshed.schemas.urls import WebUrl

MAX_FILE_NAME_BYTES = 255


def _file_name(name: str) -> str:
    if name in (".", "..") or "/" in name or "\\" in name or any(character < " " for character in name):
        raise ValueError("must be a plain file name, with no folder or control character")
    if len(name.encode()) > MAX_FILE_NAME_BYTES:
        raise ValueError(f"is longer than {MAX_FILE_NAME_BYTES} bytes")
    return name


FileName = Annotated[Name, AfterValidator(_file_name)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]


class UploadQuery(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: FileName | None = None
    """The name under which a job sees the file, unless it is an archive."""
    visibility: Visibility | None = None
    """By default `private`, unless the operator has changed that."""


class ImportRequest(Strict):
    url: WebUrl = Field(repr=False)
    """An http or https URL. Its query and any `user:password` are sent, but never shown."""
    name: FileName | None = None
    """By default, the last part of the URL's path."""
    sha256: Sha256 | None = None
    """The import fails unless the file has this digest."""
    visibility: Visibility | None = None
    """By default `private`, unless the operator has changed that."""


class DatafileQuery(ResourceQuery):
    sha256: Sha256 | None = None
    """List only those with this content."""


class Datafile(Resource):
    """One file, uploaded or imported."""

    version: int
    """Sent as the ETag."""
    state: Readiness
    """An upload is `ready` from the start."""
    reason: Reason | None
    size: int | None
    """Like `sha256`, it is null until the datafile is ready."""
    sha256: str | None
    url: str | None
    """Where it was imported from, without the query, user and password."""
    progress: Progress | None
    """Of its import, in bytes."""
