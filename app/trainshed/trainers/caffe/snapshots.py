"""Caffe's snapshots: a model and a solver state for one iteration."""

import math
import re
from collections.abc import Sequence

from trainshed.trainers.caffe.programs.task import SNAPSHOTS_LINK

# A state records its model's path. A relative one, through a link, stays true in a later attempt.
PREFIX = f"{SNAPSHOTS_LINK}/snapshot"
_STATE = re.compile(r"snapshot_iter_([0-9]+)\.solverstate")


def model_name(iteration: int) -> str:
    return f"snapshot_iter_{iteration}.caffemodel"


def state_name(iteration: int) -> str:
    return f"snapshot_iter_{iteration}.solverstate"


def resume_option(iteration: int) -> str:
    return f"--snapshot={SNAPSHOTS_LINK}/{state_name(iteration)}"


def newest_iteration(names: Sequence[str], until: float = math.inf) -> int | None:
    present = set(names)
    iterations = (int(found[1]) for name in names if (found := _STATE.fullmatch(name)))
    return max((each for each in iterations if each <= until and model_name(each) in present), default=None)


def newest_pair(names: Sequence[str], until: float) -> Sequence[str]:
    iteration = newest_iteration(names, until)
    return [] if iteration is None else [model_name(iteration), state_name(iteration)]
