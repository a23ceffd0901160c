"""Internal. Files on their way up and down, in pieces, and checked against their SHA-256."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from trainshed.client.documents import Artifact
from trainshed.client.errors import ClientError
from trainshed.client.transport import Transport

_CHUNK_BYTES = 1024**2


class FileContent:
    def __init__(self, path: Path) -> None:
        self._path = path

    def __iter__(self) -> Iterator[bytes]:
        with self._path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk


class UploadBody:
    """Starts afresh for each try, and remembers the digest of the last."""

    def __init__(self, name: str, content: Iterable[bytes], size: int | None) -> None:
        self._name, self._content, self._size = name, content, size
        self._is_spent = False
        self.digest = hashlib.sha256()

    def __iter__(self) -> Iterator[bytes]:
        if self._is_spent:
            message = (
                f"The upload of {self._name} broke off, and a generator or an open file cannot be read "
                "a second time. Upload it afresh, or pass a path to `upload`, which tries again by itself."
            )
            raise ClientError(message, code="content_spent")
        self._is_spent = isinstance(self._content, Iterator)
        self.digest, sent, held = hashlib.sha256(), 0, b""
        # The last piece is held back until the size is known to be right, so a wrong one stores nothing.
        for chunk in filter(None, self._content):
            sent += len(chunk)
            if self._size is not None and sent > self._size:
                break
            self.digest.update(chunk)
            yield held
            held = chunk
        if self._size not in (None, sent):
            message = f"{self._name} changed size during its upload. Try again once it is still."
            raise ClientError(message, code="content_changed")
        yield held


def download(transport: Transport, route: str, artifact: Artifact, folder: Path) -> Path:
    target = _inside(folder, artifact.path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        if _receive(transport, route, artifact.size, partial) != artifact.sha256:
            message = (
                f"{artifact.path} arrived damaged: its SHA-256 is not the listed one. Download it again."
            )
            raise ClientError(message, code="checksum_mismatch")
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _inside(folder: Path, path: str) -> Path:
    if "\0" not in path and not {"", ".", ".."}.intersection(path.split("/")):
        target = folder / path
        if target.parent.resolve().is_relative_to(folder.resolve()):
            return target
    raise ClientError(f"The artifact {path!r} would land outside {folder}.", code="unsafe_path")


def _receive(transport: Transport, route: str, size: int, path: Path) -> str:
    digest, retries, furthest = hashlib.sha256(), transport.retries(), 0
    with path.open("xb") as file:
        while file.tell() < size:
            headers = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
            with retries.absorbing(), transport.stream(route, headers=headers) as response:
                if response.status_code != 206:  # a proxy may drop the Range
                    digest = hashlib.sha256()
                    file.truncate(file.seek(0))
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    digest.update(chunk)
                    if file.tell() > furthest:
                        furthest = file.tell()
                        retries.reset()
                break
    return digest.hexdigest()
