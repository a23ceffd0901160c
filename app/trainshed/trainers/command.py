"""The `command` trainer: any program, with no SDK."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from trainshed.domain.errors import InvalidInput
from trainshed.domain.fields import Id, Strict, Text
from trainshed.domain.resources import Ability
from trainshed.trainers.metric_lines import MetricLines, MetricName, MetricRegex
from trainshed.trainers.protocol import OutputReader, Plan, PythonRuntime, Recipe, Site, Step

# Linux refuses a single argument or variable of 128 KiB.
MAX_COMMAND_BYTES = 100_000

_PLACEHOLDER = re.compile(r"\{\{ *([^\W\d][\w.-]*) *\}\}")
_LOCAL_REQUIREMENT = re.compile(
    r"""^(?!\#) (?: (?!.*://) (?: -[rcef] | --(?:requirement|constraint|editable|find-links)
                                | [./~] | [\w.-]+/ | \S+\.(?:txt|whl)$ )
                 | .*file: )""",
    re.VERBOSE,
)


def _not_reserved(name: str) -> str:
    if name.startswith("TRAINSHED_"):
        raise ValueError("the service sets the TRAINSHED_ variables; choose another name")
    return name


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
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_not_reserved)]


class CommandSpec(Strict):
    trainer: Literal["command"]
    command: list[Text] = Field(min_length=1, max_length=2000)
    """The program and its arguments, which no shell reads. `{{name}}` stands for a param."""
    code_datafile_id: Id | None = None
    """An archive or single file, which becomes the working directory."""
    requirements: list[Requirement] = Field(default=[], max_length=2000)
    """Lines as in a requirements file, installed into a cached Python environment."""
    python: str | None = Field(default=None, pattern=r"^3\.[0-9]{1,2}(\.[0-9]{1,2})?$")
    """The interpreter's version, such as "3.12". By default it is the worker's."""
    env: dict[VariableName, Text] = Field(default={}, max_length=500)
    secrets: list[VariableName] = Field(default=[], max_length=50)
    """Names of secrets of the user who submits the job, each of which becomes a variable."""
    metrics: dict[MetricName, MetricRegex] = Field(default={}, max_length=100)
    """For each metric, an RE2 expression whose one group captures its value in a line of output."""
    params_as_flags: bool = False
    """Append `--name value` for each param that has no placeholder."""
    predict_command: list[Text] | None = Field(default=None, min_length=1, max_length=2000)
    """Like `command`, for predictions with the trained model."""


class CommandTrainer:
    needs = frozenset({Ability.USER_CODE})
    model_file: str | None = None

    def datafiles(self, spec: CommandSpec) -> Mapping[str, str]:
        return {"code_datafile_id": spec.code_datafile_id} if spec.code_datafile_id else {}

    def check_solver(self, recipe: Recipe[CommandSpec]) -> None:
        program = recipe.spec.command[0]
        if " " in _PLACEHOLDER.sub("", program).strip().partition("/")[0]:
            raise InvalidInput(
                "spec.command", 'no shell reads it, so make each argument an item: ["python", "train.py"]'
            )
        if not program.strip():
            raise InvalidInput("spec.command", "the first item names the program, and cannot be empty")
        if twice := recipe.spec.env.keys() & recipe.spec.secrets:
            raise InvalidInput("spec.secrets", f"{min(twice)} is in `env` too; keep one of the two")
        _limit_size("spec.command", recipe.spec.command)
        _limit_size("spec.env", [*recipe.spec.env, *recipe.spec.env.values()])

    def check_job(self, recipe: Recipe[CommandSpec]) -> None:
        self.check_solver(recipe)
        _argv(recipe.spec.command, recipe.params, as_flags=recipe.spec.params_as_flags)

    def plan(self, recipe: Recipe[CommandSpec], site: Site) -> Plan:
        spec = recipe.spec
        return Plan(
            runtime=PythonRuntime(spec.requirements, spec.python),
            steps=[Step(_argv(spec.command, recipe.params, as_flags=spec.params_as_flags))],
            reader=MetricLines(spec.metrics),
            code_datafile_id=spec.code_datafile_id,
            reads_shard=True,
            env=spec.env,
        )

    def check_prediction(self, recipe: Recipe[CommandSpec]) -> None:
        _predict_argv(recipe)

    def plan_prediction(self, recipe: Recipe[CommandSpec], site: Site, top_k: int) -> Plan:
        return replace(
            self.plan(recipe, site),
            steps=[Step(_predict_argv(recipe), "predicting")],
            reader=OutputReader(),
            env={**recipe.spec.env, "TRAINSHED_TOP_K": str(top_k)},
        )


def _predict_argv(recipe: Recipe[CommandSpec]) -> list[str]:
    if recipe.spec.predict_command is None:
        raise InvalidInput("training_job_id", "its solver has no `predict_command`")
    return _argv(recipe.spec.predict_command, recipe.params, as_flags=False)


def as_argument(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _argv(command: Sequence[str], params: Mapping[str, JsonValue], *, as_flags: bool) -> list[str]:
    values = {name: as_argument(value) for name, value in params.items()}
    placed = [name for argument in command for name in _PLACEHOLDER.findall(argument)]
    for name in placed:
        if name not in values:
            raise InvalidInput(
                f"params.{name}", f"the command uses {{{{{name}}}}}, so this param is required"
            )
    flags = []
    if as_flags:
        flags = [part for name in values if name not in placed for part in (f"--{name}", values[name])]
    # Measured before substituting, which could otherwise multiply a large param many times over.
    _limit_size("params", [*command, *(values[name] for name in placed), *flags])
    return [_PLACEHOLDER.sub(lambda found: values[found[1]], argument) for argument in command] + flags


def _limit_size(field: str, parts: Sequence[str]) -> None:
    size = 0
    for part in parts:
        size += len(part.encode()) + 1
        if size > MAX_COMMAND_BYTES:
            raise InvalidInput(
                field, f"too long: a command or its env holds {MAX_COMMAND_BYTES} bytes. Upload it as code."
            )
