"""Corpora of counts as gensim writes them, through the real service, against gensim on the same files."""

import io
import json

import numpy as np
import pytest

from tests.support.lda import documents, in_runtime, lda, needs_gensim
from tests.support.predictions import predict

pytestmark = needs_gensim

OPTIONS = {"num_topics": 3, "passes": 2, "chunksize": 25, "random_state": 1}

GENSIM = """
import numpy as np
from pathlib import Path
from types import SimpleNamespace
from gensim.corpora import BleiCorpus, Dictionary, MmCorpus, UciCorpus
from gensim.models import LdaModel, TfidfModel

texts = [line.replace("rare", "a_rare_").split() for line in given["train"]]
dictionary = Dictionary([word.replace("_", " ") for word in text] for text in texts)
bags = [dictionary.doc2bow([word.replace("_", " ") for word in text]) for text in texts]
bags[3:3] = [[]]
result = {}
for name, kind, corpus in [
    ("matrix_market", MmCorpus, TfidfModel(bags)[bags]), ("lda_c", BleiCorpus, bags), ("uci", UciCorpus, bags)
]:
    path = f"{given['folder']}/{name}"
    kind.serialize(path, corpus, id2word=dictionary)
    saved = kind(path)
    words = None if name == "lda_c" else dictionary
    model = LdaModel(saved, id2word=words, eval_every=0, dtype=np.float64, **given["options"])
    model.random_state = SimpleNamespace(gamma=lambda shape, scale, size: np.ones(size))
    total = sum(count for bag in saved for _, count in bag)
    result[name] = {
        "sstats": model.state.sstats.tolist(),
        "top_words": [model.show_topic(topic, 1)[0][0] for topic in range(model.num_topics)],
        "perplexity": np.exp(-(model.bound(saved) - model.bound([])) / total),
        "first": {str(topic): weight for topic, weight in model.get_document_topics(next(iter(saved)), 0)},
    }
dictionary.save_as_text(f"{given['folder']}/matrix_market.vocab")
"""


@pytest.fixture(scope="module")
def owner(service):
    return service.admin.new_user()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("corpora")


@pytest.fixture(scope="module")
def gensim(folder):
    return in_runtime(GENSIM, folder=str(folder), train=documents(60), options=OPTIONS)


@pytest.fixture(scope="module")
def datasets(owner, folder, gensim):
    uploads = {format: [owner.upload((folder / format).read_bytes())] for format in gensim}
    return {
        format: owner.dataset("lines", {"train": ids, "test": ids})["id"] for format, ids in uploads.items()
    }


@pytest.fixture(scope="module")
def jobs(owner, folder, datasets):
    def submit(format, nodes, named):
        words = owner.upload((folder / f"{format}.vocab").read_bytes()) if named else None
        solver = lda(corpus_format=format, dictionary_datafile_id=words)
        return owner.submit(solver, dataset_id=datasets[format], params=OPTIONS, nodes=nodes)

    ways = [("matrix_market", 2, True), ("lda_c", 1, False), ("uci", 1, True)]
    submitted = {format: submit(format, nodes, named) for format, nodes, named in ways}
    return {format: owner.wait(job) for format, job in submitted.items()}


@pytest.mark.parametrize("format", ["matrix_market", "lda_c", "uci"])
def test_a_corpus_of_counts_gives_the_model_that_gensim_learns_from_it(owner, jobs, gensim, format):
    job, expected = jobs[format], gensim[format]
    assert job["state"] == "succeeded", job["reason"]

    with np.load(io.BytesIO(owner.artifact(job, "model/state.npz"))) as state:
        np.testing.assert_allclose(state["sstats"], expected["sstats"], rtol=0, atol=1e-9)
    topics = json.loads(owner.artifact(job, "model/topics.json"))
    assert [topic["words"][0]["word"] for topic in topics] == expected["top_words"]
    perplexity = pytest.approx(expected["perplexity"], rel=1e-6)
    assert job["metrics"] == {"perplexity": perplexity, "test_perplexity": perplexity}
    *unnamed, empty = job["warnings"]
    assert empty.startswith("1 of the 61 documents")
    assert len(unnamed) == (format == "lda_c")


def test_a_model_of_counts_predicts_on_files_of_its_format(owner, folder, jobs, gensim):
    whole = (folder / "uci").read_bytes()
    uploads = owner.upload(whole, "whole"), owner.upload(whole[: whole.rindex(b"\n61 ")], "cut")
    results = {each.pop("input"): each for each in predict(owner, jobs["uci"], *uploads)}

    assert list(results) == ["cut", *(f"whole:{number}" for number in range(1, 62))]
    assert "may have been cut short" in results["cut"]["error"]
    assert "No word" in results["whole:4"]["error"]
    assert results["whole:1"]["scores"] == pytest.approx(gensim["uci"]["first"])


def test_counts_are_never_trained_on_as_text_or_with_too_few_words(owner, datasets):
    short = lda(corpus_format="uci", dictionary_datafile_id=owner.upload(b"sea\nfarm\n"))
    jobs = {
        "Set `corpus_format: lda_c`": owner.submit(lda(pretokenized=True), dataset_id=datasets["lda_c"]),
        "but the vocabulary has 2 words": owner.submit(short, dataset_id=datasets["uci"]),
    }
    for cause, job in jobs.items():
        reason = owner.wait(job)["reason"]
        assert reason["code"] == "bad_dataset"
        assert cause in reason["message"]


def test_counts_cannot_be_filtered(owner, datasets):
    body = {"solver": lda(corpus_format="uci"), "dataset_id": datasets["uci"], "params": {"no_below": 2}}
    assert "params.no_below" in owner.expect(422, "POST", "/v1/training-jobs", json=body).text
