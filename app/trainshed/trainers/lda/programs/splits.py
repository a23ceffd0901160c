"""Turns a job's splits, of text or of counts, into a dictionary and this rank's documents."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gensim.corpora import Dictionary

from . import counts, vocabulary
from .cluster import Cluster
from .corpus import Corpus, Texts
from .counts import Document
from .reports import Failure
from .task import Training
from .tokens import tokenizer

SAMPLE_DOCUMENTS = 1000
"""The most training documents that `perplexity` is measured on."""


class Splits(NamedTuple):
    dictionary: Dictionary
    train: Corpus
    sample: Corpus
    """Evenly spaced documents of `train`."""
    test: Corpus | None


def load(task: Training, cluster: Cluster) -> Splits:
    return _of_text(task, cluster) if task.corpus_format == "text" else _of_counts(task, cluster)


def _of_text(task: Training, cluster: Cluster) -> Splits:
    for path in filter(None, (task.train, task.test)):
        _refuse_counts(Path(path), task.pretokenized)
    texts = Texts(Path(task.train), tokenizer(task.pretokenized), cluster)
    dictionary = vocabulary.choose(task, texts)

    def cached(source: Texts, name: str) -> Corpus:
        return Corpus(map(dictionary.doc2bow, source), cluster, Path(task.scratch, name))

    train = cached(texts, "train")
    sample = cached(replace(texts, every=_spacing(train)), "sample")
    test = cached(replace(texts, path=Path(task.test)), "test") if task.test else None
    return Splits(dictionary, train, sample, test)


def _refuse_counts(path: Path, pretokenized: bool) -> None:
    with path.open(encoding="utf-8") as lines:
        start = list(islice(lines, counts.LINES_TO_RECOGNIZE))
    if format := counts.recognize(start):
        raise Failure(
            "bad_dataset",
            f"The split {path.parent.name} is no text, but word counts in the {counts.FORMAT_NAMES[format]} "
            f"format. Set `corpus_format: {format}` in the spec, and name the vocabulary file in "
            "`dictionary_datafile_id`.",
        )
    # With `pretokenized`, numbers may well be the words, as in baskets of product ids.
    if not pretokenized and counts.resemble_counts(start):
        raise Failure(
            "bad_dataset",
            f"The split {path.parent.name} has no words, and looks like word counts. Set `corpus_format` to "
            "`matrix_market`, `lda_c` or `uci`, for a whole file in that format. Set `pretokenized: true` "
            "only if each line is a document whose words are numbers.",
        )


def _of_counts(task: Training, cluster: Cluster) -> Splits:
    words = vocabulary.given_words(task)

    def share(path: str) -> Iterator[Document]:
        documents = _counts_in(Path(path), task.corpus_format, len(words) if words else None)
        return islice(documents, cluster.rank, None, cluster.nodes)

    train = Corpus(share(task.train), cluster, Path(task.scratch, "train"))
    dictionary = vocabulary.of_counts(task, words, train, cluster)
    spacing, size = _spacing(train), len(dictionary)
    spaced = (
        each for index, each in enumerate(train) if (index * cluster.nodes + cluster.rank) % spacing == 0
    )
    sample, test = Corpus(spaced, cluster, Path(task.scratch, "sample")), None
    if task.test:
        known = ([(id, count) for id, count in each if id < size] for each in share(task.test))
        test = Corpus(known, cluster, Path(task.scratch, "test"))
    return Splits(dictionary, train, sample, test)


def _counts_in(path: Path, format: str, vocabulary_size: int | None) -> Iterator[Document]:
    try:
        with path.open(encoding="utf-8") as lines:
            yield from (document for _, document in counts.read(lines, format, vocabulary_size))
    except counts.Malformed as error:
        raise Failure(
            "bad_dataset",
            f"The split {path.parent.name} cannot be read as {counts.FORMAT_NAMES[format]}. {error}.",
        ) from None


def _spacing(train: Corpus) -> int:
    return math.ceil(train.total_documents / SAMPLE_DOCUMENTS)
