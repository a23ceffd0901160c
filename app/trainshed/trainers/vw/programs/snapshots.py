"""Keeps the model of the newest finished pass as the checkpoint."""

import re
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_LOOK_EVERY_SECONDS = 0.2


def name_of(passes: int) -> str:
    return f"pass-{passes}.vw"


def passes_in(names: Sequence[str]) -> int:
    """How many passes the newest checkpoint among `names` has had. 0 if there is none."""
    return max(
        (int(found[1]) for name in names if (found := re.fullmatch(r"pass-(\d+)\.vw", name))), default=0
    )


def newest(names: Sequence[str]) -> list[str]:
    return [name_of(passes)] if (passes := passes_in(names)) else []


@contextmanager
def kept(model: Path, checkpoint: Path, passes: int) -> Iterator[None]:
    """With `--save_per_pass`, the program renames a whole file to MODEL.N after pass N."""
    ended = threading.Event()

    def keep() -> None:
        while not ended.wait(_LOOK_EVERY_SECONDS):
            _move_newest(model, checkpoint, passes)

    keeper = threading.Thread(target=keep)
    keeper.start()
    try:
        yield
    finally:
        ended.set()
        keeper.join()


def _move_newest(model: Path, checkpoint: Path, passes: int) -> None:
    saved = {
        int(path.suffix[1:]): path
        for path in model.parent.glob(f"{model.name}.*")
        if path.suffix[1:].isdigit()
    }
    # After the last pass there would be nothing to resume.
    if done := max(saved.keys() - {passes}, default=0):
        older = [path for path in checkpoint.iterdir() if path.name != name_of(done)]
        Path(shutil.move(saved.pop(done), checkpoint / "next.tmp")).rename(checkpoint / name_of(done))
        for path in [*older, *saved.values()]:
            path.unlink()
