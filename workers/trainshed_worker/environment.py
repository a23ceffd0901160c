"""The variables that a job's programs see. `docs/job-contract.md` promises each of them."""

import json
import math
import re
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import JsonValue

from trainshed.domain.ids import RankId
from trainshed.settings import CERTIFICATE_VARIABLES, Settings, variables_for_jobs
from trainshed.trainers.command import as_argument
from trainshed.trainers.protocol import JobPaths
from trainshed_worker.workspace import Workspace

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")
_LOOPBACK = "127.0.0.1"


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


def for_training(
    rank: RankId,
    nodes: int,
    cpus: float,
    params: Mapping[str, JsonValue],
    splits: Sequence[str],
    paths: JobPaths,
    init: Path,
) -> dict[str, str]:
    threads = math.ceil(cpus)
    variables = {
        "TRAINSHED_DATA_DIR": paths.data,
        "TRAINSHED_MODEL_DIR": paths.model,
        "TRAINSHED_OUTPUT_DIR": paths.output,
        "TRAINSHED_CHECKPOINT_DIR": paths.checkpoint,
        "TRAINSHED_INIT_DIR": init,
        "TRAINSHED_PARAMS": json.dumps(params),
        "TRAINSHED_JOB_ID": rank.job_id,
        "TRAINSHED_ATTEMPT": rank.attempt,
        "TRAINSHED_RANK": rank.rank,
        "TRAINSHED_NODES": nodes,
        **dict.fromkeys(_THREAD_COUNTS, threads),
        **_sagemaker(rank, nodes, threads, params, splits, paths),
        **_torch(rank, nodes),
    }
    return {name: str(value) for name, value in variables.items()}


def _sagemaker(
    rank: RankId,
    nodes: int,
    threads: int,
    params: Mapping[str, JsonValue],
    splits: Sequence[str],
    paths: JobPaths,
) -> dict[str, object]:
    hosts = [f"algo-{number + 1}" for number in range(nodes)]
    return {
        "SM_MODEL_DIR": paths.model,
        "SM_OUTPUT_DIR": paths.output,
        "SM_OUTPUT_DATA_DIR": paths.output,
        "SM_CHANNELS": json.dumps(sorted(splits)),
        **{f"SM_CHANNEL_{_upper(split)}": paths.data / split for split in splits},
        "SM_HPS": json.dumps(params),
        **{f"SM_HP_{_upper(name)}": as_argument(value) for name, value in params.items()},
        "SM_HOSTS": json.dumps(hosts),
        "SM_CURRENT_HOST": hosts[rank.rank],
        "SM_NUM_CPUS": threads,
        "SM_NUM_GPUS": 0,
    }


def _torch(rank: RankId, nodes: int) -> dict[str, object]:
    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    return {
        "MASTER_ADDR": _LOOPBACK,
        "MASTER_PORT": port,
        "RANK": rank.rank,
        "WORLD_SIZE": nodes,
        "PET_MASTER_ADDR": _LOOPBACK,
        "PET_MASTER_PORT": port,
        "PET_NODE_RANK": rank.rank,
        "PET_NNODES": nodes,
    }


def _upper(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()
