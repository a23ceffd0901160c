"""Stages the job that fetches a datafile."""

import sys

from trainshed.control_plane.work import Import
from trainshed.trainers.protocol import Plan, ServiceRuntime, Step
from trainshed_worker.context import RankContext
from trainshed_worker.programs.importing.order import Order
from trainshed_worker.programs.status_lines import StatusReader
from trainshed_worker.staging.staged import Staged


def stage(context: RankContext, work: Import) -> Staged:
    limits, paths = context.limits, context.workspace.paths()
    order = Order(
        url=work.url,
        name=work.name,
        sha256=work.sha256,
        allowed_networks=limits.allowed_networks,
        max_bytes=limits.max_upload_bytes,
        timeout_seconds=limits.import_timeout_seconds,
        backoff_seconds=limits.retry_backoff_seconds,
        scratch=paths.scratch,
        destination=paths.model / "content",
    )
    # In a file, since any user of the machine can read a program's arguments.
    order_file = context.workspace.inputs / "order.json"
    argv = [sys.executable, "-P", "-m", "trainshed_worker.programs.importing", str(order_file)]
    plan = Plan(
        runtime=ServiceRuntime(),
        steps=[Step(argv, "downloading")],
        reader=StatusReader(),
        files={order_file: order.model_dump_json()},
    )
    return Staged(plan, paths.output / "result.json")
