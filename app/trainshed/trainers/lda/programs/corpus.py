"""A rank's share of a split: document `i` belongs to rank `i % nodes`."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
from gensim.corpora import Dictionary

from .cluster import Cluster
from .tokens import Tokenizer

Document = list[tuple[int, int]]
"""The id and count of each word."""

_WORD_BYTES = 2 * array("I").itemsize


@dataclass(frozen=True)
class Texts:
    """The words of this rank's lines."""

    path: Path
    tokenize: Tokenizer
    cluster: Cluster
    every: int = 1
    """Above 1, only every so many lines count as documents."""

    def __iter__(self) -> Iterator[list[str]]:
        with self.path.open("rb") as lines:
            for line in islice(lines, self.cluster.rank * self.every, None, self.cluster.nodes * self.every):
                yield self.tokenize(line.decode())


class Corpus:
    """This rank's documents, kept on disk so that no pass tokenizes them again. The totals are all ranks'."""

    def __init__(self, texts: Texts, dictionary: Dictionary, cache: Path) -> None:
        self._cache = cache
        documents = empty = 0
        with cache.open("wb") as file:
            for document in map(dictionary.doc2bow, texts):
                file.write(len(document).to_bytes(4))
                array("I", chain.from_iterable(document)).tofile(file)
                documents += 1
                empty += not document
        totals = texts.cluster.sum(np.array([documents, empty]))
        self.total_documents, self.total_empty = map(int, totals)

    @property
    def has_words(self) -> bool:
        return self.total_empty < self.total_documents

    def __iter__(self) -> Iterator[Document]:
        with self._cache.open("rb") as file:
            while length := file.read(4):
                numbers = array("I", file.read(int.from_bytes(length) * _WORD_BYTES))
                yield list(zip(numbers[::2], numbers[1::2], strict=True))
