"""A model on disk.

gensim's own files are pickles, so they are only ever written. Whatever is read back, be it a checkpoint, an
`init` that a user uploaded or a model to predict with, is plain arrays and text.
"""

import json
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gensim.corpora import Dictionary
from gensim.models import LdaModel
from numpy.typing import NDArray

from . import word_lists
from .reports import Failure
from .task import DICTIONARY_FILE, MAX_WEIGHTS, MODEL_FILE, STATE_FILE, TOPICS_FILE

WORDS_A_TOPIC = 20
_MAX_STATE_BYTES = 4 * 8 * MAX_WEIGHTS
_MAX_DICTIONARY_BYTES = 256 * 1024 * 1024


class Snapshot(NamedTuple):
    """All that training changes, as it is between two passes."""

    sstats: NDArray[Any]
    state_eta: NDArray[Any]
    """What the topics are smoothed with. gensim leaves it as it was while it tunes `eta`."""
    alpha: NDArray[Any]
    eta: NDArray[Any]
    counts: NDArray[Any]
    """Of passes made, documents in the corpus, and documents learned from."""
    random_key: NDArray[Any]
    random_rest: NDArray[Any]

    @classmethod
    def of(cls, model: LdaModel, passes: int) -> "Snapshot":
        _, key, *rest = model.random_state.get_state()
        counts = np.array([passes, model.state.numdocs, model.num_updates])
        return cls(model.state.sstats, model.state.eta, model.alpha, model.eta, counts, key, np.array(rest))

    @property
    def passes(self) -> int:
        return int(self.counts[0])

    def put_topics_in(self, model: LdaModel) -> None:
        model.state.sstats = self.sstats.astype(model.dtype)
        model.state.eta = self.state_eta.astype(model.dtype)
        model.alpha, model.eta = self.alpha.astype(model.dtype), self.eta.astype(model.dtype)
        model.state.numdocs, model.num_updates = map(int, self.counts[1:])
        model.sync_state()

    def put_randomness_in(self, model: LdaModel) -> None:
        position, has_gauss, gauss = self.random_rest
        model.random_state.set_state(("MT19937", self.random_key, int(position), int(has_gauss), gauss))

    def write(self, folder: Path, settings: str = "") -> None:
        """`settings` are whatever must stay the same for training to resume from it."""
        unfinished = folder / f"{STATE_FILE}.tmp"
        with unfinished.open("wb") as file:
            np.savez(file, settings=settings, **self._asdict())
        unfinished.replace(folder / STATE_FILE)

    @classmethod
    def read(cls, folder: Path, words: int) -> "Snapshot":
        try:
            with zipfile.ZipFile(folder / STATE_FILE) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_STATE_BYTES:
                    raise ValueError("it is larger than any model's")
            with np.load(folder / STATE_FILE, allow_pickle=False) as arrays:
                snapshot = cls(**{name: np.asarray(arrays[name], np.float64) for name in cls._fields})
            snapshot._check(words)
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise Failure("bad_init", f"{STATE_FILE} is not the state of this model: {error}.") from None
        return snapshot._replace(random_key=snapshot.random_key.astype(np.uint32))

    def _check(self, words: int) -> None:
        topics = self.alpha.size
        shapes = [(topics, words), (words,), (topics,), (words,), (3,), (624,), (3,)]
        for name, array, shape in zip(self._fields, self, shapes, strict=True):
            if array.shape != shape or not np.isfinite(array).all():
                raise ValueError(f"its {name} should be finite numbers of the shape {shape}")


def resumable_passes(folder: Path, settings: str) -> int:
    """How many passes the checkpoint has had. 0 if there is none, or it was made with other settings."""
    if not (folder / STATE_FILE).exists():
        return 0
    with np.load(folder / STATE_FILE, allow_pickle=False) as arrays:
        return int(arrays["counts"][0]) if arrays["settings"] == settings else 0


def numbered(words: Sequence[str]) -> Dictionary:
    dictionary = Dictionary()
    dictionary.token2id = {word: id for id, word in enumerate(words)}
    return dictionary


def read_words(folder: Path) -> list[str]:
    path = folder / DICTIONARY_FILE
    try:
        if path.stat().st_size > _MAX_DICTIONARY_BYTES:
            raise ValueError(f"it is over {_MAX_DICTIONARY_BYTES:,} bytes long")
        return word_lists.parse(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise Failure("bad_init", f"{DICTIONARY_FILE} is not a model's dictionary: {error}.") from None


def read_model(folder: Path, options: Mapping[str, Any]) -> LdaModel:
    dictionary = numbered(read_words(folder))
    snapshot = Snapshot.read(folder, len(dictionary))
    model = LdaModel(id2word=dictionary, num_topics=snapshot.alpha.size, **options)
    snapshot.put_topics_in(model)
    return model


def write_model(model: LdaModel, folder: Path) -> None:
    model.save(str(folder / MODEL_FILE))
    model.id2word.save_as_text(str(folder / DICTIONARY_FILE))
    Snapshot.of(model, model.passes).write(folder)
    topics = [
        {"topic": number, "words": _heaviest_words(weights, model.id2word)}
        for number, weights in enumerate(model.get_topics())
    ]
    (folder / TOPICS_FILE).write_text(json.dumps(topics, ensure_ascii=False, indent=2) + "\n", "utf-8")


def _heaviest_words(weights: NDArray[Any], dictionary: Dictionary) -> list[dict[str, object]]:
    ids = np.argsort(-weights, kind="stable")[:WORDS_A_TOPIC]
    return [{"word": dictionary[id], "weight": float(weights[id])} for id in ids]
