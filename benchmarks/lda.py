"""Batch LDA on one node and on two, against gensim's own two ways to use two cores.

Every time is from plain text to a saved model. gensim's ways keep their corpus in memory and measure no
perplexity, which favours them.
"""

import io
import json
import subprocess
import time
from pathlib import Path

import numpy as np
import uv

from benchmarks.peers.isolation import SYSTEM_PATH, with_only_loopback
from benchmarks.service import up
from benchmarks.table import Row
from tests.support import lda

TOPICS, WORDS, WORDS_A_DOCUMENT = 20, 8000, 120
PYRO = ["Pyro4==4.82", "serpent==1.43"]
RIVAL_SECONDS = 1800


def write_corpus(path, documents):
    """Documents drawn as LDA supposes them to be, over words with the skewed frequencies of a language."""
    chance = np.random.default_rng(0)
    frequencies = 1 / np.arange(10, WORDS + 10)
    topics = chance.dirichlet(500 * frequencies / frequencies.sum(), TOPICS)
    with path.open("w") as file:
        for mixture in chance.dirichlet(np.full(TOPICS, 0.2), documents):
            words = chance.choice(WORDS, 1 + chance.poisson(WORDS_A_DOCUMENT), p=mixture @ topics)
            print(*(f"word{number}" for number in words), file=file)


def through_service(user, dataset_id, params, nodes):
    """Return the seconds from submitting to success, and the topics."""
    start = time.monotonic()
    job = user.submit(lda.lda(), dataset_id=dataset_id, params=params, nodes=nodes)
    while job["finished_at"] is None:
        job = user.job(job, wait=300)
    seconds = time.monotonic() - start
    assert job["state"] == "succeeded", job["reason"]
    with np.load(io.BytesIO(user.artifact(job, "model/state.npz"))) as state:
        weights = state["sstats"] + state["state_eta"]
    return seconds, weights / weights.sum(axis=1, keepdims=True)


def run_rival(directory, corpus, params, name):
    """Pyro4 unpickles whatever reaches it, so nothing may. Its servers end with the namespace."""
    program = [lda.runtime_python(), "-B", "-P", Path(__file__).with_name("peers") / "gensim_program.py"]
    env = {
        "PATH": SYSTEM_PATH,
        "PYTHONPATH": str(directory / "pyro"),
        "OPENBLAS_NUM_THREADS": "1",
        "PYRO_SERIALIZER": "pickle",
        "PYRO_SERIALIZERS_ACCEPTED": "pickle",
    }
    start = time.monotonic()
    argv = with_only_loopback(*program, name, corpus, json.dumps(params))
    subprocess.run(argv, cwd=directory, env=env, check=True, timeout=RIVAL_SECONDS)
    return time.monotonic() - start


def measure(options):
    documents, passes = options.size((16_000, 8), (200, 1))
    params = {"num_topics": TOPICS, "passes": passes, "chunksize": 2000, "random_state": 1}
    with up(workers=2, cpus=1) as service:
        user, directory = service.user, service.scratch
        corpus = directory / "corpus.txt"
        write_corpus(corpus, documents)
        dataset_id = user.dataset("lines", {"train": [user.upload(corpus.read_bytes())]})["id"]
        (one, one_topics), (two, two_topics) = (
            through_service(user, dataset_id, params | {"update_every": 0}, nodes) for nodes in (1, 2)
        )
        title = f"Batch LDA on 2 nodes, {documents:,} documents, {passes} passes"
        yield Row(title, two, "s", ("1 node", one), speedup=True)
        yield Row("Its topics differ from 1 node's by at most", np.abs(one_topics - two_topics).max(), "")
        if options.peers:
            install = [uv.find_uv_bin(), "pip", "install", "--quiet", f"--python={lda.runtime_python()}"]
            subprocess.run([*install, f"--target={directory / 'pyro'}", *PYRO], check=True)
            for peer, name in [("LdaMulticore, 2 workers", "multicore"), ("Pyro4, 2 workers", "pyro")]:
                yield Row(title, two, "s", (peer, run_rival(directory, corpus, params, name)), speedup=True)
