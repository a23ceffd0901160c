"""The adapter: checks a Vowpal Wabbit recipe and turns it into a plan."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from trainshed.domain.datasets import LINES_FILE, TRAIN_SPLIT, DatasetFacts, DatasetFormat
from trainshed.domain.errors import InvalidInput, JobFailure
from trainshed.domain.resources import Ability
from trainshed.trainers.protocol import (
    PREDICTION_INPUT,
    PREDICTION_RESULTS,
    PinnedRuntime,
    Plan,
    Recipe,
    Site,
    Step,
)
from trainshed.trainers.vw.arguments import count, options_of
from trainshed.trainers.vw.output import VwReader
from trainshed.trainers.vw.programs import forms, snapshots
from trainshed.trainers.vw.programs.catalog import RESUMABLE
from trainshed.trainers.vw.programs.options import Options
from trainshed.trainers.vw.programs.task import TASK_FILE, Prediction, Training, to_json
from trainshed.trainers.vw.spec import VwSpec

_PROGRAMS = Path(__file__).resolve().with_name("programs")
_MODEL_FILE = "model.vw"
_PROGRESS_ROWS = 100
_MOST_EXAMPLES_A_ROW = 100_000
_DEFAULT_HOLDOUT_PERIOD = 10


class VwTrainer:
    needs = frozenset({Ability.VW})
    model_file: str | None = _MODEL_FILE

    def datafiles(self, spec: VwSpec) -> Mapping[str, str]:
        return {}

    def check_solver(self, recipe: Recipe[VwSpec]) -> None:
        options_of(recipe)

    def check_job(self, recipe: Recipe[VwSpec]) -> None:
        _suitable_dataset(recipe, options_of(recipe))

    def plan(self, recipe: Recipe[VwSpec], site: Site) -> Plan:
        options, paths, gang = options_of(recipe), site.paths, site.gang
        dataset = _suitable_dataset(recipe, options)
        assert dataset.summary is not None
        passes = count(options, "passes", 1)
        per_pass = _learnt_from(
            len(range(gang.rank, dataset.summary.counts[TRAIN_SPLIT], gang.nodes)), options
        )
        per_row = min(per_pass * passes // _PROGRESS_ROWS, _MOST_EXAMPLES_A_ROW)
        options.setdefault("progress", [str(max(1, per_row))])
        resumes, saved = _resumes_exactly(options, gang.nodes), snapshots.passes_in(site.restored)
        passes_done = saved if resumes and saved < passes else 0  # a retry may have other params
        start = paths.checkpoint / snapshots.name_of(passes_done) if passes_done else _initial_model(site)
        model = paths.scratch / _MODEL_FILE
        task = Training(
            options=options,
            shard=str(paths.shard / TRAIN_SPLIT / LINES_FILE),
            train=str(paths.data / TRAIN_SPLIT / LINES_FILE),
            test=dataset.test_split and str(paths.data / dataset.test_split / LINES_FILE),
            multiline=dataset.multiline,
            start=str(start) if start else None,
            model=str(model),
            scratch=str(paths.scratch),
            output=str(paths.output),
            checkpoint=str(paths.checkpoint) if resumes else None,
            passes_done=passes_done,
            rank=gang.rank,
            nodes=gang.nodes,
            leader=gang.leader,
            port=gang.port,
            id=gang.id,
        )
        return replace(
            _running("train", "training", task, site, VwReader(per_pass, passes, gang.nodes)),
            reads_shard=True,
            model_files={_MODEL_FILE: model},
            select_checkpoint=snapshots.newest,
            renames_checkpoints=True,
        )

    def check_prediction(self, recipe: Recipe[VwSpec]) -> None:
        """Every model that trains can predict."""

    def plan_prediction(self, recipe: Recipe[VwSpec], site: Site, top_k: int) -> Plan:
        task = Prediction(
            options=options_of(recipe),
            model=str(site.paths.init / _MODEL_FILE),
            inputs=str(site.paths.data / PREDICTION_INPUT),
            results=str(site.paths.output / PREDICTION_RESULTS),
            top_k=top_k,
        )
        return _running("predict", "predicting", task, site, VwReader())


def _running(program: str, phase: str, task: Training | Prediction, site: Site, reader: VwReader) -> Plan:
    return Plan(
        runtime=PinnedRuntime("vw"),
        steps=[Step(["python", "-B", "-s", "-m", f"{_PROGRAMS.name}.{program}"], phase)],
        reader=reader,
        files={site.paths.code / TASK_FILE: to_json(task)},
        readable=[_PROGRAMS],
        env={"PYTHONPATH": str(_PROGRAMS.parent)},
    )


def _suitable_dataset(recipe: Recipe[VwSpec], options: Options) -> DatasetFacts:
    dataset = recipe.dataset
    if dataset is None or dataset.format is not DatasetFormat.LINES or TRAIN_SPLIT not in dataset.splits:
        raise InvalidInput("dataset_id", "Vowpal Wabbit needs a dataset of `lines` that has a `train` split")
    # With no option that says otherwise, the model of `init` may yet bring a multi-line reduction.
    if forms.form_of(options) is not forms.Form.LINE and (cause := forms.misfit(options, dataset.multiline)):
        raise InvalidInput("dataset_id", cause)
    if dataset.summary and (size := dataset.summary.counts[TRAIN_SPLIT]) < recipe.nodes:
        raise InvalidInput("nodes", f"each node needs an example to train on, and the train split has {size}")
    return dataset


def _initial_model(site: Site) -> Path | None:
    if not site.init:
        return None
    if _MODEL_FILE not in site.init and len(site.init) > 1:
        raise JobFailure(
            "bad_model", f"`init` has {len(site.init)} files, and none of them is {_MODEL_FILE}."
        )
    return site.paths.init / (_MODEL_FILE if _MODEL_FILE in site.init else site.init[0])


def _holds_out(options: Options) -> bool:
    return count(options, "passes", 1) > 1 and "holdout_off" not in options


def _learnt_from(examples: int, options: Options) -> int:
    """How many examples of a pass are not held out."""
    if "holdout_after" in options and "holdout_off" not in options:
        return min(examples, count(options, "holdout_after", examples))
    period = count(options, "holdout_period", _DEFAULT_HOLDOUT_PERIOD)
    return examples - examples // period if _holds_out(options) else examples


def _resumes_exactly(options: Options, nodes: int) -> bool:
    """A saved model lacks the state of early stopping, and that of the other nodes."""
    several_passes = count(options, "passes", 1) > 1
    return several_passes and nodes == 1 and not _holds_out(options) and options.keys() <= RESUMABLE
