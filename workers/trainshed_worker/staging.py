"""Turns an assignment into commands that are ready to run, with every input in place."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter

from trainshed.runtimes.cache import ensure_built
from trainshed.services.assignments import Preparation, Training
from trainshed.services.blobs import Blob, NamedBlob
from trainshed.settings import Settings
from trainshed.trainers.protocol import Plan, ServiceRuntime, Step
from trainshed_worker import archives, environment, provision, transfer
from trainshed_worker.context import RankContext
from trainshed_worker.preparation.request import SUMMARY_FILE, PreparationReader, Request, Source
from trainshed_worker.sandbox import Command

MAX_RESULT_BYTES = 256 * 1024
_MAX_SUMMARY_BYTES = 64 * 1024 * 1024
# A dataset that is ready stays usable when the operator lowers the limits.
_ALREADY_ADMITTED = archives.Limits(sys.maxsize, sys.maxsize)


@dataclass(frozen=True)
class Staged:
    plan: Plan
    result_file: Path
    max_result_bytes: int
    warnings: Sequence[str] = ()


def stage(context: RankContext) -> Staged:
    work = context.assignment.work
    staged = (
        _stage_training(context, work) if isinstance(work, Training) else _stage_preparation(context, work)
    )
    for path, text in staged.plan.files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    return staged


def commands(context: RankContext, plan: Plan) -> list[Command]:
    """One for each of the plan's steps."""
    workspace = context.workspace
    runtime = provision.provide(context, plan.runtime)
    basics = environment.basics(context.backend.settings, workspace, runtime.programs)
    readable = [workspace.inputs, *runtime.readable, *plan.readable, *environment.certificate_paths(basics)]
    env = {**basics, **runtime.env, **plan.env}
    return [
        Command(step.argv, workspace.paths().code, env, workspace.tmp, [workspace.job], readable)
        for step in plan.steps
    ]


def _stage_training(context: RankContext, work: Training) -> Staged:
    assignment, workspace, ingredients = context.assignment, context.workspace, work.ingredients
    paths = workspace.paths(_dataset(context, work.splits) if work.splits else None)

    plan = context.control.persist(
        lambda: ingredients.trainer.plan(
            ingredients.recipe(context.backend), paths, sorted(assignment.checkpoint)
        ),
        grace_seconds=0,
    )
    warnings = []
    if plan.code_datafile_id is not None:
        code = ingredients.datafiles[plan.code_datafile_id]
        warnings = _unpack(context, code, paths.code, _limits(context.backend.settings))
        warnings += _wrapper_warning(paths.code, plan)
    variables = environment.for_training(
        context.control.claim.rank,
        assignment.nodes,
        assignment.cpus,
        ingredients.params,
        list(work.splits),
        paths,
        init=workspace.nothing,
    )
    plan = replace(plan, env={**variables, **plan.env}, readable=[paths.data, *plan.readable])
    return Staged(plan, paths.output / "result.json", MAX_RESULT_BYTES, warnings)


def _wrapper_warning(code: Path, plan: Plan) -> list[str]:
    """A download from a code host has one top folder. That stays, since it may be the package to run."""
    top = list(islice(code.iterdir(), 2))
    if len(top) != 1 or not top[0].is_dir():
        return []
    inside = {path.name for path in top[0].iterdir()} - {top[0].name}
    for argument in (each for step in plan.steps for each in step.argv):
        if argument.removeprefix("./") in inside:
            return [f"All the code is in the folder {top[0].name}/, so {argument} is not at its top."]
    return []


def _dataset(context: RankContext, splits: Mapping[str, Blob]) -> Path:
    """Unpacked once, and shared by every job on this machine that reads the same content."""

    def unpack_splits(directory: Path) -> None:
        for name, blob in splits.items():
            _unpack(context, NamedBlob("split.tar", blob), directory / name, _ALREADY_ADMITTED)

    content = repr(sorted((name, blob.sha256) for name, blob in splits.items()))
    directory = (
        context.backend.settings.cache_dir / "datasets" / hashlib.sha256(content.encode()).hexdigest()[:32]
    )
    return ensure_built(directory, unpack_splits, context.control.check)


def _unpack(context: RankContext, file: NamedBlob, destination: Path, limits: archives.Limits) -> list[str]:
    source = transfer.download(
        context.backend, context.control, file.blob, context.workspace.private / "download"
    )
    warnings = archives.unpack(source, file.name, destination, limits, context.control.check)
    source.unlink(missing_ok=True)
    return warnings


def _stage_preparation(context: RankContext, work: Preparation) -> Staged:
    workspace, paths = context.workspace, context.workspace.paths()
    distinct = {file.blob.sha256: file.blob for files in work.splits.values() for file in files}
    for name, blob in distinct.items():
        transfer.download(context.backend, context.control, blob, workspace.inputs / name)
    sources = {
        split: [Source(workspace.inputs / file.blob.sha256, file.name) for file in files]
        for split, files in work.splits.items()
    }
    limits = _limits(context.backend.settings)
    request = Request(work.format, sources, work.test_fraction, work.seed, limits, paths.scratch, paths.model)
    request_file = workspace.inputs / "request.json"
    plan = Plan(
        runtime=ServiceRuntime(),
        steps=[
            Step([sys.executable, "-P", "-m", "trainshed_worker.preparation", str(request_file)], "preparing")
        ],
        reader=PreparationReader(),
        files={request_file: TypeAdapter(Request).dump_json(request).decode()},
    )
    return Staged(plan, paths.scratch / SUMMARY_FILE, _MAX_SUMMARY_BYTES)


def _limits(settings: Settings) -> archives.Limits:
    return archives.Limits(settings.max_unpacked_bytes, settings.max_archive_entries)
