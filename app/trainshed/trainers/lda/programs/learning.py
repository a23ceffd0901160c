"""One pass of `LdaModel.update`, with each chunk's E-step shared among the ranks.

Chunks, random draws and updates are those of a single process, so the number of nodes changes no result.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from gensim.models import LdaModel
from gensim.models.ldamodel import LdaState

from .cluster import Cluster
from .corpus import Corpus
from .inference import starting_from


def make_pass(model: LdaModel, corpus: Corpus, cluster: Cluster, earlier_passes: int) -> Iterator[int]:
    """Yield how many documents are done, after each chunk."""
    total, documents = corpus.total_documents, iter(corpus)
    chunksize = min(model.chunksize, total)
    gathered = LdaState(model.eta, model.state.sstats.shape, model.dtype)

    for number, start in enumerate(range(0, total, chunksize), 1):
        size = min(chunksize, total - start)
        rho = (model.offset + earlier_passes + model.num_updates / chunksize) ** -model.decay
        ours = slice((cluster.rank - start) % cluster.nodes, None, cluster.nodes)
        draws = model.random_state.gamma(100.0, 0.01, (size, model.num_topics))[ours]
        gamma = np.zeros((size, model.num_topics), model.dtype)
        with starting_from(model, draws):
            gamma[ours] = model.do_estep(list(islice(documents, len(draws))), gathered)
        if model.optimize_alpha:
            model.update_alpha(cluster.sum(gamma), rho)

        if start + size == total or (model.update_every and number % model.update_every == 0):
            gathered.sstats = cluster.sum(gathered.sstats)
            gathered.numdocs = int(cluster.sum(np.array(gathered.numdocs)))
            model.do_mstep(rho, gathered, extra_pass=earlier_passes > 0)
            gathered.reset()
        yield start + size
