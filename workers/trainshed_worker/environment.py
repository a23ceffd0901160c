"""The variables that a job's programs see. `docs/job-contract.md` promises each of them."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil
from pydantic import JsonValue

from trainshed.domain.ids import RankId
from trainshed.domain.resources import Resources
from trainshed.settings import CERTIFICATE_VARIABLES, Settings, variables_for_jobs
from trainshed.trainers.command import as_argument
from trainshed.trainers.protocol import Gang, Site
from trainshed_worker.workspace import Workspace

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")


def basics(settings: Settings, workspace: Workspace, programs: Path | None = None) -> dict[str, str]:
    """Built up from nothing, so that no secret of the worker's gets in."""
    return {
        "PATH": f"{programs}:{SYSTEM_PATH}" if programs else SYSTEM_PATH,
        "HOME": str(workspace.home),
        "LANG": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        **variables_for_jobs(settings),
    }


def certificate_paths(variables: Mapping[str, str]) -> list[Path]:
    """What the sandbox must show for these variables to work."""
    named = (Path(variables[name]) for name in CERTIFICATE_VARIABLES if name in variables)
    return [path for path in named if path.is_absolute() and path.exists()]


def for_job(
    rank: RankId, site: Site, resources: Resources, params: Mapping[str, JsonValue], splits: Sequence[str]
) -> dict[str, str]:
    paths, threads = site.paths, math.ceil(resources.millicpus / 1000)
    variables = {
        "TRAINSHED_DATA_DIR": paths.data,
        "TRAINSHED_MODEL_DIR": paths.model,
        "TRAINSHED_OUTPUT_DIR": paths.output,
        "TRAINSHED_CHECKPOINT_DIR": paths.checkpoint,
        "TRAINSHED_INIT_DIR": paths.init,
        "TRAINSHED_PARAMS": json.dumps(params),
        "TRAINSHED_JOB_ID": rank.job_id,
        "TRAINSHED_ATTEMPT": rank.attempt,
        "TRAINSHED_RANK": rank.rank,
        "TRAINSHED_NODES": site.gang.nodes,
        **dict.fromkeys(_THREAD_COUNTS, threads),
        **_sagemaker(site, threads, params, splits),
        **_torch(site.gang),
    }
    return {name: str(value) for name, value in variables.items()}


def _sagemaker(
    site: Site, threads: int, params: Mapping[str, JsonValue], splits: Sequence[str]
) -> dict[str, object]:
    paths, hosts = site.paths, [f"algo-{number + 1}" for number in range(site.gang.nodes)]
    return {
        "SM_MODEL_DIR": paths.model,
        "SM_OUTPUT_DIR": paths.output,
        "SM_OUTPUT_DATA_DIR": paths.output,
        "SM_CHANNELS": json.dumps(sorted(splits)),
        **{f"SM_CHANNEL_{_upper(split)}": paths.data / split for split in splits},
        "SM_HPS": json.dumps(params),
        **{f"SM_HP_{_upper(name)}": as_argument(value) for name, value in params.items()},
        "SM_HOSTS": json.dumps(hosts),
        "SM_CURRENT_HOST": hosts[site.gang.rank],
        "SM_NUM_CPUS": threads,
        "SM_NUM_GPUS": site.gpus,
    }


def _torch(gang: Gang) -> dict[str, object]:
    variables: dict[str, object] = {
        "MASTER_ADDR": gang.leader,
        "MASTER_PORT": gang.port,
        "RANK": gang.rank,
        "WORLD_SIZE": gang.nodes,
        "LOCAL_RANK": 0,
        "PET_MASTER_ADDR": gang.leader,
        "PET_MASTER_PORT": gang.port,
        "PET_NODE_RANK": gang.rank,
        "PET_NNODES": gang.nodes,
    }
    # Gloo would use the address of the host's name, which is often a loopback one.
    for interface, addresses in psutil.net_if_addrs().items() if gang.nodes > 1 else ():
        if any(each.address == gang.address for each in addresses):
            variables["GLOO_SOCKET_IFNAME"] = interface
    return variables


def _upper(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()
