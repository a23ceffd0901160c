"""The fields of a `command` spec that say what is installed, and the runtime that they describe."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from trainshed.domain.fields import Strict, Text
from trainshed.trainers.protocol import PythonRuntime, Runtime

_LOCAL_REQUIREMENT = re.compile(
    r"""^(?!\#) (?: (?!.*://) (?: -[rcef] | --(?:requirement|constraint|editable|find-links)
                                | [./~] | [\w.-]+/ | \S+\.(?:txt|whl)$ )
                 | .*file: )""",
    re.VERBOSE,
)


def first_local_requirement(lines: str) -> str | None:
    """A line of a requirements file that names a path, as `-r` and `-e .` do."""
    return next(
        (line for line in lines.splitlines() if _LOCAL_REQUIREMENT.search(line.partition(" #")[0].strip())),
        None,
    )


def _names_no_local_file(lines: str) -> str:
    if line := first_local_requirement(lines):
        raise ValueError(f"{line!r} names a local path; put it in a requirements.txt at the top of the code")
    return lines


Requirement = Annotated[Text, AfterValidator(_names_no_local_file)]


class EnvironmentSpec(Strict):
    requirements: list[Requirement] = Field(default=[], max_length=2000)
    """Lines as in a requirements file, installed into a cached Python environment."""
    python: str | None = Field(default=None, pattern=r"^3\.[0-9]{1,2}(\.[0-9]{1,2})?$")
    """The interpreter's version, such as "3.12". By default it is the worker's."""


def runtime_of(spec: EnvironmentSpec) -> Runtime:
    return PythonRuntime(spec.requirements, spec.python)
