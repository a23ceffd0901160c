"""Reads a dictionary as text: a word a line, or `ID<tab>WORD<tab>DOCUMENTS` as gensim writes it."""

import io
import re

_ENTRY = re.compile(r"([0-9]{1,18})\t([^\t]+)\t[0-9]+")


def parse(text: str, *, names_ids: bool = False) -> list[str]:
    """Return the words in the order of their ids, or raise ValueError.

    With `names_ids` a corpus of counts refers to each word by its line, so no line may be passed over.
    """
    stripped = (line.strip() for line in io.StringIO(text, newline=None))
    lines = {number: line for number, line in enumerate(stripped, 1) if line}
    if not lines:
        raise ValueError("it has no words")
    if any("\t" in line for line in lines.values()):
        return _by_id(lines)
    if names_ids:
        return _by_line(lines)
    for number, line in lines.items():
        if len(line.split()) > 1 or "\0" in line:
            raise ValueError(f"line {number} is not one word: {line[:60]!r}")
    return list(dict.fromkeys(lines.values()))


def _by_line(lines: dict[int, str]) -> list[str]:
    line_of: dict[str, int] = {}
    for expected, (number, word) in enumerate(lines.items(), 1):
        if number != expected:
            raise ValueError(f"line {expected} is blank, which leaves the ids of the words after it in doubt")
        if "\0" in word:
            raise ValueError(f"line {number} is not UTF-8 text: {word[:60]!r}")
        if line_of.setdefault(word, number) != number:
            raise ValueError(f"lines {line_of[word]} and {number} are both {word[:60]!r}; rename one of them")
    return list(line_of)


def _by_id(lines: dict[int, str]) -> list[str]:
    first = min(lines)
    words: dict[int, str] = {}
    seen: set[str] = set()
    for number, line in lines.items():
        if number == first and line.isdigit():  # the number of documents
            continue
        entry = _ENTRY.fullmatch(line)
        if entry is None:
            raise ValueError(f"line {number} is not an id, a word and a count, between tabs: {line[:60]!r}")
        id, word = int(entry[1]), entry[2]
        if id in words or word in seen:
            raise ValueError(f"line {number} repeats an earlier id or word: {line[:60]!r}")
        words[id] = word
        seen.add(word)
    if max(words) >= len(words):
        missing = next(id for id in range(len(words)) if id not in words)
        raise ValueError(f"no word has the id {missing}; call `compactify()` before saving")
    return [words[id] for id in range(len(words))]
