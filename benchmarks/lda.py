"""Batch LDA through the service, on one node and on two, against gensim's own two ways to use two cores.

    python -m benchmarks.lda [--documents N] [--passes N]

Every time is from plain text to a saved model. gensim's ways keep their corpus in memory and measure no
perplexity, which favours them. They need `unshare` and `ip`, since they run in a network of their own.
"""

import argparse
import io
import json
import re
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import uv

from tests.support import lda, servers
from tests.support.service import Service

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
    """Return the seconds from submitting to success, each rank's CPU seconds, and the topics."""
    start = time.monotonic()
    job = user.submit(lda.lda(), dataset_id=dataset_id, params=params, nodes=nodes)
    while job["finished_at"] is None:
        job = user.job(job, wait=300)
    seconds = time.monotonic() - start
    assert job["state"] == "succeeded", job["reason"]
    cpu = [float(re.search(rb"(\S+) s of CPU", user.log(job, rank=rank))[1]) for rank in range(nodes)]
    with np.load(io.BytesIO(user.artifact(job, "model/state.npz"))) as state:
        weights = state["sstats"] + state["state_eta"]
    return seconds, cpu, weights / weights.sum(axis=1, keepdims=True)


def run_service(directory, corpus, params):
    with ExitStack() as stack:
        postgres = stack.enter_context(servers.postgres(directory / "postgres"))
        redis = stack.enter_context(servers.redis(directory / "redis"))
        service = Service(directory, postgres, redis, None)
        stack.callback(service.stop)
        service.start(workers=0)
        for _ in range(2):
            service.add_worker(cpus=1)
        user = service.admin
        dataset_id = user.dataset("lines", {"train": [user.upload(corpus.read_bytes())]})["id"]
        return [through_service(user, dataset_id, params, nodes) for nodes in (1, 2)]


def run_rival(directory, corpus, params, name):
    """Pyro4 unpickles whatever reaches it, so nothing may. Its servers end with the namespace."""
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    program = [lda.runtime_python(), "-B", "-P", Path(__file__).with_name("lda_rivals.py")]
    env = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": str(directory / "pyro"),
        "OPENBLAS_NUM_THREADS": "1",
        "PYRO_SERIALIZER": "pickle",
        "PYRO_SERIALIZERS_ACCEPTED": "pickle",
    }
    start = time.monotonic()
    argv = [*alone, *with_loopback, *program, name, corpus, json.dumps(params)]
    subprocess.run(argv, cwd=directory, env=env, check=True, timeout=RIVAL_SECONDS)
    return time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--documents", type=int, default=16_000)
    parser.add_argument("--passes", type=int, default=8)
    options = parser.parse_args()
    params = {"num_topics": TOPICS, "passes": options.passes, "chunksize": 2000, "random_state": 1}

    with tempfile.TemporaryDirectory() as temporary:
        directory = Path(temporary)
        corpus = directory / "corpus.txt"
        write_corpus(corpus, options.documents)
        install = [uv.find_uv_bin(), "pip", "install", "--quiet", f"--python={lda.runtime_python()}"]
        subprocess.run([*install, f"--target={directory / 'pyro'}", *PYRO], check=True)

        (one, one_cpu, one_topics), (two, two_cpu, two_topics) = run_service(
            directory, corpus, params | {"update_every": 0}
        )
        print(f"{options.documents:,} documents, {TOPICS} topics, {options.passes} passes in batch mode")
        print(f"{'':26}{'seconds':>8}{'speed':>8}  CPU seconds of each rank")
        for title, seconds, cpu in [
            ("Trainshed, 1 node", one, one_cpu),
            ("Trainshed, 2 nodes", two, two_cpu),
        ]:
            print(f"{title:26}{seconds:8.1f}{one / seconds:7.2f}x ", *cpu, flush=True)
        for title, name in [("LdaMulticore, 2 workers", "multicore"), ("Pyro4, 2 workers", "pyro")]:
            seconds = run_rival(directory, corpus, params, name)
            print(f"{title:26}{seconds:8.1f}{one / seconds:7.2f}x", flush=True)
        print(f"The topics of 1 and 2 nodes differ by at most {np.abs(one_topics - two_topics).max():.1e}.")


if __name__ == "__main__":
    main()
