"""The `images` format with `labels_file`: a table gives the labels, whatever folders the images are in.

An archive may hold the table before or after its images, so both are indexed and matched at the end.
"""

import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from trainshed.domain.datasets import ImageShape
from trainshed.domain.splitting import split_suggested_by
from trainshed_worker.archives import Entry
from trainshed_worker.archives.entries import MAX_DEPTH, MAX_NAME_BYTES
from trainshed_worker.archives.messages import Examples, quoted
from trainshed_worker.programs.preparation.formats.images import Held, ImagesSplit, Imaging
from trainshed_worker.programs.preparation.formats.label_table import Row, bad_table, read_table
from trainshed_worker.programs.preparation.formats.layout import (
    CONTROL_CHARACTER,
    Position,
    require_printable,
)
from trainshed_worker.programs.preparation.split import is_hidden
from trainshed_worker.programs.preparation.staging import Stage

# A path here starts with its datafile's number. An ending is a path backwards, in lower case, so that an
# index finds the paths that end in a given way. Each image has one with its extension and one without.
_SCHEMA = """
    CREATE TABLE images (
        path TEXT, place TEXT, start INTEGER, size INTEGER, width INTEGER, height INTEGER, color INTEGER,
        is_converted INTEGER, label TEXT, line INTEGER
    );
    CREATE INDEX images_by_path ON images (path);
    CREATE TABLE endings (is_stem INTEGER, ending TEXT, image INTEGER);
    CREATE INDEX endings_in_order ON endings (is_stem, ending);
    CREATE TABLE listed (source INTEGER, line INTEGER, file TEXT, label TEXT);
"""


class _Table(NamedTuple):
    folder: str
    """With a final slash."""
    place: str


class _Image(NamedTuple):
    id: int
    place: str
    label: str | None
    line: int | None


