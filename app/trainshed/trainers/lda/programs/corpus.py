"""A rank's share of a split: document `i` belongs to rank `i % nodes`."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from .cluster import Cluster
from .counts import Document
from .tokens import Tokenizer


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
    """This rank's documents, kept on disk so that no pass parses them again. The totals are all ranks'."""

    def __init__(self, share: Iterable[Document], cluster: Cluster, cache: Path) -> None:
        self._cache = cache
        documents = empty = 0
        with cache.open("wb") as file:
            for document in share:
                file.write(len(document).to_bytes(4))
                array("I", [id for id, _ in document]).tofile(file)
                array("d", [count for _, count in document]).tofile(file)
                documents += 1
                empty += not document
        totals = cluster.sum(np.array([documents, empty]))
        self.total_documents, self.total_empty = map(int, totals)

    @property
    def has_words(self) -> bool:
        return self.total_empty < self.total_documents

    def __iter__(self) -> Iterator[Document]:
        with self._cache.open("rb") as file:
            while length := file.read(4):
                ids, counts = array("I"), array("d")
                ids.fromfile(file, int.from_bytes(length))
                counts.fromfile(file, len(ids))
                yield list(zip(ids, counts, strict=True))
