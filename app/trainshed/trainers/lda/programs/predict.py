"""Writes the topic weights of each document of each input file."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from gensim.models import LdaModel

from . import counts, reports, storage
from .counts import Document
from .inference import infer
from .task import Prediction, read_task
from .tokens import tokenizer

MAX_LINE_CHARACTERS = 10_000_000

# NUL is all that gives away UTF-16 without a BOM. The surrogates stand for bytes that are not UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


_Found = Iterator[tuple[str, Document | str]]
"""The place of each document, with its words or else what is wrong with it."""


def main() -> None:
    task = read_task(Prediction)
    model, inputs = storage.read_model(Path(task.model), task.options), Path(task.inputs)
    files = {str(path.relative_to(inputs)): path for path in sorted(filter(Path.is_file, inputs.rglob("*")))}
    read = _read_text if task.corpus_format == "text" else _read_counts
    total, found = read(task, model, files)
    progress = reports.Progress(total, "documents")
    with Path(task.results).open("w", encoding="utf-8") as results:
        for done, (place, document) in enumerate(found, 1):
            answer = {"error": document} if isinstance(document, str) else _answer(task, model, document)
            print(json.dumps({"input": place, **answer}), file=results)
            progress.reach(done)


def _read_text(task: Prediction, model: LdaModel, files: dict[str, Path]) -> tuple[int, _Found]:
    def words_of(line: str) -> Document | str:
        if _NOT_TEXT.search(line):
            return "This line is not UTF-8 text. Save the file as UTF-8."
        if len(line) > MAX_LINE_CHARACTERS:
            return f"This line is over {MAX_LINE_CHARACTERS:,} characters long."
        document: Document = model.id2word.doc2bow(tokenizer(task.pretokenized)(line))
        return document or "No word of this line is in the model's dictionary."

    return sum(1 for _ in _lines(files)), ((place, words_of(line)) for place, line in _lines(files))


def _lines(files: dict[str, Path]) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its place. One that is too long is cut just past the limit."""
    for name, path in files.items():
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


def _read_counts(task: Prediction, model: LdaModel, files: dict[str, Path]) -> tuple[int, _Found]:
    """A file with a fault gets one error and no other result, since its header may be what is wrong."""
    vocabulary_size = model.num_terms if task.has_vocabulary else None

    def documents_in(path: Path) -> Iterator[tuple[int, Document]]:
        with path.open(encoding="utf-8", errors="replace") as file:
            # A longer line comes in pieces, of which the first is malformed.
            lines = iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), "")
            yield from counts.read(lines, task.corpus_format, vocabulary_size)

    total, faults = 0, {}
    for name, path in files.items():
        try:
            total += sum(1 for _ in documents_in(path))
        except counts.Malformed as error:
            total += 1
            faults[name] = f"This file cannot be read as {counts.FORMAT_NAMES[task.corpus_format]}. {error}."

    def found() -> _Found:
        for name, path in files.items():
            if name in faults:
                yield name, faults[name]
                continue
            for number, document in documents_in(path):
                known = [(id, count) for id, count in document if id < model.num_terms]
                yield f"{name}:{number}", known or "No word of this document is in the model's dictionary."

    return total, found()


def _answer(task: Prediction, model: LdaModel, document: Document) -> dict[str, object]:
    [gamma] = infer(model, [document])
    weights = gamma / gamma.sum()
    best = np.argsort(-weights, kind="stable")[: task.top_k]
    return {"label": str(best[0]), "scores": {str(topic): float(weights[topic]) for topic in best}}


if __name__ == "__main__":
    reports.run(main)
