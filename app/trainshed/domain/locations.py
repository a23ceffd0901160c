"""Where data lives when it is not uploaded: under an S3 prefix, or at a path that the workers have."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from urllib.parse import unquote

_S3 = re.compile(r"s3://([\w.-]+)(/.*)?", re.DOTALL | re.ASCII)
_FILE = re.compile(r"file://(?:localhost)?(/.*)", re.DOTALL)


@dataclass(frozen=True)
class Location:
    bucket: str | None
    """None for the file system."""
    path: PurePath
    """Absolute in both cases."""

    def __str__(self) -> str:
        return f"s3://{self.bucket}{self.path}" if self.bucket else f"file://{self.path}"

    @property
    def key(self) -> str:
        return str(self.path).removeprefix("/")

    def contains(self, other: "Location") -> bool:
        """By whole names, so `data` does not contain `data-private`."""
        return self.bucket == other.bucket and other.path.is_relative_to(self.path)


def parse_location(url: str) -> Location:
    """An S3 key is taken as it is written, as the AWS tools do. A file URL may be percent-encoded."""
    if match := _S3.fullmatch(url):
        bucket, path = match[1], match[2] or "/"
    elif match := _FILE.fullmatch(url):
        bucket, path = None, unquote(match[1], errors="strict")
    else:
        raise ValueError("should be s3://BUCKET/PREFIX or file:///ABSOLUTE/PATH")
    if "\0" in path or {"", ".", ".."}.intersection(path.removesuffix("/").split("/")[1:]):
        raise ValueError("should have no '..', '.', '//' or NUL in its path")
    return Location(bucket, PurePath(path))
