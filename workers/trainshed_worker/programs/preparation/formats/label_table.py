"""Reads a table of images and their labels, as a spreadsheet or a script saves it.

The table may have a title, a header or neither, and any of the usual delimiters. So its first rows are
searched for the column of files, and that row's delimiter is the table's.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from trainshed.domain.datasets import ImageOptions
from trainshed.domain.errors import JobFailure
from trainshed_worker.archives.messages import quoted
from trainshed_worker.programs.preparation.formats.images import IMAGE_NAME
from trainshed_worker.programs.preparation.formats.lines import NOT_TEXT

MAX_ROW_CHARACTERS = 100_000

_HEAD_LINES = 100
_DELIMITERS = "\t;,|"
_MOST_NAMED_COLUMNS = 20
# For names without an extension. The headers are as `_plain` gives them, and the likelier come first.
_FILE_HEADERS = (
    re.compile(r"(file|image|img|picture|photo)(file)?(name|path|id)?|fname|path"),
    re.compile("id|name"),
)
_LABEL_HEADER = re.compile(r"(label|class|category|target)(s|name)?")

Cells = list[str]


class Row(NamedTuple):
    line: int
    file: str
    label: str


class _Start(NamedTuple):
    """Where the rows of images begin."""

    row: int
    file_column: int


def bad_table(message: str) -> JobFailure:
    return JobFailure("bad_labels_file", message)


def read_table(content: io.BufferedReader, place: str, options: ImageOptions) -> Iterator[Row]:
    lines = _lines(content, place)
    head = list(islice(lines, _HEAD_LINES))
    delimiter, rows, start = _find_start(head, place, options.file_column)
    above, below = rows[: start.row], rows[start.row :]
    header, label_column = _find_label_column(above, below, start.file_column, place, options.label_column)
    width = len(header or below[0])
    for line, cells in islice(_rows(chain(head, lines), delimiter, place), start.row, None):
        if any(cells[width:]):
            raise bad_table(
                f"Line {line:,} of {place} has more than the table's {width} columns. "
                f"Give each column a header, and put quotes round a value that holds a {delimiter!r}."
            )
        if cells != header:  # which tables that were joined have again
            padded = cells + [""] * width
            yield Row(line, padded[start.file_column], padded[label_column])


def _lines(content: io.BufferedReader, place: str) -> Iterator[str]:
    with io.TextIOWrapper(content, encoding="utf-8-sig", errors="surrogateescape") as text:
        for number, line in enumerate(iter(partial(text.readline, MAX_ROW_CHARACTERS + 1), ""), 1):
            if NOT_TEXT.search(line):
                raise JobFailure(
                    "not_utf8", f"Line {number:,} of {place} is not UTF-8 text. Save the table as CSV UTF-8."
                )
            if len(line) > MAX_ROW_CHARACTERS:
                raise bad_table(f"Line {number:,} of {place} is over {MAX_ROW_CHARACTERS:,} characters long.")
            yield line.removeprefix("\ufeff")


def _rows(lines: Iterable[str], delimiter: str, place: str) -> Iterator[tuple[int, Cells]]:
    """Those that are not empty, each with its last line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for read in reader:
            if any(cells := [unicodedata.normalize("NFC", cell.strip()) for cell in read]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise bad_table(
            f"Line {reader.line_num:,} of {place} is no CSV ({error}). Is a quote left open?"
        ) from None


def _find_start(head: Sequence[str], place: str, wanted: str | None) -> tuple[str, list[Cells], _Start]:
    """The delimiter, the first rows as it parts them, and the start among those."""
    finders = [partial(_below_header, re.compile(re.escape(_plain(wanted))))] if wanted else [_at_first_image]
    finders += [] if wanted else [partial(_below_header, header) for header in _FILE_HEADERS]
    # Spaces, as in Caffe's lists, come last: a title has them too.
    for delimiters in (_DELIMITERS, " "):
        readings = {each: [cells for _, cells in _rows(head, each, place)] for each in delimiters}
        for find in finders:
            starts = {each: start for each, rows in readings.items() if (start := find(rows, place))}
            if starts:
                delimiter = min(starts, key=lambda each: starts[each].row)
                return delimiter, readings[delimiter], starts[delimiter]
    first = next((line.strip() for line in head if line.strip()), None)
    if first is None:
        raise bad_table(f"{place} is empty.")
    fault = f"no column {quoted(wanted)}" if wanted else "no column that is plainly one of image files"
    raise bad_table(
        f"{place} has {fault}, beside one of labels: it starts with {quoted(first)}. "
        "Set images.file_column to the header of the files."
    )


def _at_first_image(rows: Sequence[Cells], place: str) -> _Start | None:
    for number, cells in enumerate(rows):
        if len(cells) > 1 and (found := [at for at, cell in enumerate(cells) if IMAGE_NAME.search(cell)]):
            return _Start(number, _only(found, cells, place, "file"))
    return None


def _below_header(header: re.Pattern[str], rows: Sequence[Cells], place: str) -> _Start | None:
    for number, cells in enumerate(rows):
        if sum(map(bool, cells)) > 1 and (found := _headed(header, cells)):
            return _Start(number + 1, _only(found, cells, place, "file"))
    return None


def _find_label_column(
    above: Sequence[Cells], below: Sequence[Cells], file_column: int, place: str, wanted: str | None
) -> tuple[Cells, int]:
    """The header, which is empty if there is none, and the column's place in it."""
    headers = [cells for cells in reversed(above) if sum(map(bool, cells)) > 1]
    for cells in headers:
        found = _headed(re.compile(re.escape(_plain(wanted))) if wanted else _LABEL_HEADER, cells)
        if found := [at for at in found if at != file_column]:
            return cells, _only(found, cells, place, "label")
    header = headers[0] if headers else []
    if wanted:
        known = f"its header has {_listed(header)}" if header else "it has no header"
        raise bad_table(f"{place} has no column {quoted(wanted)} for images.label_column: {known}.")
    # A column with no header is no candidate: pandas and R put the rows' numbers in one.
    filled = {at for cells in ([header] if header else below) for at, cell in enumerate(cells) if cell}
    if not (others := sorted(filled - {file_column})):
        raise bad_table(f"{place} has no column of labels beside that of the files.")
    return header, _only(others, header or max(below, key=len), place, "label")


def _headed(header: re.Pattern[str], cells: Cells) -> list[int]:
    return [at for at, cell in enumerate(cells) if cell and header.fullmatch(_plain(cell))]


def _only(columns: Sequence[int], cells: Cells, place: str, kind: str) -> int:
    if len(columns) > 1:
        listed = _listed([cells[at] for at in columns])
        raise bad_table(
            f"{place} has several columns that may hold the {kind}s: {listed}. "
            f"Give each a header of its own, and set images.{kind}_column to the right one."
        )
    return columns[0]


def _plain(header: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", header).casefold())


def _listed(cells: Cells) -> str:
    return ", ".join(map(quoted, cells[:_MOST_NAMED_COLUMNS]))
