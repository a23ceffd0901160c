"""Where datafiles, logs, checkpoints and models live: S3 or a directory."""

from pathlib import Path
from urllib.parse import unquote, urlsplit

from trainshed.domain.errors import TrainshedError
from trainshed.store.blobs.directory import DirectoryStore
from trainshed.store.blobs.protocol import BlobStore, BlobWriter

__all__ = ["BlobStore", "BlobWriter", "DirectoryStore", "open_store"]


def open_store(url: str) -> BlobStore:
    parts = urlsplit(url)
    if parts.scheme == "s3" and parts.netloc:
        from trainshed.store.blobs.s3 import S3Store  # boto3 costs time and memory that a directory need not

        return S3Store(parts.netloc, parts.path.strip("/"))
    if parts.scheme == "file" and not parts.netloc:
        return DirectoryStore(Path(unquote(parts.path)))
    if not parts.scheme:
        return DirectoryStore(Path(url).expanduser().resolve())
    raise TrainshedError("TRAINSHED_BLOB_URL should be s3://BUCKET/PREFIX or the path of a directory")