class ListedImagesSplit(ImagesSplit):
    def __init__(self, name: str, stage: Stage, imaging: Imaging) -> None:
        super().__init__(name, stage, imaging)
        self._index = stage.index
        self._index.executescript(_SCHEMA)
        self._wanted = "/".join(_parts(imaging.options.labels_file or ""))
        self._tables: list[_Table] = []
        self._datafiles = 0

    def take(self, entries: Iterable[Entry]) -> None:
        self._datafiles += 1
        for entry in entries:
            path = f"{self._datafiles}/{unicodedata.normalize('NFC', entry.path)}"
            if entry.content and path.endswith(f"/{self._wanted}") and not is_hidden(entry.path):
                rows = read_table(entry.content, entry.place, self._imaging.options)
                numbered = ((len(self._tables), *row) for row in rows)
                self._index.executemany("INSERT INTO listed VALUES (?, ?, ?, ?)", numbered)
                self._tables.append(_Table(path.removesuffix(self._wanted), entry.place))
            elif held := self._hold(entry):
                self._remember(path, entry.place, held)

    def _remember(self, path: str, place: str, held: Held) -> None:
        shape = held.shape
        fields = [
            path,
            place,
            held.start,
            held.size,
            shape.width,
            shape.height,
            shape.color,
            held.is_converted,
        ]
        id = self._index.execute(
            "INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL)", fields
        ).lastrowid
        *folders, name = path.split("/")[1:]
        for is_stem, last in enumerate([name, PurePosixPath(name).stem]):
            self._index.execute(
                "INSERT INTO endings VALUES (?, ?, ?)", [is_stem, _ending([*folders, last]), id]
            )

    def check(self) -> None:
        if not self._tables:
            ignored = " ".join(self.warnings.as_list())
            raise bad_table(
                f"The {self.place} has no file {quoted(self._wanted)}. Pack it with the images, or add it to "
                f"the split's datafiles. {ignored}".strip()
            )
        missing, unlisted = self._label_images(), Examples()
        for path, place, held, label in self._images():
            if label is None:
                unlisted.add(place)
            elif label:
                self._add(held, self._position(path, place, label), place)
        if missing.count and unlisted.count and not self.count:
            raise bad_table(
                f"No row names an image of the {self.place}. The rows name {missing}; it has {unlisted}."
            )
        if missing.count:
            self.warnings.add("Rows of the labels file name images that are missing", str(missing))
        if unlisted.count:
            self.warnings.add("Left out images that the labels file does not list", str(unlisted))
        super().check()

    def _check_labels(self, labels: object) -> None:
        """A table's label is never the folder of a split."""

    def _label_images(self) -> Examples:
        """Return the rows that name no image."""
        missing = Examples()
        for source, *fields in self._index.execute("SELECT * FROM listed ORDER BY rowid"):
            table, row = self._tables[source], Row(*fields)
            where = f"line {row.line:,} of {table.place}"
            found = self._find(table, _parts(row.file))
            if len(found) > 1:
                raise bad_table(
                    f"{quoted(row.file)} on {where} may be {found[0].place} or {found[1].place}. "
                    "Give its folder and its extension too."
                )
            if found:
                self._label(found[0], row, where)
            else:
                missing.add(f"{quoted(row.file)} on {where}")
        return missing

    def _label(self, image: _Image, row: Row, where: str) -> None:
        label = row.label
        if image.label is not None and image.label != label:
            raise bad_table(
                f"{image.place} has the label {quoted(image.label)} on line {image.line:,}, and "
                f"{quoted(label)} on {where}. An image has one label; for several, use the `files` format."
            )
        is_too_long = len(label.encode()) > MAX_NAME_BYTES
        if "/" in label or label.startswith(".") or CONTROL_CHARACTER.search(label) or is_too_long:
            raise bad_table(
                f"The label {quoted(label)} on {where} cannot be a folder's name. Keep to {MAX_NAME_BYTES} "
                "bytes, with no slash, no line break and no dot at the start."
            )
        if not label:
            self.warnings.add("Left out images whose label is empty", f"{quoted(row.file)} on {where}")
        self._index.execute(
            "UPDATE images SET label = ?, line = ? WHERE rowid = ?", [label, row.line, image.id]
        )

    def _find(self, table: _Table, parts: list[str]) -> list[_Image]:
        """At most two of the images that a row may mean, by the closest reading that gives any."""
        if not parts or len(parts) > MAX_DEPTH:
            return []
        # Where a split has several tables, each is for the images in its own folder.
        within = table.folder if len(self._tables) > 1 else ""
        found = self._at(table.folder, parts) or self._ending_in(parts, within, is_stem=False)
        found = found or self._ending_in(parts, within, is_stem=True)
        # A path from the computer that wrote the table has more folders than the archive.
        for start in range(1, len(parts)):
            found = found or self._at(table.folder, parts[start:])
        return found

    def _at(self, folder: str, parts: list[str]) -> list[_Image]:
        query = "SELECT rowid, place, label, line FROM images WHERE path = ? LIMIT 2"
        return _images_of(self._index.execute(query, [folder + "/".join(parts)]))

    def _ending_in(self, parts: list[str], within: str = "", *, is_stem: bool) -> list[_Image]:
        ending = _ending(parts)
        query = """
            SELECT image, place, label, line FROM endings CROSS JOIN images ON images.rowid = image
            WHERE is_stem = ? AND ending >= ? AND ending < ? AND substr(path, 1, ?) = ? LIMIT 2
        """
        # "0" is the character after "/".
        return _images_of(
            self._index.execute(query, [is_stem, ending, f"{ending[:-1]}0", len(within), within])
        )

    def _images(self) -> Iterator[tuple[str, str, Held, str | None]]:
        for path, place, start, size, width, height, color, is_converted, label, _ in self._index.execute(
            "SELECT * FROM images ORDER BY rowid"
        ):
            yield path, place, Held(start, size, ImageShape(width, height, bool(color)), is_converted), label

    def _position(self, path: str, place: str, label: str) -> Position:
        *folders, name = path.split("/")[1:]
        splits = [each for each in folders if split_suggested_by(each) and each != label]
        if len(self._ending_in([name], is_stem=False)) > 1:
            name = "_".join([*folders, name])  # `a/1.jpg` and `b/1.jpg` may have one label
        require_printable(name, place)
        return Position(splits[-1] if splits else None, label, name)


def _parts(path: str) -> list[str]:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return [part for part in parts if part not in ("", ".", "..")]


def _ending(parts: list[str]) -> str:
    """Without case, which Windows and macOS ignore in names."""
    return "".join(f"{part.casefold()}/" for part in reversed(parts))


def _images_of(rows: sqlite3.Cursor) -> list[_Image]:
    return list(map(_Image._make, rows))
