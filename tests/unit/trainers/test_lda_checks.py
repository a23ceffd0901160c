"""What the lda trainer refuses, and how it reads dictionaries, text and its programs' output."""

from types import SimpleNamespace

import pytest

from tests.support.lda import in_runtime, needs_gensim
from trainshed.domain.datasets import DatasetFacts, DatasetFormat
from trainshed.domain.errors import InvalidInput
from trainshed.trainers.lda import LdaSpec, LdaTrainer
from trainshed.trainers.lda.output import LdaReader
from trainshed.trainers.lda.params import read_params
from trainshed.trainers.lda.programs import word_lists
from trainshed.trainers.protocol import Point, Progress, Recipe

LINES = DatasetFacts(DatasetFormat.LINES, ["train"])


def refusal(params=None, dataset=LINES, dictionary=None):
    spec = LdaSpec(trainer="lda", dictionary_datafile_id=None if dictionary is None else "file_1")
    sources = SimpleNamespace(datafile_text=lambda *_: dictionary)
    with pytest.raises(InvalidInput) as refused:
        LdaTrainer().check_job(Recipe(spec, params or {}, dataset, sources))
    return refused.value


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("num_topic", 5, "did you mean `num_topics`"),
        ("callbacks", [], "they are num_topics, passes"),
        ("distributed", True, "`nodes`"),
        ("num_topics", "5", "valid integer"),
        ("num_topics", True, "valid integer"),
        ("num_topics", 2.5, "valid integer"),
        ("num_topics", 10_001, "10000"),
        ("passes", 0, "greater than or equal to 1"),
        ("random_state", None, "valid integer"),
        ("offset", 0, "greater than or equal to 1"),
        ("no_above", 50, "less than or equal to 1"),
        ("alpha", 0, "a number above 0"),
        ("alpha", [0.1, 0.2], "2 numbers for 100 topics"),
        ("eta", "asymmetric", '"symmetric", "auto" or'),
    ],
)
def test_a_bad_param_is_refused_by_name(name, value, cause):
    error = refusal({name: value})
    assert error.field == f"params.{name}"
    assert cause in error.cause


def test_whole_numbers_may_be_written_either_way():
    params = read_params({"num_topics": 20.0, "passes": 3.0, "alpha": 1, "offset": 64})
    assert (params.num_topics, params.passes, params.alpha, params.offset) == (20, 3, 1.0, 64.0)
    assert type(params.num_topics) is int


@pytest.mark.parametrize(
    "dataset",
    [None, DatasetFacts(DatasetFormat.FILES, ["train"]), DatasetFacts(DatasetFormat.LINES, ["test"])],
)
def test_only_lines_with_a_training_split_will_do(dataset):
    assert refusal(dataset=dataset).field == "dataset_id"


def test_params_must_suit_the_users_own_dictionary():
    assert refusal({"no_below": 2}, dictionary="sea").field == "params.no_below"
    many = "\n".join(f"w{number}" for number in range(20_001))
    assert "limit of 200,000,000" in refusal({"num_topics": 10_000}, dictionary=many).cause


@pytest.mark.parametrize(
    "text",
    [
        "sea\nfarm\n7\n",
        "\r\n sea \r\n\r\nfarm\t\r\nsea\r7",
        "12\n2\t7\t1\n1\tfarm\t5\n0\tsea\t3\n",
        "0\tsea\t3\r\n\r\n1\tfarm\t5\r\n2\t7\t1",
    ],
)
def test_a_dictionary_reads_the_same_however_it_was_saved(text):
    assert word_lists.parse(text) == ["sea", "farm", "7"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (" \n", "no words"),
        ("sea\nfarm 12\n", "line 2 is not one word"),
        ("s\0e\0a\0", "line 1 is not one word"),
        ("sea\t3\n", "line 1 is not an id, a word and a count"),
        ("0\tsea\t1\n\n0\tfarm\t1\n", "line 3 repeats"),
        ("0\tsea\t1\n1\tsea\t1\n", "line 2 repeats"),
        ("0\tsea\t1\n99999999999\tfarm\t1\n", "no word has the id 1"),
    ],
)
def test_a_broken_dictionary_is_refused_with_its_line(text, cause):
    error = refusal(dictionary=text)
    assert error.field == "spec.dictionary_datafile_id"
    assert cause in error.cause


@needs_gensim
def test_text_in_any_script_is_split_into_words():
    expected = {
        "Don\u2019t PANIC, it's 42 (or 3D_print)!": ["don't", "panic", "it's", "or", "3d_print"],
        "cafe\u0301 Café \ufb01ne co\u00adop _so_": ["café", "café", "fine", "coop", "so"],
        "ΟΔΟΣ Straße Москва": ["οδος", "straße", "москва"],
        "हिन्दी भाषा। தமிழ் மொழி": ["हिन्दी", "भाषा", "தமிழ்", "மொழி"],
        "مَرْحَبًا، שלום 한국어 말": ["مَرْحَبًا", "שלום", "한국어", "말"],
        "机器学习。GPU和CPU": ["机器", "器学", "学习", "gpu", "和", "cpu"],
        "データ น้ำดี": ["デー", "ータ", "น้ํา", "าดี"],
        "\u2764\ufe0flove 12 ...": ["love"],
        "1" * 500_000: [],
    }
    script = "from programs.tokens import words_of\nresult = list(map(words_of, given['texts']))"
    assert in_runtime(script, texts=list(expected)) == list(expected.values())


def test_reports_count_only_at_the_start_of_a_line():
    reader = LdaReader()
    points = reader.read(
        "progress: 50 of 200 documents\nmetrics: step=1 perplexity=12.5\n"
        "warning: such as ['metrics: x=1', 'error (a): b']\n"
    )
    assert (points, reader.progress) == ([Point("perplexity", 12.5, 1)], Progress(50, 200))
    assert (reader.warnings, reader.failure) == (["such as ['metrics: x=1', 'error (a): b']"], None)
