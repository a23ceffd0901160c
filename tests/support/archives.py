"""Builds datafiles for tests, as bytes, and prepares datasets from them."""

import hashlib
import io
import stat
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image

from trainshed.domain.datasets import DatasetFormat, DatasetSummary, ImageOptions, LineOptions
from trainshed.domain.errors import JobFailure
from trainshed_worker.archives import Limits
from trainshed_worker.programs.preparation.prepare import prepare
from trainshed_worker.programs.preparation.request import Request, Source

ROOMY = Limits(max_bytes=10**9, max_entries=10**5)


def tar_of(files, compression="", *, executable=(), extra=()):
    """`files` maps names to bytes, or to None for a folder. `extra` holds ready TarInfos."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as tar:
        for name, content in _pairs(files):
            member = tarfile.TarInfo(name)
            member.mode = 0o755 if name in executable else 0o644
            if content is None:
                member.type = tarfile.DIRTYPE
            else:
                member.size = len(content)
            tar.addfile(member, io.BytesIO(content or b""))
        for member in extra:
            tar.addfile(member)
    return packed.getvalue()


def zip_of(files, *, executable=(), links=(), method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in _pairs(files):
            if content is None:
                archive.mkdir(name)
                continue
            member = zipfile.ZipInfo(name)
            kind = stat.S_IFLNK if name in links else stat.S_IFREG
            member.external_attr = (kind | (0o755 if name in executable else 0o644)) << 16
            archive.writestr(member, content, method)
    return packed.getvalue()


def windows_zip_of(files, code_page):
    """As Explorer packs them: names in the computer's code page, and no flag to say so."""

    class Entry(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):  # noqa: N802
            return self.filename.encode(code_page), self.flag_bits

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            entry = Entry(name)
            entry.create_system = 0
            archive.writestr(entry, content)
    return packed.getvalue()


def image(shade=0, *, size=(8, 8), mode="L", format="PNG", **options):
    saved = io.BytesIO()
    Image.new("L", size, shade).convert(mode).save(saved, format, **options)
    return saved.getvalue()


def labelled_images(**counts):
    """`LABEL/N.png` for each label, no two of them alike (up to 256)."""
    names = [f"{label}/{number}.png" for label, count in counts.items() for number in range(count)]
    return {name: image(shade) for shade, name in enumerate(names)}


def files_in_tar(packed):
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if not member.isdir()}


@dataclass
class Prepared:
    summary: DatasetSummary
    tars: dict[str, bytes]

    def files(self, split="train"):
        return files_in_tar(self.tars[split])


def request_in(
    folder,
    format,
    splits,
    *,
    test_fraction=None,
    seed=0,
    limits=ROOMY,
    max_pixels=10**6,
    multiline=False,
    name_encoding=None,
    **images,
):
    """`splits` maps each split to its datafiles' bytes by name."""
    sources = {}
    for split, datafiles in splits.items():
        sources[split] = [
            Source(folder / hashlib.sha256(data).hexdigest(), name) for name, data in datafiles.items()
        ]
        for source in sources[split]:
            source.path.write_bytes(datafiles[source.name])
    scratch, destination = folder / "scratch", folder / "prepared"
    return Request(
        DatasetFormat(format),
        sources,
        test_fraction,
        seed,
        limits,
        scratch,
        destination,
        ImageOptions(**images),
        max_pixels,
        lines=LineOptions(multiline=multiline),
        name_encoding=name_encoding,
    )


def prepared(format, train, *, test=None, **options):
    splits = {"train": train} | ({"test": test} if test else {})
    with tempfile.TemporaryDirectory() as folder:
        request = request_in(Path(folder), format, splits, **options)
        summary = prepare(request, say=print)
        return Prepared(summary, {tar.stem: tar.read_bytes() for tar in request.destination.iterdir()})


def refusal(format, train, **options):
    with pytest.raises(JobFailure) as caught:
        prepared(format, train, **options)
    return caught.value


def _pairs(files):
    return files.items() if isinstance(files, dict) else files
