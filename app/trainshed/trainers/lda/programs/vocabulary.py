"""The dictionary of a training job, the same on every rank."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from gensim.corpora import Dictionary

from . import storage
from .cluster import Cluster
from .corpus import Corpus, Texts
from .reports import Failure, warn
from .task import Training


@dataclass
class _Tally:
    documents: int = 0
    first_seen: dict[str, int] = field(default_factory=dict)
    documents_with: Counter[str] = field(default_factory=Counter)
    uses: Counter[str] = field(default_factory=Counter)

    def add_document(self, words: list[str], place: int) -> None:
        distinct = set(words)
        self.documents += 1
        self.first_seen |= dict.fromkeys(distinct.difference(self.first_seen), place)
        self.documents_with.update(distinct)
        self.uses.update(words)

    def merge(self, other: "_Tally") -> None:
        self.documents += other.documents
        for word, place in other.first_seen.items():
            self.first_seen[word] = min(place, self.first_seen.get(word, place))
        self.documents_with.update(other.documents_with)
        self.uses.update(other.uses)

    def words(self) -> list[str]:
        """In the order in which gensim's `Dictionary` would number them."""
        return sorted(self.first_seen, key=lambda word: (self.first_seen[word], word))

    def dictionary_of(self, words: Sequence[str]) -> Dictionary:
        dictionary = storage.numbered(words)
        dictionary.dfs = {id: self.documents_with[word] for id, word in enumerate(words)}
        dictionary.cfs = {id: self.uses[word] for id, word in enumerate(words)}
        dictionary.num_docs = self.documents
        dictionary.num_pos, dictionary.num_nnz = self.uses.total(), self.documents_with.total()
        return dictionary


def given_words(task: Training) -> list[str] | None:
    return _words_of_init(task, Path(task.init)) if task.init else task.words


def of_counts(task: Training, words: list[str] | None, corpus: Corpus, cluster: Cluster) -> Dictionary:
    """Every word keeps its id. Without a vocabulary that is also its name, as in gensim."""
    if not corpus.has_words:
        raise Failure("empty_vocabulary", "No document of the training split has a count above 0.")
    documents_with: Counter[int] = Counter()
    uses: defaultdict[int, float] = defaultdict(float)
    for document in corpus:
        for id, count in document:
            documents_with[id] += 1
            uses[id] += count
    used = 1 + max(cluster.gather(max(uses, default=0)))
    if words is None:
        words = list(map(str, range(used)))
        warn("The words are shown as numbers from 0. Name the vocabulary in `dictionary_datafile_id`.")
    elif used < len(words) and not task.init:
        warn(
            f"The vocabulary has {len(words):,} words, and the training split uses none past the first "
            f"{used:,}. If the file has a heading or belongs to another corpus, the topics show wrong "
            f"words. Its first is {words[0][:60]!r}."
        )
    own = np.zeros((2, len(words)))
    own[0, list(documents_with)], own[1, list(uses)] = list(documents_with.values()), list(uses.values())
    totals = cluster.sum(own)
    by_word = [Counter(dict(zip(words, map(round, row.tolist()), strict=True))) for row in totals]
    return _Tally(corpus.total_documents, {}, *by_word).dictionary_of(words)


def choose(task: Training, texts: Texts) -> Dictionary:
    words = given_words(task)
    tally = _count(texts)
    if not tally.uses:
        raise Failure(
            "empty_vocabulary",
            "The training split has no words. Numbers and symbols count only with `pretokenized: true`.",
        )
    if words is None:
        return _filtered(task, tally)
    if tally.uses.keys().isdisjoint(words):
        raise Failure(
            "empty_vocabulary",
            f"No word of the dictionary, which starts with {words[:5]}, is among those of the training "
            f"split, such as {tally.words()[:5]}. Unless `pretokenized` is true, text is put in lower case.",
        )
    if stray := [word for word in words if word not in tally.uses and texts.tokenize(word) != [word]]:
        warn(
            f"No document can have {len(stray):,} of the dictionary's words, such as {stray[:5]}, because "
            "text is split differently. Unless `pretokenized` is true, it is also put in lower case."
        )
    return tally.dictionary_of(words)


def _count(texts: Texts) -> _Tally:
    cluster, own, whole = texts.cluster, _Tally(), _Tally()
    for index, words in enumerate(texts):
        own.add_document(words, index * cluster.nodes + cluster.rank)
    for share in cluster.gather(vars(own)):
        whole.merge(_Tally(**share))
    return whole


def _filtered(task: Training, tally: _Tally) -> Dictionary:
    dictionary = tally.dictionary_of(tally.words())
    found = len(dictionary)
    dictionary.filter_extremes(**task.filters)
    if not len(dictionary):
        raise Failure(
            "empty_vocabulary",
            f"None of the {found:,} words is in at least {task.filters['no_below']} of the "
            f"{tally.documents:,} documents and in at most {100 * task.filters['no_above']:g}% of them. "
            "Lower `no_below` or raise `no_above`.",
        )
    print(f"The dictionary keeps {len(dictionary):,} of the {found:,} words in the training split.")
    return dictionary


def _words_of_init(task: Training, init: Path) -> list[str]:
    words = storage.read_words(init)
    if task.words not in (None, words):
        raise Failure(
            "bad_init", "The `init` model has another dictionary. Leave out `dictionary_datafile_id`."
        )
    if ignored := [name for name in task.filters if name in task.chosen]:
        warn(f"The `init` model brings its own dictionary, so these do nothing: {', '.join(ignored)}.")
    return words
