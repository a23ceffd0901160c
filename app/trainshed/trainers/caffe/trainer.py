"""The adapter: checks a Caffe recipe and turns it into a plan."""

import signal
from collections.abc import Mapping, Sequence

from trainshed.domain.errors import InvalidInput, JobFailure
from trainshed.domain.resources import Ability
from trainshed.trainers.caffe import classifiers, layers, predicting, program_steps, prototxt, snapshots
from trainshed.trainers.caffe.definition import read_definition
from trainshed.trainers.caffe.label_check import LabelCheck
from trainshed.trainers.caffe.output import CaffeReader
from trainshed.trainers.caffe.programs.task import (
    INIT_LINK,
    MODEL_FILE,
    SHAPE_FILE,
    TASK_FILE,
    InitError,
    Task,
)
from trainshed.trainers.caffe.spec import CaffeSpec
from trainshed.trainers.caffe.training import join
from trainshed.trainers.protocol import CaffeRuntime, Plan, Recipe, Site, Step

_SOLVER_FILE = "solver.prototxt"
_CLOSING_SOLVER_FILE = "closing-solver.prototxt"


class CaffeTrainer:
    needs = frozenset({Ability.CAFFE})
    model_file: str | None = MODEL_FILE

    def datafiles(self, spec: CaffeSpec) -> Mapping[str, str]:
        return {field: value for field, value in spec if field.endswith("_datafile_id") and value}

    def check_solver(self, recipe: Recipe[CaffeSpec]) -> None:
        read_definition(recipe)

    def check_job(self, recipe: Recipe[CaffeSpec]) -> None:
        if recipe.nodes > 1:
            raise InvalidInput("nodes", "must be 1, because Caffe 1.0 trains on one machine")
        join(read_definition(recipe), recipe.dataset)

    def plan(self, recipe: Recipe[CaffeSpec], site: Site) -> Plan:
        paths = site.paths
        definition = read_definition(recipe)
        training = join(definition, recipe.dataset, gpus=site.gpus, has_init=bool(site.init))
        max_iter: int = training.solver.max_iter
        start = snapshots.newest_iteration(site.restored)
        if start is not None and start > max_iter:
            raise InvalidInput(
                "params.max_iter", f"is {max_iter}, but the checkpoint is at iteration {start}"
            )
        closing_solver = training.closing_solver()
        labels = list(recipe.dataset.summary.labels) if recipe.dataset and recipe.dataset.summary else []
        task = Task(
            data=str(paths.data),
            checkpoint=str(paths.checkpoint),
            labels=labels,
            # Caffe reads from the top again when it resumes, so each start gets another order.
            seed=max(training.solver.random_seed, 0) + (start or 0),
            feeds=training.feeds,
            mean=training.mean,
            init=str(paths.init / _weights_among(site.init)) if site.init and start is None else None,
            weighted_layers=[
                each.name for each in definition.train.message.layer if layers.has_weights(each)
            ],
            solver_files=[_SOLVER_FILE] if closing_solver is None else [_SOLVER_FILE, _CLOSING_SOLVER_FILE],
            gpus=site.gpus,
        )

        kept = {name: prototxt.write(net) for name, net in training.nets.items()}
        kept[_SOLVER_FILE] = prototxt.write(training.solver)
        if labels:
            kept["labels.txt"] = "".join(f"{label}\n" for label in labels)
        files = {**kept, TASK_FILE: task.to_json()}
        model_files = {name: paths.code / name for name in kept}
        model_files[MODEL_FILE] = paths.checkpoint / snapshots.model_name(max_iter)
        model_files |= {
            feed.mean_file: paths.code / feed.mean_file for feed in training.feeds if feed.mean_file
        }
        if training.feeds and not labels:
            model_files[SHAPE_FILE] = paths.code / SHAPE_FILE

        resume = [] if start is None else [snapshots.resume_option(start)]
        fine_tune = [f"--weights={INIT_LINK}"] if task.init else []
        steps = [
            Step(program_steps.argv("stage"), phase="preparing"),
            Step(["caffe", "train", f"--solver={_SOLVER_FILE}", *resume, *fine_tune]),
        ]
        if closing_solver is not None:
            files[_CLOSING_SOLVER_FILE] = prototxt.write(closing_solver)
            evaluate = program_steps.argv("evaluate", _CLOSING_SOLVER_FILE, snapshots.resume_option(max_iter))
            steps.append(Step(evaluate, phase="testing"))

        by_net = {name: list(classifiers.find(net)) for name, net in training.nets.items()}
        reader = CaffeReader(
            start=start or 0,
            max_iter=max_iter,
            main_test=training.main_test,
            retests=training.retests,
            label_check=LabelCheck(by_net, range(len(labels))),
        )
        reader.warnings = training.warnings
        return Plan(
            runtime=CaffeRuntime(),
            steps=steps,
            reader=reader,
            files={paths.code / name: text for name, text in files.items()},
            readable=[program_steps.FOLDER],
            env=program_steps.ENV,
            # Caffe takes a snapshot on SIGINT, and none on SIGTERM.
            stop_signal=signal.SIGINT,
            model_files=model_files,
            select_checkpoint=lambda names: snapshots.newest_pair(names, reader.sound_until),
        )

    def check_prediction(self, recipe: Recipe[CaffeSpec]) -> None:
        predicting.predictor(recipe)

    def plan_prediction(self, recipe: Recipe[CaffeSpec], site: Site, top_k: int) -> Plan:
        return predicting.plan(recipe, site, top_k)


def _weights_among(names: Sequence[str]) -> str:
    found = names if len(names) == 1 else [name for name in names if name.lower().endswith(".caffemodel")]
    if len(found) != 1:
        cause = f"it has {len(found)} files named *.caffemodel, and should have one."
        raise JobFailure(InitError.code, InitError.opening + cause)
    return found[0]
