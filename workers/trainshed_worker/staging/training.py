"""Stages a training job."""

from dataclasses import replace

from trainshed.control_plane.work import Training
from trainshed.domain.datasets import DatasetFormat
from trainshed.trainers.protocol import Site
from trainshed_worker.context import RankContext
from trainshed_worker.environments import sagemaker, variables
from trainshed_worker.staging import datasets, inputs, shards
from trainshed_worker.staging.staged import Staged


def stage(context: RankContext, work: Training) -> Staged:
    assignment, ingredients, facts = context.assignment, work.ingredients, work.ingredients.dataset
    gang = context.rendezvous.meet()
    data = datasets.provide(context, work.data) if work.data else None
    paths = context.workspace.paths(data.directory if data else None)
    if gang.nodes > 1 and facts is not None and facts.format is DatasetFormat.LINES:
        paths = replace(paths, shard=context.workspace.inputs / "shard")
    init = inputs.place_model(context, work.init, paths.init)
    site = Site(paths, sorted(assignment.checkpoint.files), init, gang, assignment.resources.gpus)

    plan = context.control.retry_during_outage(
        lambda: ingredients.trainer.plan(
            ingredients.recipe(context.settings, context.control.read_blob, gang.nodes), site
        ),
        grace_seconds=0,
    )
    if plan.reads_shard and paths.shard != paths.data:
        shards.deal(paths.data, paths.shard, gang, context.control.check)
        site = replace(site, paths=replace(paths, data=paths.shard))
    warnings = inputs.place_code(context, plan, ingredients.datafiles)
    env = variables.for_job(
        context.control.claim.rank,
        site,
        assignment.resources,
        ingredients.params,
        facts.splits if facts else [],
    )
    readable = [*(data.readable if data else []), *plan.readable]
    plan = replace(plan, env={**env, **plan.env}, readable=readable, mounts=data.mounts if data else {})
    return Staged(plan, paths.output / "result.json", warnings=warnings, links=sagemaker.links(site.paths))
