"""Stages the job that prepares a dataset."""

import sys

from pydantic import TypeAdapter

from trainshed.services.datasets import Preparation
from trainshed.trainers.protocol import Plan, ServiceRuntime, Step
from trainshed_worker import transfer
from trainshed_worker.context import RankContext
from trainshed_worker.preparation.request import SUMMARY_FILE, PreparationReader, Request, Source
from trainshed_worker.staging import inputs
from trainshed_worker.staging.staged import Staged

_MAX_SUMMARY_BYTES = 64 * 1024 * 1024


def stage(context: RankContext, work: Preparation) -> Staged:
    workspace, paths = context.workspace, context.workspace.paths()
    distinct = {file.blob.sha256: file.blob for files in work.splits.values() for file in files}
    for name, blob in distinct.items():
        transfer.download(context.backend, context.control, blob, workspace.inputs / name)
    sources = {
        split: [Source(workspace.inputs / file.blob.sha256, file.name) for file in files]
        for split, files in work.splits.items()
    }
    limits = inputs.limits(context.backend.settings)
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
