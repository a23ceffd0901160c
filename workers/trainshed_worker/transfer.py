"""Moves whole files between the blob store and a rank's directory."""

import hashlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from trainshed.domain.errors import JobFailure
from trainshed.services import blobs
from trainshed.services.backend import Backend
from trainshed.services.blobs import Blob
from trainshed.services.leases import Superseded
from trainshed_worker.control import Control
from trainshed_worker.job_files import Fingerprint, JobFile, open_inside

_PIECE_BYTES = 1024 * 1024
_PARALLEL_UPLOADS = 4


def download(backend: Backend, control: Control, blob: Blob, target: Path) -> Path:
    """After an outage it goes on from where it was."""
    digest = hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as file:

        def fetch_the_rest() -> None:
            with closing(blobs.read(backend, blob, file.tell())) as pieces:
                for piece in pieces:
                    control.check()
                    digest.update(piece)
                    file.write(piece)

        control.persist_unless_stopped(fetch_the_rest)
    if digest.hexdigest() != blob.sha256:
        raise JobFailure("blob_corrupt", f"The stored blob {blob.key} no longer matches its SHA-256.")
    return target


def upload(
    backend: Backend,
    control: Control,
    boundary: Path,
    files: Mapping[str, JobFile],
    stored: dict[Fingerprint, Blob],
) -> dict[str, Blob]:
    """Return a blob for each name. Files in `stored` are not sent again, and those sent are added to it."""
    unsent = {file.fingerprint: file for file in files.values() if file.fingerprint not in stored}

    def pieces(file: JobFile) -> Iterator[bytes]:
        with open_inside(boundary, file.path) as source:
            while piece := source.read(_PIECE_BYTES):
                if control.superseded.is_set():
                    raise Superseded
                yield piece

    def send(file: JobFile, key: str) -> None:
        stored[file.fingerprint] = blobs.write(backend, key, pieces(file))

    if unsent:
        keys = blobs.reserve(backend, "artifacts", len(unsent), by=control.claim.rank)
        with ThreadPoolExecutor(_PARALLEL_UPLOADS) as pool:
            list(pool.map(send, unsent.values(), keys))
    return {name: stored[file.fingerprint] for name, file in files.items()}
