"""Checks a `command` recipe, and plans its run."""

from collections.abc import Mapping
from dataclasses import replace

from trainshed.domain.errors import InvalidInput
from trainshed.domain.resources import Ability
from trainshed.trainers.command.arguments import PLACEHOLDER, build_argv, limit_size
from trainshed.trainers.command.environment import runtime_of
from trainshed.trainers.command.spec import CommandSpec
from trainshed.trainers.metric_lines import MetricLines
from trainshed.trainers.protocol import OutputReader, Plan, Recipe, Site, Step


class CommandTrainer:
    needs = frozenset({Ability.USER_CODE})
    model_file: str | None = None

    def datafiles(self, spec: CommandSpec) -> Mapping[str, str]:
        return {"code_datafile_id": spec.code_datafile_id} if spec.code_datafile_id else {}

    def check_solver(self, recipe: Recipe[CommandSpec]) -> None:
        program = recipe.spec.command[0]
        if " " in PLACEHOLDER.sub("", program).strip().partition("/")[0]:
            raise InvalidInput(
                "spec.command", 'no shell reads it, so make each argument an item: ["python", "train.py"]'
            )
        if not program.strip():
            raise InvalidInput("spec.command", "the first item names the program, and cannot be empty")
        if twice := recipe.spec.env.keys() & recipe.spec.secrets:
            raise InvalidInput("spec.secrets", f"{min(twice)} is in `env` too; keep one of the two")
        limit_size("spec.command", recipe.spec.command)
        limit_size("spec.env", [*recipe.spec.env, *recipe.spec.env.values()])

    def check_job(self, recipe: Recipe[CommandSpec]) -> None:
        self.check_solver(recipe)
        build_argv(recipe.spec.command, recipe.params, as_flags=recipe.spec.params_as_flags)

    def plan(self, recipe: Recipe[CommandSpec], site: Site) -> Plan:
        spec = recipe.spec
        return Plan(
            runtime=runtime_of(spec, spec.env),
            steps=[Step(build_argv(spec.command, recipe.params, as_flags=spec.params_as_flags))],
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
    return build_argv(recipe.spec.predict_command, recipe.params, as_flags=False)
