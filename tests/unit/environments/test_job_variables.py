from pathlib import Path

import pytest

from trainshed.domain.ids import RankId
from trainshed.domain.resources import Resources
from trainshed.trainers.protocol import Gang, JobPaths, Site
from trainshed_worker.environments import variables

NAMES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "NODE_RANK", "MASTER_PORT", "PET_NNODES", "PET_NPROC_PER_NODE")


def for_job(launcher, nodes):
    site = Site(JobPaths(*[Path("/")] * 8), gang=Gang(nodes - 1, nodes, port=7), gpus=4)
    return variables.for_job(RankId("job", 1, nodes - 1), site, Resources(millicpus=8000), {}, [], launcher)


@pytest.mark.parametrize(
    ("launcher", "nodes", "values"),
    [
        ("env", 1, "0 0 1 - 7 1 -"),
        ("env", 2, "1 0 2 1 7 2 -"),
        ("none", 1, "- - - - - - -"),
        ("none", 2, "- - 2 1 7 2 4"),
        ("torchrun", 1, "- - 1 - 7 1 4"),
        ("torchrun", 2, "- - 2 1 7 2 4"),
    ],
)
def test_the_launcher_decides_which_of_pytorchs_variables_are_set(launcher, nodes, values):
    found = for_job(launcher, nodes)
    assert [found.get(name, "-") for name in NAMES] == values.split()


def test_torchruns_processes_share_the_threads():
    assert [for_job(launcher, 1)["OMP_NUM_THREADS"] for launcher in ("env", "torchrun")] == ["8", "2"]
