"""Reads a corpus that is already word counts: Matrix Market, LDA-C or UCI bag-of-words.

gensim has readers for all three, but they trust the header, so a file that was cut short or dealt out by
`test_fraction` would train as if it were whole.
"""

import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

Document = list[tuple[int, float]]
"""The id and count of each word. Ids start at 0."""

FORMAT_NAMES = {"matrix_market": "Matrix Market", "lda_c": "LDA-C", "uci": "UCI bag-of-words"}
MAX_WORDS = 10_000_000
MAX_EMPTY_DOCUMENTS = 10_000_000
LINES_TO_RECOGNIZE = 100

_BANNER = "%%matrixmarket"
_ENTRY = np.dtype([("document", np.int64), ("word", np.int32), ("count", np.float64)])
_BATCH = 100_000
_WHOLE = re.compile(r"[0-9]{1,18}")
_TRIPLE = re.compile(r"[0-9]+\s+[0-9]+\s+[0-9.e+-]+")
_PAIRS = re.compile(r"[0-9]+(?:\s+[0-9]+:[0-9.e+-]+)*")
_PARTIAL = (
    "The file may have been cut short or edited. `test_fraction` does that too, since it deals out lines: "
    "upload a test split of its own instead"
)


class Malformed(ValueError):
    """Says where a corpus is wrong, as a sentence without its full stop."""


class _Line(NamedTuple):
    number: int
    text: str

    def error(self, cause: str) -> Malformed:
        return Malformed(f"Line {self.number:,}, {self.text[:60]!r}, {cause}")


class _Header(NamedTuple):
    documents: int
    words: int
    entries: int
    has_counts: bool = True
    """A Matrix Market `pattern` only says which words occur."""


def recognize(lines: Sequence[str]) -> str | None:
    """The format that a file's first lines are unmistakably in, if any."""
    lines = [line.strip() for line in lines]
    if lines and lines[0].lower().startswith(_BANNER):
        return "matrix_market"
    if any(":" in line for line in lines) and all(
        _PAIRS.fullmatch(line) and line.split()[0] == str(line.count(":")) for line in lines
    ):
        return "lda_c"
    if len(lines) > 3 and all(map(_WHOLE.fullmatch, lines[:3])):
        entries = lines[3 : 3 + int(lines[2])]
        return "uci" if entries and all(map(_TRIPLE.fullmatch, entries)) else None
    return None


def resemble_counts(lines: Sequence[str]) -> bool:
    """Also true of a corpus that has lost its header, or is in a kindred format such as SVMlight."""
    rows = [line for line in map(str.strip, lines) if not _WHOLE.fullmatch(line)]
    return bool(rows) and any(all(map(form.fullmatch, rows)) for form in (_TRIPLE, _PAIRS))


def read(lines: Iterable[str], format: str, vocabulary_size: int | None) -> Iterator[tuple[int, Document]]:
    """Yield each document with its number, which in LDA-C is its line's. Raise Malformed.

    Several files may follow one another, each with its own header.
    """
    stripped = (line.removeprefix("\ufeff").strip() for line in lines)
    filled = (_Line(number, text) for number, text in enumerate(stripped, 1) if text)
    start = list(islice(filled, LINES_TO_RECOGNIZE))
    if (found := recognize([line.text for line in start])) not in (None, format):
        raise Malformed(f"It is in the {FORMAT_NAMES[found]} format, whose `corpus_format` is `{found}`")
    whole = chain(start, filled)
    if format == "lda_c":
        yield from ((line.number, _lda_c_document(line, vocabulary_size)) for line in whole)
    else:
        yield from enumerate(_matrices(whole, format, vocabulary_size), 1)


def _lda_c_document(line: _Line, vocabulary_size: int | None) -> Document:
    try:
        declared, *fields = line.text.split()
        pairs = [(int(id), float(count)) for id, count in (field.split(":") for field in fields)]
        is_whole = int(declared) == len(pairs)
    except ValueError:
        raise line.error("should be a number of words, and then ID:COUNT for each") from None
    if not is_whole:
        raise line.error(f"announces {declared} words and has {len(pairs)}")
    for id, count in pairs:
        _check_word(line, id, count, vocabulary_size, first_id=0)
    return _document(pairs)


def _matrices(lines: Iterator[_Line], format: str, vocabulary_size: int | None) -> Iterator[Document]:
    header = None
    for first in lines:
        if header and (_TRIPLE.fullmatch(first.text) or not header.has_counts) and first.text[0] != "%":
            raise first.error(f"is past the {header.entries:,} entries that the header announces")
        header = _uci_header(first, lines) if format == "uci" else _matrix_market_header(first, lines)
        if header.documents == vocabulary_size and header.words > vocabulary_size:
            raise Malformed(
                f"It has {header.documents:,} rows, as the vocabulary has words, and {header.words:,} "
                "columns. Transpose it, so that each row is a document"
            )
        if header.documents > header.entries + MAX_EMPTY_DOCUMENTS:
            raise Malformed(f"By its header, over {MAX_EMPTY_DOCUMENTS:,} of its documents have no word")
        done = 0
        entries = _by_document(_entries(lines, header, vocabulary_size))
        for number, own in groupby(entries, itemgetter(0)):
            yield from ([] for _ in range(done + 1, number))
            yield _document(entry[1:] for entry in own)
            done = number
        yield from ([] for _ in range(done, header.documents))


