"""What the adapter tells the programs, and the lines with which they answer on stderr."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from .options import Options

TASK_FILE = "task.json"
FAILURE = "Failed with "
WARNING = "Warning: "
TESTING = "Testing the model."


@dataclass(frozen=True, kw_only=True)
class Training:
    options: Options
    shard: str
    train: str
    """The whole split, of which the shard is every `nodes`th example."""
    test: str | None
    multiline: bool
    """Whether the dataset's examples are groups of lines."""
    start: str | None
    """The model to go on from."""
    model: str
    scratch: str
    output: str
    checkpoint: str | None
    """Where to keep a model after each pass, if this training can resume from one."""
    passes_done: int
    rank: int
    nodes: int
    leader: str
    port: int
    id: int


@dataclass(frozen=True, kw_only=True)
class Prediction:
    options: Options
    model: str
    inputs: str
    results: str
    top_k: int


T = TypeVar("T", Training, Prediction)


class Failure(Exception):
    def __init__(self, code: str, message: str) -> None:
        # On a line of its own, even if the program was stopped in the middle of one.
        super().__init__(f"\n{FAILURE}{code}: {' '.join(message.split())}")


def to_json(task: Training | Prediction) -> str:
    return json.dumps(asdict(task))


def carry_out(kind: type[T], work: Callable[[T], None]) -> None:
    try:
        work(kind(**json.loads(Path(TASK_FILE).read_bytes())))
    except Failure as failure:
        sys.exit(str(failure))


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
