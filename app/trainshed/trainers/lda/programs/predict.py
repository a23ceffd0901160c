"""Writes the topic weights of each line of each input file."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from gensim.models import LdaModel

from . import reports, storage
from .inference import infer
from .task import Prediction, read_task
from .tokens import tokenizer

MAX_LINE_CHARACTERS = 10_000_000

# NUL is all that gives away UTF-16 without a BOM. The surrogates stand for bytes that are not UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def main() -> None:
    task = read_task(Prediction)
    model, inputs = storage.read_model(Path(task.model), task.options), Path(task.inputs)
    progress = reports.Progress(sum(1 for _ in _documents(inputs)), "documents")
    with Path(task.results).open("w", encoding="utf-8") as results:
        for done, (place, line) in enumerate(_documents(inputs), 1):
            print(json.dumps({"input": place, **_answer(task, model, line)}), file=results)
            progress.reach(done)


def _documents(inputs: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its place. One that is too long is cut just past the limit."""
    for path in sorted(filter(Path.is_file, inputs.rglob("*"))):
        name = path.relative_to(inputs)
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            pieces = iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), "")
            for number, piece in enumerate(pieces, 1):
                line = piece.removesuffix("\n")
                if line == piece:
                    next((rest for rest in pieces if rest.endswith("\n")), None)
                if len(line) > MAX_LINE_CHARACTERS:
                    yield f"{name}:{number}", line
                elif text := line.removeprefix("\ufeff").strip():  # files joined with `cat` have a BOM each
                    yield f"{name}:{number}", text


def _answer(task: Prediction, model: LdaModel, line: str) -> dict[str, object]:
    if _NOT_TEXT.search(line):
        return {"error": "This line is not UTF-8 text. Save the file as UTF-8."}
    if len(line) > MAX_LINE_CHARACTERS:
        return {"error": f"This line is over {MAX_LINE_CHARACTERS:,} characters long."}
    document = model.id2word.doc2bow(tokenizer(task.pretokenized)(line))
    if not document:
        return {"error": "No word of this line is in the model's dictionary."}
    [gamma] = infer(model, [document])
    weights = gamma / gamma.sum()
    best = np.argsort(-weights, kind="stable")[: task.top_k]
    return {"label": str(best[0]), "scores": {str(topic): float(weights[topic]) for topic in best}}


if __name__ == "__main__":
    reports.run(main)
