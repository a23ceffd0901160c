"""Turns a download into the file that the user meant, or says why it is not."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from httpx import Headers

from trainshed.domain import addresses
from trainshed.domain.errors import JobFailure
from trainshed_worker.programs.importing.download import Download, require_size
from trainshed_worker.programs.importing.order import Order

_PIECE_BYTES = 1024 * 1024
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html)", re.IGNORECASE)


def fetch(order: Order, say: Callable[[str], None]) -> None:
    say(f"Fetching {addresses.shown(addresses.parse_url(order.url))}")
    path = order.scratch / "download"
    with path.open("wb") as file:
        headers = Download(order, file, say).run()
    path = _decoded(order, path, headers)
    digest = _checked_digest(order, path, headers)
    if not (order.sha256 or "Content-Length" in headers or "Transfer-Encoding" in headers):
        say("Warning: the server gave no length, so only a `sha256` could show that nothing is missing.")
    say(f"Fetched {path.stat().st_size} bytes, whose SHA-256 is {digest}.")
    path.rename(order.destination)


def _is_named(order: Order, *extensions: str) -> bool:
    return (order.name or "").lower().endswith(extensions)


def _decoded(order: Order, path: Path, headers: Headers) -> Path:
    """Object stores send a file as it was stored, though they were asked for no encoding."""
    # S3 keeps `aws-chunked` from some uploads as a label, on bytes that it has already decoded.
    encodings = {each.lower() for each in headers.get_list("Content-Encoding", split_commas=True)}
    encodings -= {"", "identity", "aws-chunked"}
    if encodings - {"gzip", "x-gzip"}:
        raise JobFailure(
            "bad_content", "The server uses a Content-Encoding other than gzip. Upload the file."
        )
    # Some servers call a .tar.gz a tar with an encoding. The user means the file that the name says.
    if not encodings or _is_named(order, ".gz", ".tgz"):
        return path
    plain = path.with_name("decoded")
    try:
        with gzip.open(path) as source, plain.open("wb") as target:
            while piece := source.read(_PIECE_BYTES):
                require_size(order, target.tell() + len(piece))
                target.write(piece)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise JobFailure("bad_content", "The server says that it sent gzip, but that is damaged.") from None
    path.unlink()
    return plain


def _checked_digest(order: Order, path: Path, headers: Headers) -> str:
    with path.open("rb") as file:
        head = file.read(1024)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if not head:
        raise JobFailure("bad_content", "The server sent an empty file.")
    is_web_page = headers.get("Content-Type", "").startswith("text/html") and _WEB_PAGE.match(head)
    if is_web_page and digest != order.sha256 and not _is_named(order, ".html", ".htm"):
        raise JobFailure(
            "bad_content",
            "The URL leads to a web page, such as a login or a preview. Use the link to the raw file, "
            "or a `name` that ends in .html if you want the page.",
        )
    if order.sha256 not in (None, digest):
        raise JobFailure("checksum_mismatch", f"The file's SHA-256 is {digest}, not {order.sha256}.")
    return digest
