"""Finds a layer's database in a split, makes it usable from a read-only mount, and reports its labels."""

import io
import shutil
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, Optional, Set, Tuple

from google.protobuf.message import DecodeError

from . import messages, records
from .finding import Finder, files_in, listed, shown
from .task import DatasetError, Feed, Shape, report_labels

_READERS = {"LMDB": records.lmdb_values, "LEVELDB": records.leveldb_values}


class Staged(NamedTuple):
    backend: str
    records: int
    first: bytes


def locate(feed: Feed, *, is_alone: bool) -> Path:
    """The one that the layer's `source` names. A net's only source takes a split's only one, by any name."""
    folders = {file.parent for file in files_in(feed.split) if file.name in ("data.mdb", "CURRENT")}
    held = list(filter(_backend, folders))
    if not held:
        raise DatasetError(
            f"the split {feed.split} has no LMDB (data.mdb) and no LevelDB (CURRENT, MANIFEST-*). "
            "For a folder of images a label, create the dataset with the format `images`."
        )
    found = held if is_alone and len(held) == 1 else Finder(held).closest(feed.named)
    if len(found) != 1:
        raise DatasetError(
            f"the split {feed.split} has {len(held)} database{'s' * (len(held) > 1)} ({listed(held)}), and "
            f"{len(found) or 'none'} of them can be {feed.named!r:.200}, "
            f'which layer "{feed.layer_name}" reads. '
            "Upload a folder that holds each database under the name in its layer's `source`."
        )
    return found[0]


def stage(feed: Feed, folder: Path) -> Staged:
    backend = _backend(folder)
    assert backend is not None
    _mirror(folder, Path(feed.source))
    try:
        # LMDB maps its file into memory, so one that was cut short kills the process that reads it.
        with ProcessPoolExecutor(max_workers=1) as child:
            count, labels, first = child.submit(_scan, feed.source, backend).result()
    except (records.Unreadable, BrokenProcessPool) as error:
        cause = error if isinstance(error, records.Unreadable) else "it may have been cut short"
        raise DatasetError(f"the database {shown(folder)} is damaged ({cause}). Upload it again.") from None
    except DecodeError:
        raise DatasetError(f"the database {shown(folder)} has a record that is no Caffe Datum.") from None
    if not count:
        raise DatasetError(f"the database {shown(folder)} is empty.")
    net = messages.read_net(feed.net_file)
    layer = net.layer[feed.layer]
    for top in layer.top[1:]:
        report_labels(feed.net_file, top, labels)
    options = layer.data_param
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

    layer = messages.read_net(feed.net_file).layer[feed.layer]
    try:
        image = Image.open(io.BytesIO(datum.data))
    except OSError:
        return None
    transform = layer.transform_param
    is_grey = transform.force_gray or (not transform.force_color and Image.getmodebase(image.mode) == "L")
    return Shape(1 if is_grey else 3, image.height, image.width)


def _backend(folder: Path) -> Optional[str]:
    if (folder / "data.mdb").exists():
        return "LMDB"
    return "LEVELDB" if any(folder.glob("MANIFEST-*")) else None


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
