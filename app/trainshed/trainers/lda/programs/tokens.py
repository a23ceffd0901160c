"""Splits a document into words, in any script.

gensim's own tokenizer cuts a word at every combining mark, which shreds Hindi or Tamil, and takes a whole
sentence of Chinese for one word.
"""

import unicodedata
from collections.abc import Callable
from itertools import pairwise

import regex

Tokenizer = Callable[[str], list[str]]

_UNSPACED_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar")
_UNSPACED = r"[\p{L}&&[\u30fc" + "".join(rf"\p{{{script}}}" for script in _UNSPACED_SCRIPTS) + "]]"
_UNSPACED_CHARACTER = regex.compile(rf"{_UNSPACED}\p{{M}}*", regex.V1)
_UNSPACED_RUN = regex.compile(rf"((?:{_UNSPACED_CHARACTER.pattern})+)", regex.V1)
# A word has at least one letter. An apostrophe or underscore belongs to it only on the inside.
_WORD = regex.compile(r"(?<!\d)\d*+\p{L}[^\W_]*(?:['_][^\W_]+)*")


def tokenizer(pretokenized: bool) -> Tokenizer:
    return str.split if pretokenized else words_of


def words_of(document: str) -> list[str]:
    text = unicodedata.normalize("NFKC", document).lower()
    text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\N{SOFT HYPHEN}", "")
    words: list[str] = []
    for index, part in enumerate([text] if text.isascii() else _UNSPACED_RUN.split(text)):
        words += _pairs(part) if index % 2 else _WORD.findall(part)
    return words


def _pairs(run: str) -> list[str]:
    """Where no spaces mark the words, each pair of neighbouring characters stands for one."""
    characters = _UNSPACED_CHARACTER.findall(run)
    return [first + second for first, second in pairwise(characters)] or [run]