def _uci_header(first: _Line, rest: Iterator[_Line]) -> _Header:
    lines = [first, *islice(rest, 2)]
    if stray := next((line for line in lines if not _WHOLE.fullmatch(line.text)), None):
        raise stray.error(
            "should be one of the header's three numbers: of documents, of words and of entries. " + _PARTIAL
        )
    if len(lines) < 3:
        raise Malformed(f"It ends within its header. {_PARTIAL}")
    documents, words, entries = (int(line.text) for line in lines)
    return _Header(documents, words, entries)


def _matrix_market_header(banner: _Line, rest: Iterator[_Line]) -> _Header:
    kind = banner.text.lower().split()
    if kind[0] != _BANNER:
        raise banner.error(f"should start with %%MatrixMarket. {_PARTIAL}")
    fields = ("real", "double", "integer", "unsigned-integer", "pattern")
    if kind not in ([_BANNER, "matrix", "coordinate", field, "general"] for field in fields):
        raise banner.error(
            "should say `matrix coordinate`, then `real`, `integer` or `pattern`, and `general`. "
            'SciPy writes that with mmwrite(file, csr_matrix(counts), symmetry="general")'
        )
    line = next((line for line in rest if not line.text.startswith("%")), None)
    if line is None:
        raise Malformed(f"It ends within its header. {_PARTIAL}")
    sizes = line.text.split()
    if len(sizes) != 3 or not all(map(_WHOLE.fullmatch, sizes)):
        raise line.error(f"should be the numbers of documents, of words and of entries. {_PARTIAL}")
    documents, words, entries = map(int, sizes)
    return _Header(documents, words, entries, has_counts="pattern" not in kind)


def _entries(
    lines: Iterator[_Line], header: _Header, vocabulary_size: int | None
) -> Iterator[tuple[int, int, float]]:
    found = 0
    for line in islice(lines, header.entries):
        try:
            row, column, value = line.text.split() if header.has_counts else (*line.text.split(), "1")
            document, word, count = int(row), int(column), float(value)
        except ValueError:
            expected = "a document, a word and a count" if header.has_counts else "a document and a word"
            raise line.error(f"should be {expected}, as numbers with spaces between") from None
        if not (1 <= document <= header.documents and 1 <= word <= header.words):
            raise line.error(
                f"is outside the header's {header.documents:,} documents and {header.words:,} words, "
                "which are both numbered from 1"
            )
        _check_word(line, word, count, vocabulary_size, first_id=1)
        found += 1
        yield document, word - 1, count
    if found < header.entries:
        raise Malformed(f"It has {found:,} of the {header.entries:,} entries in its header. {_PARTIAL}")


def _by_document(entries: Iterator[tuple[int, int, float]]) -> Iterator[tuple[int, int, float]]:
    """R, and SciPy for a CSC matrix, write word by word. Only such a file has to fit in memory."""
    with tempfile.TemporaryFile() as spool:
        is_sorted, last = True, 0
        while len(batch := np.fromiter(islice(entries, _BATCH), _ENTRY)):
            is_sorted &= bool(np.all(np.diff(batch["document"], prepend=last) >= 0))
            last = batch["document"][-1]
            spool.write(batch.tobytes())
        spool.seek(0)
        if is_sorted:
            while chunk := spool.read(_BATCH * _ENTRY.itemsize):
                yield from np.frombuffer(chunk, _ENTRY).tolist()
        else:
            table = np.frombuffer(spool.read(), _ENTRY)
            order = np.argsort(table["document"], kind="stable")
            for start in range(0, len(order), _BATCH):
                yield from table[order[start : start + _BATCH]].tolist()


def _check_word(line: _Line, id: int, count: float, vocabulary_size: int | None, *, first_id: int) -> None:
    if not 0 <= id - first_id < (vocabulary_size or MAX_WORDS):
        known = (
            f"the vocabulary has {vocabulary_size:,}" if vocabulary_size else f"the limit is {MAX_WORDS:,}"
        )
        raise line.error(f"has the word {id}, but {known} words, numbered from {first_id}")
    if not 0 <= count < math.inf:
        raise line.error(f"has the count {count}, where LDA needs a finite number that is not negative")


def _document(pairs: Iterable[tuple[int, float]]) -> Document:
    """A word that is listed twice gets the sum, as it does in SciPy's and R's sparse matrices."""
    counts: dict[int, float] = {}
    for id, count in pairs:
        if count:
            counts[id] = counts.get(id, 0) + count
    return list(counts.items())
