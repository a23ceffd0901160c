"""What a user writes to describe a `command` solver."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from trainshed.domain.fields import Id, Strict, Text
from trainshed.trainers.command.environment import EnvironmentSpec
from trainshed.trainers.metric_lines import MetricName, MetricRegex


def _not_reserved(name: str) -> str:
    if name.startswith("TRAINSHED_"):
        raise ValueError("the service sets the TRAINSHED_ variables; choose another name")
    return name


VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_not_reserved)]


class _Program(Strict):
    trainer: Literal["command"]
    command: list[Text] = Field(min_length=1, max_length=2000)
    """The program and its arguments, which no shell reads. `{{name}}` stands for a param."""
    code_datafile_id: Id | None = None
    """An archive or single file, which becomes the working directory."""


# Pydantic lists the last base's fields first, so documents begin with the program.
class CommandSpec(EnvironmentSpec, _Program):
    env: dict[VariableName, Text] = Field(default={}, max_length=500)
    secrets: list[VariableName] = Field(default=[], max_length=50)
    """Names of secrets of the user who submits the job, each of which becomes a variable."""
    metrics: dict[MetricName, MetricRegex] = Field(default={}, max_length=100)
    """For each metric, an RE2 expression whose one group captures its value in a line of output."""
    params_as_flags: bool = False
    """Append `--name value` for each param that has no placeholder."""
    predict_command: list[Text] | None = Field(default=None, min_length=1, max_length=2000)
    """Like `command`, for predictions with the trained model."""
