"""The `lines` format: UTF-8 text, an example a line."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, compress
from pathlib import PurePosixPath

from trainshed.domain.datasets import LINES_FILE
from trainshed.domain.errors import JobFailure
from trainshed_worker.archives import Entry
from trainshed_worker.archives.messages import Examples
from trainshed_worker.programs.preparation.packing import Member
from trainshed_worker.programs.preparation.split import Split, SplitSpotter, is_hidden

MAX_LINE_CHARACTERS = 10_000_000

_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|copying|notice|citation|changelog)(\.\w+)?", re.IGNORECASE)
# NUL is all that gives away UTF-16 without a BOM. The surrogates stand for bytes that are not UTF-8.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class LinesSplit(Split):
    unit = "lines"
    _datafiles = 0

    def take(self, entries: Iterable[Entry]) -> None:
        self._datafiles += 1
        splits = SplitSpotter()
        joined = Examples()
        for entry in entries:
            if entry.content is None:
                continue
            path = PurePosixPath(entry.path)
            if entry.in_archive and (is_hidden(entry.path) or _DOCUMENTATION.fullmatch(path.name)):
                self.warnings.add("Ignored hidden files and documentation", entry.place)
                continue
            splits.refuse_a_second(path, entry.place)
            if path.suffix.lower() in (".csv", ".tsv"):
                self.warnings.add("Every line of a table counts as an example, a header too", entry.place)
            # The prefix keeps datafiles in the request's order; within one, files go by name.
            staged_path = f"{self._datafiles:09}/{entry.path}"
            self.stage.add(staged_path, entry.place, self._examples(entry.content, entry.place))
            joined.add(entry.place)
        if joined.count > 1:
            self.warnings.add("Several files of one archive were all read as examples", str(joined))

    def _examples(self, content: io.BufferedReader, place: str) -> Iterator[bytes]:
        with io.TextIOWrapper(content, encoding="utf-8-sig", errors="surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                example = line.removesuffix("\n")
                _require_text(example, number, place)
                example = example.removeprefix("\ufeff")  # files joined with `cat` have a BOM each
                if example.strip():
                    self.count += 1
                    yield f"{example}\n".encode()
            if isinstance(text.newlines, tuple) and "\r" in text.newlines:
                self.warnings.add("A lone carriage return was read as the end of a line", place)

    def members(self, wanted: Iterator[bool], folder: str = "") -> Iterator[Member]:
        lines = chain.from_iterable(map(self.stage.lines, self.stage.files(folder)))
        yield Member(LINES_FILE, compress(lines, wanted))


def _require_text(line: str, number: int, place: str) -> None:
    if match := _NOT_TEXT.search(line):
        raise JobFailure(
            "not_utf8",
            f"Line {number} of {place} is not UTF-8 text: it has the byte 0x{ord(match[0]) & 0xFF:02X} "
            f"in column {match.start() + 1}. If it is UTF-16, Windows-1252 or the like, save it as UTF-8; "
            "if it is no text, use the `files` format.",
        )
    if len(line) > MAX_LINE_CHARACTERS:
        raise JobFailure(
            "line_too_long",
            f"Line {number} of {place} is over {MAX_LINE_CHARACTERS:,} characters long. "
            "Put an example on each line, or use the `files` format.",
        )
