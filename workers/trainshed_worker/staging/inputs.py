"""Puts uploaded files, code and models where a job's programs find them."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from trainshed.control_plane.work import Limits, Model
from trainshed.domain.blobs import NamedBlob
from trainshed.trainers.protocol import Plan
from trainshed_worker import archives
from trainshed_worker.context import RankContext
from trainshed_worker.environments import declarations
from trainshed_worker.link import transfer
from trainshed_worker.staging import line_ends


def place_code(context: RankContext, plan: Plan, datafiles: Mapping[str, NamedBlob]) -> list[str]:
    """Return warnings."""
    if plan.code_datafile_id is None:
        return []
    code = context.workspace.paths().code
    warnings = unpack(context, datafiles[plan.code_datafile_id], code, limits(context.limits))
    mended = line_ends.mend(code, [word for step in plan.steps for word in step.argv])
    return warnings + mended + _wrapper_warning(code, plan) + declarations.unread_file_warning(code, plan)


def place_model(context: RankContext, model: Model | None, folder: Path) -> list[str]:
    """Return the paths of its files within `folder`."""
    if isinstance(model, NamedBlob):
        unpack(context, model, folder, limits(context.limits))
    elif model is not None:
        for name, blob in model.items():
            transfer.download(context.control, blob, folder / name)
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def unpack(context: RankContext, file: NamedBlob, destination: Path, limits: archives.Limits) -> list[str]:
    source = transfer.download(context.control, file.blob, context.workspace.private / "download")
    warnings = archives.unpack(source, file.name, destination, limits, context.control.check)
    source.unlink(missing_ok=True)
    return warnings


def limits(service: Limits) -> archives.Limits:
    return archives.Limits(service.max_unpacked_bytes, service.max_archive_entries)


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
