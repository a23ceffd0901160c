"""A request's body as a datafile's bytes: raw, or the one file of a form."""

from collections.abc import AsyncIterator

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from trainshed.api.http.problems import field_errors
from trainshed.domain.errors import InvalidInput
from trainshed.schemas.datafiles import Datafile, UploadQuery
from trainshed.services.common.backend import Backend
from trainshed.services.common.idempotency import Once
from trainshed.services.data import datafiles

_BATCH_BYTES = 1024 * 1024
_MAX_FORM_HEADER_BYTES = 16 * 1024


async def receive(backend: Backend, once: Once, query: UploadQuery, request: Request) -> Datafile:
    kind, options = parse_options_header(request.headers.get("content-type"))
    form = (
        _OneFileForm(options[b"boundary"])
        if kind == b"multipart/form-data" and b"boundary" in options
        else None
    )
    announced = int(request.headers.get("content-length", 0))
    least_size = max(0, announced - _MAX_FORM_HEADER_BYTES) if form else announced
    upload = await run_in_threadpool(datafiles.DatafileUpload, backend, once, least_size)
    try:
        batch = bytearray()
        async for piece in form.content(request.stream()) if form else request.stream():
            batch += piece
            if len(batch) >= _BATCH_BYTES:
                await run_in_threadpool(upload.write, bytes(batch))
                batch.clear()
        await run_in_threadpool(upload.write, bytes(batch))
        if form and query.name is None:
            query = form.named(query)
        return await run_in_threadpool(upload.finish, query)
    except Exception:
        await run_in_threadpool(upload.abort)
        raise


class _OneFileForm:
    """Starlette's own form parser would spool the whole file to disk first."""

    def __init__(self, boundary: bytes) -> None:
        self._boundary = boundary
        self._headers = bytearray()
        self._pieces: list[bytes] = []
        self._file_name: bytes | None = None
        self._whole = False

    async def content(self, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            parser = MultipartParser(
                self._boundary,
                {
                    "on_part_begin": self._begin_part,
                    "on_header_field": self._add_to_header,
                    "on_header_begin": lambda: self._headers.extend(b"\n"),
                    "on_header_value": self._add_to_header,
                    "on_headers_finished": self._find_file_name,
                    "on_part_data": lambda data, start, stop: self._pieces.append(data[start:stop]),
                    "on_end": self._end,
                },
            )
            async for piece in body:
                parser.write(piece)
                yield b"".join(self._pieces)
                self._pieces.clear()
        except FormParserError as error:
            raise InvalidInput("body", f"is not a well-formed multipart form: {error}") from None
        if not self._whole:
            raise InvalidInput("body", "is a multipart form that ends before its closing boundary")

    def named(self, query: UploadQuery) -> UploadQuery:
        try:
            return UploadQuery.model_validate({**dict(query), "name": self._file_name or None})
        except ValidationError as error:
            cause = field_errors(error.errors())[0].message
            raise InvalidInput("name", f"the form's file name will not do ({cause}); give ?name=") from None

    def _begin_part(self) -> None:
        if self._file_name is not None:
            raise InvalidInput("body", "is a form of several parts; send one file, and the rest in the query")

    def _add_to_header(self, data: bytes, start: int, stop: int) -> None:
        self._headers += data[start:stop]
        if len(self._headers) > _MAX_FORM_HEADER_BYTES:
            raise InvalidInput("body", f"is a form with more than {_MAX_FORM_HEADER_BYTES} bytes of headers")

    def _find_file_name(self) -> None:
        for header in bytes(self._headers).split(b"\n"):
            if header.lower().startswith(b"content-disposition"):
                self._file_name = parse_options_header(header)[1].get(b"filename")
        if self._file_name is None:
            raise InvalidInput("body", "is a form whose part is no file; with curl, write -F file=@PATH")

    def _end(self) -> None:
        self._whole = True
