"""How the lda trainer reads corpora of counts and their vocabularies."""

import io
import re

import pytest
from pydantic import ValidationError

from trainshed.trainers.lda import LdaSpec
from trainshed.trainers.lda.programs import counts, word_lists

DOCUMENTS = [[(0, 2), (2, 1)], [], [(1, 3), (3, 0.5)], []]
BANNER = "%%MatrixMarket matrix coordinate real general\n"
ENTRIES = "1 1 2\n1 3 1\n3 2 3\n3 4 0.5\n"
FILES = {
    "matrix_market": f"{BANNER}% a comment\n4 4 4\n{ENTRIES}",
    "uci": f"4\n4\n4\n{ENTRIES}",
    "lda_c": "2 0:2 2:1\n0\n2 1:3 3:0.5\n0\n",
}


def read(text, format, vocabulary_size=4):
    return [each for _, each in counts.read(io.StringIO(text, newline=None), format, vocabulary_size)]


@pytest.mark.parametrize("format", FILES)
def test_a_corpus_reads_the_same_however_it_was_saved(format):
    text = FILES[format]
    assert read(text, format) == DOCUMENTS
    assert read("\ufeff" + text.replace(" ", "\t").replace("\n", "  \r\n\r\n").strip(), format) == DOCUMENTS
    assert read(text + text, format) == DOCUMENTS + DOCUMENTS


@pytest.mark.parametrize(
    "text",
    [
        f"{BANNER}4 4 4\n1 1 2\n3 2 3\n1 3 1\n3 4 .5\n",
        f"{BANNER.lower()}4 4 6\n1 1 1\n1 3 1\n1 1 1\n2 2 0\n3 2 3.0e+00\n3 4 5E-1\n",
    ],
    ids=["word by word", "repeats and zeros"],
)
def test_a_matrix_may_list_its_entries_as_other_tools_do(text, monkeypatch):
    monkeypatch.setattr(counts, "_BATCH", 2)
    assert read(text, "matrix_market") == DOCUMENTS


def test_a_pattern_counts_each_word_once():
    text = BANNER.replace("real", "pattern") + "1 4 2\n1 1\n1 4\n"
    assert read(text + text, "matrix_market") == [[(0, 1), (3, 1)]] * 2


@pytest.mark.parametrize(
    ("format", "old", "new", "cause"),
    [
        ("matrix_market", BANNER, "", "Line 1, '% a comment', should start with %%MatrixMarket"),
        ("matrix_market", "general", "symmetric", 'symmetry="general"'),
        ("matrix_market", "coordinate", "array", "should say `matrix coordinate`"),
        ("matrix_market", "4 4 4", "4 4", "Line 3, '4 4', should be the numbers of documents"),
        ("matrix_market", "4 4 4", "4 9 4", "Transpose it"),
        ("matrix_market", "4 4 4", "99999999999 4 4", "of its documents have no word"),
        ("matrix_market", "1 3 1\n", "", "has 3 of the 4 entries in its header"),
        ("uci", "1 3 1\n", "", "`test_fraction` does that too"),
        ("uci", "4\n1", "3\n1", "Line 7, '3 4 0.5', is past the 3 entries"),
        ("uci", "4\n4\n4\n", "4\n4\n", "Line 3, '1 1 2', should be one of the header's three numbers"),
        ("uci", "1 1 2", "0 0 2", "both numbered from 1"),
        ("uci", "1 1 2", "1,1,2", "Line 4, '1,1,2', should be a document, a word and a count"),
        ("uci", "0.5", "0,5", "should be a document, a word and a count"),
        ("uci", "0.5", "-1", "has the count -1.0"),
        ("uci", "0.5", "nan", "has the count nan"),
        ("uci", FILES["uci"], FILES["lda_c"], "in the LDA-C format, whose `corpus_format` is `lda_c`"),
        ("lda_c", " 3:0.5", "", "Line 3, '2 1:3', announces 2 words and has 1"),
        ("lda_c", "3:", "4:", "has the word 4, but the vocabulary has 4 words, numbered from 0"),
        ("lda_c", "0\n2", "sea\n2", "Line 2, 'sea', should be a number of words"),
    ],
    ids=lambda value: value[:16],
)
def test_a_faulty_corpus_is_refused_with_its_cause(format, old, new, cause):
    with pytest.raises(counts.Malformed, match=re.escape(cause)):
        read(FILES[format].replace(old, new), format)


def test_ids_have_a_limit_even_without_a_vocabulary():
    with pytest.raises(counts.Malformed, match="the limit is 10,000,000 words"):
        read("1 4294967296:1", "lda_c", None)


def test_counts_are_told_from_text_and_from_documents_of_numbers():
    for format, text in FILES.items():
        assert counts.recognize(text.splitlines()) == format
    for text in ("1 2 3\n4 5 6", "1\n2\n3\nsea", "2 10:30 11:00\n2 10:30", "0\n0", "7\n8\n9"):
        assert counts.recognize(text.splitlines()) is None
    assert counts.resemble_counts(ENTRIES.splitlines())
    assert counts.resemble_counts(["0 1:2.0 3:1.0"])
    assert not counts.resemble_counts(["1 2 3", "4 5"])


def test_a_vocabulary_keeps_each_word_at_its_line():
    assert word_lists.parse("New York \r\nsea\r\nSea\r\n\r\n", names_ids=True) == ["New York", "sea", "Sea"]
    for text, cause in [("a\n\nb", "line 2 is blank"), ("a\nb\na", "lines 1 and 3"), ("a\0", "not UTF-8")]:
        with pytest.raises(ValueError, match=cause):
            word_lists.parse(text, names_ids=True)


def test_counts_cannot_be_pretokenized():
    with pytest.raises(ValidationError, match="`pretokenized` is for text"):
        LdaSpec(trainer="lda", corpus_format="lda_c", pretokenized=True)
