"""gensim's inference, with each document's starting point under our control, and the perplexity."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
from gensim.matutils import dirichlet_expectation
from gensim.models import LdaModel
from numpy.typing import NDArray
from scipy.special import gammaln

from .cluster import Cluster
from .corpus import Corpus
from .counts import Document

_BATCH = 256


@contextmanager
def starting_from(model: LdaModel, gamma: NDArray[Any]) -> Iterator[None]:
    """gensim draws the starting points of a chunk in one call, and has no argument for them."""
    random_state, model.random_state = model.random_state, SimpleNamespace(gamma=lambda *_: gamma)
    try:
        yield
    finally:
        model.random_state = random_state


def infer(model: LdaModel, documents: Sequence[Document]) -> NDArray[Any]:
    """Each document's gamma. It starts from the mean of gensim's draws, so it depends on nothing else."""
    with starting_from(model, np.ones((len(documents), model.num_topics))):
        gamma: NDArray[Any] = model.inference(documents)[0]
    return gamma


def perplexity(model: LdaModel, corpus: Corpus, cluster: Cluster) -> float:
    """From the documents' part of `LdaModel.bound`, which loops over every word in Python.

    The part that concerns only the topics is left out, since it would swamp a small split.
    """
    log_beta, alpha = model.state.get_Elogbeta(), model.alpha.astype(np.float64)
    bound = words = 0.0
    documents = filter(None, corpus)
    while batch := list(islice(documents, _BATCH)):
        gamma = infer(model, batch).astype(np.float64)
        log_theta = dirichlet_expectation(gamma)
        for document, own_log_theta in zip(batch, log_theta, strict=True):
            ids, counts = np.array(document).T
            joint = log_beta[:, ids.astype(int)] + own_log_theta[:, None]
            peak = joint.max(axis=0)
            bound += counts @ (peak + np.log(np.exp(joint - peak).sum(axis=0)))
            words += counts.sum()
        bound += np.sum((alpha - gamma) * log_theta + gammaln(gamma) - gammaln(alpha))
        bound += np.sum(gammaln(alpha.sum()) - gammaln(gamma.sum(axis=1)))
    bound, words = cluster.sum(np.array([bound, words]))
    return float(np.exp(-bound / words))
