from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

from trainshed.domain.titles import titled


@titled("LogStream")
class Stream(StrEnum):
    STDOUT = "stdout"
    STDERR = "stderr"


class LogState(StrEnum):
    """A log is `incomplete` when its worker was lost before it had sent the end."""

    OPEN = "open"
    COMPLETE = "complete"
    INCOMPLETE = "incomplete"


class LogQuery(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    attempt: int | None = Field(default=None, ge=1, lt=2**31)
    """The latest, unless given."""
    rank: int = Field(default=0, ge=0, lt=2**31)
    """Which node's, for a job of several."""
    tail: int | None = Field(default=None, ge=0)
    """Start this many lines before the end."""
    offset: int | None = Field(default=None, ge=0, lt=2**63)
    """Start at this byte of the program's output, to resume a followed log."""
    follow: bool = False
    """Keep sending until the attempt has ended."""
