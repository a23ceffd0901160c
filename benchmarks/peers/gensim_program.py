"""gensim's own two ways to train on two cores. `benchmarks.lda` runs this with the lda runtime's Python."""

import json
import multiprocessing
import sys
import threading
import time
from pathlib import Path

from gensim import utils
from gensim.corpora import Dictionary
from gensim.models import LdaModel, LdaMulticore

LOOPBACK = "127.0.0.1"
WORKERS = 2


def multicore(corpus, **options):
    return LdaMulticore(corpus, workers=WORKERS, batch=True, **options)


def pyro(corpus, **options):
    from gensim.models.lda_dispatcher import LDA_DISPATCHER_PREFIX, Dispatcher
    from gensim.models.lda_worker import LDA_WORKER_PREFIX, Worker
    from Pyro4.naming import startNS

    address, names, _ = startNS(LOOPBACK, port=0, enableBroadcast=False)
    ns_conf = {"host": LOOPBACK, "port": address.port, "broadcast": False}
    served = {f"{LDA_WORKER_PREFIX}.{number}": Worker() for number in range(WORKERS)}
    served[LDA_DISPATCHER_PREFIX] = Dispatcher(ns_conf=ns_conf)
    # gensim's own launchers broadcast to learn their address, whatever they are told.
    where = {"ip": LOOPBACK, "ns_conf": ns_conf}
    processes = multiprocessing.get_context("fork")
    for name, server in served.items():
        processes.Process(target=utils.pyro_daemon, args=(name, server), kwargs=where, daemon=True).start()
    threading.Thread(target=names.requestLoop, daemon=True).start()
    while not served.keys() <= names.nameserver.list().keys():
        time.sleep(0.01)
    return LdaModel(corpus, distributed=True, ns_conf=ns_conf, update_every=0, **options)


def main(name, path, params):
    with Path(path).open() as lines:
        texts = [line.split() for line in lines]
    dictionary = Dictionary(texts)
    train = {"multicore": multicore, "pyro": pyro}[name]
    corpus = [dictionary.doc2bow(text) for text in texts]
    train(corpus, id2word=dictionary, eval_every=None, **json.loads(params)).save(f"{name}.model")


if __name__ == "__main__":
    main(*sys.argv[1:])
