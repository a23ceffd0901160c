"""What the adapter tells the programs, and the names and limits that both know."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

TASK_FILE = "task.json"
MODEL_FILE = "lda.model"
TOPICS_FILE = "topics.json"
DICTIONARY_FILE = "dictionary.txt"
STATE_FILE = "state.npz"

MAX_WEIGHTS = 200_000_000
"""Topics times words. Training holds about eight arrays of that size."""


@dataclass(frozen=True)
class Training:
    train: str
    test: str | None
    corpus_format: str
    pretokenized: bool
    words: list[str] | None
    """The user's own dictionary, in the order of its ids."""
    filters: dict[str, Any]
    """For `Dictionary.filter_extremes`."""
    options: dict[str, Any]
    """For `LdaModel`."""
    chosen: list[str]
    """The params that the user set. The others are defaults."""
    init: str | None
    scratch: str
    checkpoint: str
    model: str
    rank: int
    nodes: int
    leader: str
    port: int


@dataclass(frozen=True)
class Prediction:
    model: str
    inputs: str
    results: str
    corpus_format: str
    has_vocabulary: bool
    pretokenized: bool
    options: dict[str, Any]
    top_k: int


TaskT = TypeVar("TaskT", Training, Prediction)


def read_task(kind: type[TaskT]) -> TaskT:
    return kind(**json.loads(Path(TASK_FILE).read_bytes()))


def require_room(topics: int, words: int) -> None:
    if topics * words > MAX_WEIGHTS:
        raise ValueError(
            f"{topics:,} topics of {words:,} words are over the limit of {MAX_WEIGHTS:,} weights; "
            "use fewer topics or a smaller dictionary"
        )
