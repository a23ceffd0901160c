"""Finds the HDF5 files that a layer reads, and checks what Caffe would abort on later or never notice."""

import operator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import reduce
from pathlib import Path, PurePosixPath
from typing import Dict, List, NamedTuple, Sequence, Set, Tuple

from . import finding, hdf5
from .finding import Finder, listed, shown
from .records import Unreadable
from .task import DatasetError, Feed, report_labels

_MAX_LIST_BYTES = 16 * 1024 * 1024
_MAX_VALUES = 2**31 - 1

_Shape = Tuple[int, ...]


class Staged(NamedTuple):
    records: int
    # Of one example, by top.
    shapes: Dict[str, _Shape]


def locate(feed: Feed, *, is_alone: bool) -> Path:
    """The list of files that the layer's `source` names, or one HDF5 file that stands for a list."""
    files = list(finding.files_in(feed.split))
    found = Finder(files).closest(feed.named)
    if len(found) > 1:
        raise DatasetError(f"the source {feed.named!r:.200} could be any of {listed(found)}. Keep one.")
    if found:
        return found[0]
    arrays = list(filter(hdf5.is_hdf5, files))
    if is_alone and len(arrays) == 1:
        return arrays[0]
    held = f"Its HDF5 files are {listed(arrays)}" if arrays else "It has no HDF5 file either"
    raise DatasetError(
        f'the split {feed.split} lacks {feed.named!r:.200}, the list of files that layer "{feed.layer_name}" '
        f"reads. {held}. Upload the list with the files that it names, one a line."
    )


def stage(feed: Feed, source: Path, tops: Sequence[str]) -> Staged:
    files = [source] if hdf5.is_hdf5(source) else _listed_in(source, feed.split)
    rows, example_shapes = 0, None
    labels: Dict[str, Set[int]] = {top: set() for top in feed.label_tops}
    # A damaged file may crash the library.
    with ProcessPoolExecutor(max_workers=1) as child:
        for file in files:
            try:
                shapes, found = child.submit(_scan, file, tops, feed.label_tops).result()
            except Unreadable as error:
                raise DatasetError(f"{shown(file)} {error}.") from None
            except BrokenProcessPool:
                raise DatasetError(f"{shown(file)} is damaged, or too large for the job's memory.") from None
            own = [shape[1:] for shape in shapes]
            example_shapes = example_shapes or own
            # Caffe sizes its blobs by the first file, and copies from the others without looking.
            if own != example_shapes:
                raise DatasetError(
                    f"the examples of {shown(file)} have other shapes than those of {shown(files[0])}: "
                    f"{_sizes(tops, own)} against {_sizes(tops, example_shapes)}."
                )
            rows += shapes[0][0]
            for top, values in found.items():
                labels[top].update(values)
    for top, values in labels.items():
        report_labels(feed.net_file, top, values)

    # Caffe splits its list at white space, so it gets links with plain names.
    folder = Path(f"{feed.source}.files")
    folder.mkdir()
    links = [folder / f"{number}.h5" for number in range(len(files))]
    for number, link in enumerate(links):
        link.symlink_to(files[number].resolve())
    Path(feed.source).write_text("".join(f"{link}\n" for link in links))
    assert example_shapes is not None
    return Staged(rows, {top: example_shapes[index] for index, top in enumerate(tops)})


def _listed_in(source: Path, split: str) -> List[Path]:
    try:
        with source.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_LIST_BYTES + 1)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text or len(text) > _MAX_LIST_BYTES or not text.strip():
        raise DatasetError(f"{shown(source)} should be UTF-8 text that names HDF5 files, one a line.")
    finder = Finder(finding.files_in(split))
    names = [name for line in text.split("\n") for name in _names_in(line.strip())]
    found = {}
    for name in names:
        matches = finder.closest(name)
        matches = [path for path in matches if path.parent == source.parent] or matches
        if len(matches) != 1:
            cause = f"could be any of {listed(matches)}" if matches else f"is not in the split {split}"
            raise DatasetError(f"{shown(source)} names {name!r:.200}, which {cause}.")
        found[name] = matches[0]
    finding.require_distinct(found)
    return [found[name] for name in names]


def _names_in(line: str) -> List[str]:
    """Caffe ends a name at any white space. Here that may also be part of one, before its suffix."""
    words, suffix = line.split(), PurePosixPath(line).suffix
    return [line] if line and not any(word.endswith(suffix) for word in words[:-1]) else words


def _scan(file: Path, tops: Sequence[str], label_tops: List[str]) -> Tuple[List[_Shape], Dict[str, Set[int]]]:
    shapes = [hdf5.shape_of(file, top) for top in tops]
    sizes = [reduce(operator.mul, shape, 1) for shape in shapes]
    if not (all(shapes) and all(sizes)):
        raise Unreadable(f"has a dataset with no rows: {_sizes(tops, shapes)}")
    if len({shape[0] for shape in shapes}) > 1:
        raise Unreadable(f"needs a row for each example in every dataset, and has {_sizes(tops, shapes)}")
    if max(sizes) > _MAX_VALUES:
        raise Unreadable(f"has a dataset of over {_MAX_VALUES:,} values, Caffe's limit. Split it into files")
    return shapes, {top: _labels(file, top) for top in label_tops}


def _labels(file: Path, top: str) -> Set[int]:
    import numpy

    values = numpy.unique(hdf5.read(file, top).round())
    if not numpy.isfinite(values).all():
        raise Unreadable(f"has NaN or infinity among the labels in {top!r}")
    return {*map(int, values[:2]), *map(int, values[-2:])}


def _sizes(tops: Sequence[str], shapes: Sequence[_Shape]) -> str:
    return ", ".join(f"{top} {list(shapes[index])}" for index, top in enumerate(tops))
