"""The `lines` format: UTF-8 text, with an example a line or a group of lines."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, compress, groupby
from pathlib import PurePosixPath

from trainshed.domain.datasets import LINES_FILE
from trainshed.domain.errors import JobFailure
from trainshed_worker.archives import Entry
from trainshed_worker.archives.messages import Examples
from trainshed_worker.programs.preparation.packing import Member
from trainshed_worker.programs.preparation.split import Split, SplitSpotter, is_hidden

MAX_LINE_CHARACTERS = 10_000_000

_BLANK = b"\n"
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e|copying|notice|citation|changelog)(\.\w+)?", re.IGNORECASE)
# NUL is all that gives away UTF-16 without a BOM. The surrogates stand for bytes that are not UTF-8.
NOT_TEXT = re.compile("[\0\udc80-\udcff]")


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
            lines = self._lines(entry.content, entry.place)
            self.stage.add(staged_path, entry.place, self._examples(lines, entry.place))
            joined.add(entry.place)
        if joined.count > 1:
            self.warnings.add("Several files of one archive were all read as examples", str(joined))

    def _lines(self, content: io.BufferedReader, place: str) -> Iterator[bytes]:
        """Each ends in LF, and a blank one has nothing else."""
        with io.TextIOWrapper(content, encoding="utf-8-sig", errors="surrogateescape") as text:
            for number, read in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                line = read.removesuffix("\n")
                _require_text(line, number, place)
                line = line.removeprefix("\ufeff")  # files joined with `cat` have a BOM each
                yield f"{line}\n".encode() if line.strip() else _BLANK
            if isinstance(text.newlines, tuple) and "\r" in text.newlines:
                self.warnings.add("A lone carriage return was read as the end of a line", place)

    def _examples(self, lines: Iterator[bytes], place: str) -> Iterator[bytes]:
        groups, before = 0, self.count
        for group in _groups(lines):
            groups += 1
            for line in group:
                self.count += 1
                yield line
        # Where each line stands alone, as in double-spaced text, the blank ones say nothing.
        if 1 < groups < self.count - before:
            self.warnings.add(
                "Blank lines were dropped; if they part examples of several lines, set lines.multiline", place
            )

    def members(self, wanted: Iterator[bool], folder: str = "") -> Iterator[Member]:
        lines = chain.from_iterable(map(self.stage.lines, self.stage.files(folder)))
        yield Member(LINES_FILE, self._chosen(lines, wanted))

    def _chosen(self, lines: Iterator[bytes], wanted: Iterator[bool]) -> Iterator[bytes]:
        return compress(lines, wanted)


class MultilineSplit(LinesSplit):
    """An example ends at a blank line, or with its file. Each is stored with one blank line after it."""

    unit = "examples"

    def _examples(self, lines: Iterator[bytes], place: str) -> Iterator[bytes]:
        before, total = self.count, 0
        for group in _groups(lines):
            self.count += 1
            for line in group:
                total += 1
                yield line
            yield _BLANK
        if total > 1 and self.count - before == 1:
            self.warnings.add("Files with no blank line between their lines were each one example", place)
        elif total > 1 and self.count - before == total:
            self.warnings.add("Files with a blank line after every line gave an example a line", place)

    def _chosen(self, lines: Iterator[bytes], wanted: Iterator[bool]) -> Iterator[bytes]:
        for group in compress(_groups(lines), wanted):
            yield from group
            yield _BLANK


def _groups(lines: Iterator[bytes]) -> Iterator[Iterator[bytes]]:
    """The runs of lines between blank ones. Each can be read until the next is taken."""
    return (run for is_blank, run in groupby(lines, _BLANK.__eq__) if not is_blank)


def _require_text(line: str, number: int, place: str) -> None:
    if match := NOT_TEXT.search(line):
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
