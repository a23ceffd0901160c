"""Trains one rank of a topic model."""

import json
import time
from pathlib import Path

import numpy as np
from gensim.corpora import Dictionary
from gensim.models import LdaModel

from . import reports, splits, storage
from .cluster import Cluster, join
from .corpus import Corpus
from .inference import perplexity
from .learning import make_pass
from .reports import Failure
from .storage import Snapshot
from .task import Training, read_task, require_room


def main() -> None:
    task = read_task(Training)
    with join(task.rank, task.nodes, task.leader, task.port) as cluster:
        model = _train(task, cluster)
    if task.rank == 0:
        storage.write_model(model, Path(task.model))
    print(f"This rank used {time.process_time():.1f} s of CPU.")


def _train(task: Training, cluster: Cluster) -> LdaModel:
    dictionary, corpus, sample, test = splits.load(task, cluster)
    size = corpus.total_documents
    if corpus.total_empty:
        reports.warn(f"{corpus.total_empty:,} of the {size:,} documents have no word of the dictionary.")
    measured = _measurable({"perplexity": sample, "test_perplexity": test})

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


def _measurable(by_metric: dict[str, Corpus | None]) -> dict[str, Corpus]:
    measured = {}
    for name, corpus in by_metric.items():
        if corpus and corpus.has_words:
            measured[name] = corpus
        elif corpus:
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
        remedy = ", through `keep_n`" if task.corpus_format == "text" else ""
        raise Failure("model_too_large", f"{error}{remedy}.") from None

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
