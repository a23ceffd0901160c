"""Finds the database in a split, makes it usable from a read-only mount, and reports its labels."""

import io
import os
import shutil
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, Optional, Set, Tuple

from google.protobuf.message import DecodeError

from . import messages, records
from .task import DATA_LINK, LABELS_FOUND, DatasetError, Feed, Shape

_READERS = {"LMDB": records.lmdb_values, "LEVELDB": records.leveldb_values}


class Staged(NamedTuple):
    backend: str
    records: int
    first: bytes


def stage(feed: Feed) -> Staged:
    folder, backend = _find(feed.split)
    _mirror(folder, Path(feed.source))
    try:
        # LMDB maps its file into memory, so one that was cut short kills the process that reads it.
        with ProcessPoolExecutor(max_workers=1) as child:
            count, labels, first = child.submit(_scan, feed.source, backend).result()
    except (records.Unreadable, BrokenProcessPool) as error:
        cause = error if isinstance(error, records.Unreadable) else "it may have been cut short"
        raise DatasetError(f"the database {_shown(folder)} is damaged ({cause}). Upload it again.") from None
    except DecodeError:
        raise DatasetError(f"the database {_shown(folder)} has a record that is no Caffe Datum.") from None
    if not count:
        raise DatasetError(f"the database {_shown(folder)} is empty.")
    # Two from each end, since a layer may ignore one.
    ordered = sorted(labels)
    ends = sorted({*ordered[:2], *ordered[-2:]})
    print(f"{LABELS_FOUND}{feed.net_file}:", *ends, file=sys.stderr, flush=True)

    net = messages.read(feed.net_file, messages.caffe_pb2.NetParameter())
    options = messages.data_options(net)
    options.backend = options.DB.Value(backend)
    messages.write(feed.net_file, net)
    return Staged(backend, count, first)


def image_shape(feed: Feed, record: bytes) -> Optional[Shape]:
    """What to make of an image so that the net takes it for such a record. None if no image could be one."""
    datum = messages.caffe_pb2.Datum.FromString(record)
    if not datum.encoded:
        is_image = datum.data and datum.channels in (1, 3)
        return Shape(datum.channels, datum.height, datum.width) if is_image else None
    from PIL import Image

    layer = messages.data_layer(messages.read(feed.net_file, messages.caffe_pb2.NetParameter()))
    try:
        image = Image.open(io.BytesIO(datum.data))
    except OSError:
        return None
    transform = layer.transform_param
    is_grey = transform.force_gray or (not transform.force_color and Image.getmodebase(image.mode) == "L")
    return Shape(1 if is_grey else 3, image.height, image.width)


def _find(split: str) -> Tuple[Path, str]:
    found = []
    for folder, _, names in os.walk(f"{DATA_LINK}/{split}"):
        if "data.mdb" in names:
            found.append((Path(folder), "LMDB"))
        elif "CURRENT" in names and any(name.startswith("MANIFEST-") for name in names):
            found.append((Path(folder), "LEVELDB"))
    if not found:
        raise DatasetError(
            f"the split {split} has no LMDB (data.mdb) and no LevelDB (CURRENT, MANIFEST-*). "
            "For a folder of images a label, create the dataset with the format `images`."
        )
    if len(found) > 1:
        examples = ", ".join(sorted(_shown(folder) for folder, _ in found)[:3])
        raise DatasetError(f"the split {split} has {len(found)} databases ({examples}). Give each split one.")
    return found[0]


def _mirror(folder: Path, mirror: Path) -> None:
    """Both kinds take a lock, and LevelDB writes a log. Neither changes its big files, so links will do."""
    mirror.mkdir()
    for file in folder.iterdir():
        if file.name == "data.mdb" or file.suffix in (".ldb", ".sst"):
            (mirror / file.name).symlink_to(file.resolve())
        elif file.name == "CURRENT" or file.name.startswith("MANIFEST-") or file.suffix == ".log":
            shutil.copyfile(file, mirror / file.name)


def _scan(folder: str, backend: str) -> Tuple[int, Set[int], bytes]:
    datum = messages.caffe_pb2.Datum()
    count, labels, first = 0, set(), b""
    for value in _READERS[backend](folder):
        datum.ParseFromString(value)
        if not (datum.channels or datum.encoded):
            raise DecodeError
        labels.add(datum.label)
        count += 1
        first = first or value
    return count, labels, first


def _shown(folder: Path) -> str:
    return repr(os.fsencode(folder.relative_to(DATA_LINK)).decode(errors="replace"))
