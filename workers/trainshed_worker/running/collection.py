"""Gathers what a finished program left: its outputs, its result and its model."""

import json
import math

from pydantic import JsonValue

from trainshed.domain.errors import JobFailure
from trainshed.domain.fields import require_storable
from trainshed_worker.machine import job_files
from trainshed_worker.machine.job_files import Listing
from trainshed_worker.machine.workspace import Workspace
from trainshed_worker.reporting.masking import Mask
from trainshed_worker.staging.staged import Staged


def find_model(workspace: Workspace, staged: Staged) -> Listing:
    listing = job_files.list_folder(workspace.job, workspace.paths().model)
    for name, path in staged.plan.model_files.items():
        file = job_files.find(workspace.job, path)
        if file is None:
            raise JobFailure("model_missing", f"The program exited with status 0 but wrote no {path.name}.")
        listing.files[name] = file
    return listing


def read_result(workspace: Workspace, staged: Staged, mask: Mask) -> JsonValue:
    """Raises ValueError if there is a result file, but it will not do."""
    file = job_files.find(workspace.job, staged.result_file)
    if file is None:
        return None
    if file.fingerprint.size > staged.max_result_bytes:
        raise ValueError(f"it is larger than {staged.max_result_bytes} bytes")
    with job_files.open_inside(workspace.job, file.path) as source:
        # Python writes NaN and Infinity into JSON. Here, as in every response, they are null.
        result: JsonValue = json.load(source, parse_constant=lambda _: None, parse_float=_finite_or_none)
    require_storable(result)
    if (masked := mask.in_json(result)) != result:
        file.path.unlink()  # it is about to become an artifact
        with file.path.open("x") as target:
            json.dump(masked, target)
    return masked


def _finite_or_none(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None
