from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from trainshed.domain.fields import Name
from trainshed.domain.states import Reason
from trainshed.schemas.common import Readiness, Resource, ResourceQuery, Visibility

MAX_FILE_NAME_BYTES = 255


def _file_name(name: str) -> str:
    if name in (".", "..") or "/" in name or "\\" in name or any(character < " " for character in name):
        raise ValueError("must be a plain file name, with no folder or control character")
    if len(name.encode()) > MAX_FILE_NAME_BYTES:
        raise ValueError(f"is longer than {MAX_FILE_NAME_BYTES} bytes")
    return name


FileName = Annotated[Name, AfterValidator(_file_name)]


class UploadQuery(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    name: FileName | None = None
    """The name under which a job sees the file, unless it is an archive."""
    visibility: Visibility | None = None


class DatafileQuery(ResourceQuery):
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$")


class Datafile(Resource):
    state: Readiness = Readiness.READY
    reason: Reason | None = None
    size: int
    sha256: str
