"""The adapter: checks a Caffe recipe and turns it into a plan."""

import signal
from collections.abc import Mapping
from pathlib import Path

from trainshed.domain.resources import Ability
from trainshed.trainers.caffe import classifiers, prototxt, snapshots
from trainshed.trainers.caffe.definition import read_definition
from trainshed.trainers.caffe.label_check import LabelCheck
from trainshed.trainers.caffe.output import CaffeReader
from trainshed.trainers.caffe.programs.task import MEAN_FILE, TASK_FILE, Task
from trainshed.trainers.caffe.spec import CaffeSpec
from trainshed.trainers.caffe.training import join
from trainshed.trainers.protocol import CaffeRuntime, Plan, Recipe, Site, Step

_PROGRAMS = Path(__file__).resolve().with_name("programs")
_MODEL_FILE = "model.caffemodel"
_SOLVER_FILE = "solver.prototxt"
_CLOSING_SOLVER_FILE = "closing-solver.prototxt"


class CaffeTrainer:
    needs = frozenset({Ability.CAFFE})
    model_file: str | None = _MODEL_FILE

    def datafiles(self, spec: CaffeSpec) -> Mapping[str, str]:
        return {field: value for field, value in spec if field.endswith("_datafile_id") and value}

    def check_solver(self, recipe: Recipe[CaffeSpec]) -> None:
        read_definition(recipe)

    def check_job(self, recipe: Recipe[CaffeSpec]) -> None:
        join(read_definition(recipe), recipe.dataset)

    def plan(self, recipe: Recipe[CaffeSpec], site: Site) -> Plan:
        paths = site.paths
        training = join(read_definition(recipe), recipe.dataset)
        max_iter: int = training.solver.max_iter
        start = snapshots.newest_iteration(site.restored)
        labels = list(recipe.dataset.summary.labels) if recipe.dataset and recipe.dataset.summary else []
        task = Task(
            data=str(paths.data),
            checkpoint=str(paths.checkpoint),
            labels=labels,
            # Caffe reads from the top again when it resumes, so each start gets another order.
            seed=max(training.solver.random_seed, 0) + (start or 0),
            feeds=training.feeds,
            mean=training.mean,
        )

        kept = {name: prototxt.write(net) for name, net in training.nets.items()}
        kept[_SOLVER_FILE] = prototxt.write(training.solver)
        if labels:
            kept["labels.txt"] = "".join(f"{label}\n" for label in labels)
        files = {**kept, TASK_FILE: task.to_json()}
        model_files = {name: paths.code / name for name in kept}
        model_files[_MODEL_FILE] = paths.checkpoint / snapshots.model_name(max_iter)
        if training.mean:
            model_files[MEAN_FILE] = paths.code / MEAN_FILE

        resume = [] if start is None else [snapshots.resume_option(start)]
        steps = [
            Step(_program("stage"), phase="preparing"),
            Step(["caffe", "train", f"--solver={_SOLVER_FILE}", *resume]),
        ]
        if (closing_solver := training.closing_solver()) is not None:
            files[_CLOSING_SOLVER_FILE] = prototxt.write(closing_solver)
            evaluate = _program("evaluate", _CLOSING_SOLVER_FILE, snapshots.resume_option(max_iter))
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
            readable=[_PROGRAMS],
            env={"GLOG_logtostderr": "1", "PYTHONPATH": str(_PROGRAMS.parent), "PYTHONIOENCODING": "utf-8"},
            # Caffe takes a snapshot on SIGINT, and none on SIGTERM.
            stop_signal=signal.SIGINT,
            model_files=model_files,
            select_checkpoint=snapshots.newest_pair,
        )


def _program(name: str, *arguments: str) -> list[str]:
    return ["python", "-B", "-s", "-m", f"{_PROGRAMS.name}.{name}", *arguments]
