"""Trains one rank of a topic model."""

import json
import math
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from gensim.corpora import Dictionary
from gensim.models import LdaModel

from . import reports, storage, vocabulary
from .cluster import Cluster, join
from .corpus import Corpus, Texts
from .inference import perplexity
from .learning import make_pass
from .reports import Failure
from .storage import Snapshot
from .task import Training, read_task, require_room
from .tokens import tokenizer

SAMPLE_DOCUMENTS = 1000
"""The most training documents that `perplexity` is measured on."""


def main() -> None:
    task = read_task(Training)
    with join(task.rank, task.nodes, task.leader, task.port) as cluster:
        model = _train(task, cluster)
    if task.rank == 0:
        storage.write_model(model, Path(task.model))
    print(f"This rank used {time.process_time():.1f} s of CPU.")


def _train(task: Training, cluster: Cluster) -> LdaModel:
    texts = Texts(Path(task.train), tokenizer(task.pretokenized), cluster)
    dictionary = vocabulary.choose(task, texts)
    corpus = Corpus(texts, dictionary, Path(task.scratch, "train"))
    size = corpus.total_documents
    if corpus.total_empty:
        reports.warn(f"{corpus.total_empty:,} of the {size:,} documents have no word of the dictionary.")
    measured = _to_measure(task, texts, dictionary, size)

    model = _new_model(task, dictionary)
    model.state.numdocs += size
    done = _resume(model, task)
    progress = reports.Progress(model.passes * size, "documents")
    progress.reach(done * size)

    def measure(passes: int) -> None:
        reports.record(passes, {name: perplexity(model, each, cluster) for name, each in measured.items()})

    for passes in range(done + 1, model.passes + 1):
        for documents in make_pass(model, corpus, cluster, passes - 1):
            progress.reach((passes - 1) * size + documents)
        _require_finite(model)
        if passes < model.passes and model.eval_every and passes % model.eval_every == 0:
            measure(passes)
        if cluster.rank == 0:
            Snapshot.of(model, passes).write(Path(task.checkpoint), _fixed_settings(task))
    measure(model.passes)
    return model


def _to_measure(task: Training, train: Texts, dictionary: Dictionary, size: int) -> dict[str, Corpus]:
    splits = {"perplexity": replace(train, every=math.ceil(size / SAMPLE_DOCUMENTS))}
    if task.test:
        splits["test_perplexity"] = replace(train, path=Path(task.test))
    measured = {}
    for name, texts in splits.items():
        if (corpus := Corpus(texts, dictionary, Path(task.scratch, name))).has_words:
            measured[name] = corpus
        else:
            reports.warn(
                f"There is no {name}: the documents to measure it on have no word of the dictionary."
            )
    return measured


def _new_model(task: Training, dictionary: Dictionary) -> LdaModel:
    options = dict(task.options)
    init = Snapshot.read(Path(task.init), len(dictionary)) if task.init else None
    if init:
        topics = init.alpha.size
        if "num_topics" in task.chosen and options["num_topics"] != topics:
            raise Failure(
                "bad_init",
                f"The `init` model has {topics} topics. Leave `num_topics` out, or set it to that.",
            )
        options["num_topics"] = topics
    try:
        require_room(options["num_topics"], len(dictionary))
    except ValueError as error:
        raise Failure("model_too_large", f"{error}, through `keep_n`.") from None

    model = LdaModel(id2word=dictionary, **options)
    if init:
        # A prior that the params fix replaces the model's own.
        if "alpha" in task.chosen and not model.optimize_alpha:
            init = init._replace(alpha=model.alpha)
        if "eta" in task.chosen and not model.optimize_eta:
            init = init._replace(eta=model.eta, state_eta=model.eta)
        init.put_topics_in(model)
    return model


def _fixed_settings(task: Training) -> str:
    """A retry may have other params. A checkpoint would override these, and can go on under any others."""
    return json.dumps([task.filters, *(task.options[name] for name in ("num_topics", "alpha", "eta"))])


def _resume(model: LdaModel, task: Training) -> int:
    """Return how many passes are done."""
    checkpoint = Path(task.checkpoint)
    if not 0 < storage.resumable_passes(checkpoint, _fixed_settings(task)) <= model.passes:
        return 0
    snapshot = Snapshot.read(checkpoint, model.num_terms)
    snapshot.put_topics_in(model)
    snapshot.put_randomness_in(model)
    print(f"Resuming after pass {snapshot.passes}.")
    return snapshot.passes


def _require_finite(model: LdaModel) -> None:
    if not (np.isfinite(model.expElogbeta).all() and np.isfinite(model.alpha).all()):
        raise Failure("diverged", "The topics are no longer finite numbers. Try a less extreme alpha or eta.")


if __name__ == "__main__":
    reports.run(main)
