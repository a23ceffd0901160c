"""Moves whole files between the blob store and a rank's directory."""

import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from trainshed.control_plane.protocol import Content
from trainshed.domain.blobs import Blob
from trainshed.domain.errors import JobFailure
from trainshed_worker.link.rank_state import Control
from trainshed_worker.machine.job_files import Fingerprint, JobFile, open_inside

_PIECE_BYTES = 1024 * 1024
_PARALLEL_UPLOADS = 4


def download(control: Control, blob: Blob, target: Path) -> Path:
    """After an outage it goes on from where it was."""
    digest = hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:

        def fetch_the_rest() -> None:
            with closing(control.read_blob(blob, file.tell())) as pieces:
                for piece in pieces:
                    control.check()
                    digest.update(piece)
                    file.write(piece)

        control.retry_during_outage(fetch_the_rest, grace_seconds=0)
    if digest.hexdigest() != blob.sha256:
        raise JobFailure("blob_corrupt", f"The stored blob {blob.key} no longer matches its SHA-256.")
    return target


def content_of(control: Control, boundary: Path, file: JobFile) -> Content:
    def read_from(start: int) -> Iterator[bytes]:
        with open_inside(boundary, file.path) as source:
            source.seek(start)
            while piece := source.read(_PIECE_BYTES):
                control.require_ours()
                yield piece

    return Content("artifacts", read_from, identity=file.fingerprint)


def upload(
    control: Control,
    boundary: Path,
    files: Mapping[str, JobFile],
    stored: dict[Fingerprint, Blob],
) -> dict[str, Blob]:
    """Return a blob for each name. Files in `stored` are not sent again, and those sent are added to it."""

    def is_stored(file: JobFile) -> bool:
        # A fingerprint can miss a change, so it only says which blob is worth comparing.
        if (blob := stored.get(file.fingerprint)) is None:
            return False
        with open_inside(boundary, file.path) as source:
            return hashlib.file_digest(source, "sha256").hexdigest() == blob.sha256

    def send(file: JobFile) -> None:
        if not is_stored(file):
            stored[file.fingerprint] = control.write_blob(content_of(control, boundary, file))

    with ThreadPoolExecutor(_PARALLEL_UPLOADS) as pool:
        list(pool.map(send, {file.fingerprint: file for file in files.values()}.values()))
    return {name: stored[file.fingerprint] for name, file in files.items()}
