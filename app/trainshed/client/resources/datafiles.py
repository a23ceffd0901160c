import os
from collections.abc import Iterable
from pathlib import Path

from trainshed.client.documents.data import Datafile
from trainshed.client.errors import ClientError
from trainshed.client.resources.base import Body, Logged
from trainshed.client.transfers import FileContent, OnProgress, UploadBody, destination, download, inside


class Datafiles(Logged[Datafile]):
    _name, _document = "datafiles", Datafile

    def upload(
        self,
        path: str | os.PathLike[str],
        /,
        *,
        name: str | None = None,
        visibility: str | None = None,
        progress: OnProgress | None = None,
    ) -> Datafile:
        file = Path(path)
        return self.upload_chunks(
            FileContent(file),
            name=name or file.name,
            size=file.stat().st_size,
            visibility=visibility,
            progress=progress,
        )

    def upload_chunks(
        self,
        chunks: Iterable[bytes],
        /,
        *,
        name: str,
        size: int | None = None,
        visibility: str | None = None,
        progress: OnProgress | None = None,
    ) -> Datafile:
        """With `size`, the server can refuse too much at once.

        A retry iterates over `chunks` again, so an iterator, such as a generator or a file, gets one try.
        """
        body = UploadBody(name, chunks, size, progress)
        query = {"name": name, "visibility": visibility}
        datafile = self._transport.upload(Datafile, self._route(), query, body, size)
        if datafile.sha256 != body.digest.hexdigest():
            self.delete(datafile.id)
            raise ClientError(f"{name} arrived damaged. Upload it again.", code="checksum_mismatch")
        return datafile

    def import_url(self, request: Body, /, *, idempotency_key: str | None = None) -> Datafile:
        """Have a worker fetch the request's `url`. The datafile is `pending` until then."""
        return self._transport.create(Datafile, self._route("imports"), request, idempotency_key)

    def download(
        self, id: str, target: str | os.PathLike[str], /, *, progress: OnProgress | None = None
    ) -> Path:
        """Save it as `target`, or under its own name if that is a folder, once its SHA-256 is right."""
        datafile, path = self.get(id), destination(target)
        if path.is_dir():
            path = inside(path, datafile.name or datafile.id)
        return download(self._transport, self._route(id, "content"), path, datafile.sha256, progress)
