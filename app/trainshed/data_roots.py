"""Which locations a dataset may name. The API asks when it is created, and a worker before each use."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from urllib.parse import parse_qs, urlsplit

from trainshed.domain.errors import JobFailure
from trainshed.domain.locations import Location, parse_location
from trainshed.settings import Settings
from trainshed.store.blobs import DirectoryStore, open_store


def admit(settings: Settings, url: str) -> Location:
    """Goes by the URL's text alone, since the API's machine need not have the path."""
    location = parse_location(url)
    _require_within(settings, location, _roots(settings), url)
    return location


def follow(settings: Settings, location: Location) -> Path:
    """Where a path really is on this machine, which must also be under a root."""
    real = Path(location.path).resolve()
    roots = [replace(root, path=Path(root.path).resolve()) for root in _roots(settings) if not root.bucket]
    _require_within(settings, Location(None, real), roots, f"What {location} links to")
    return real


def _roots(settings: Settings) -> list[Location]:
    return [parse_location(root) for root in settings.data_roots]


def _require_within(settings: Settings, location: Location, roots: list[Location], subject: str) -> None:
    if not any(root.contains(location) for root in roots):
        raise JobFailure(
            "outside_data_roots",
            f"{subject} is not under TRAINSHED_DATA_ROOTS ({', '.join(settings.data_roots) or 'not set'}). "
            "Ask the operator to add it, or upload the data.",
        )
    if any(own.contains(location) or location.contains(own) for own in _own_storage(settings)):
        raise JobFailure(
            "outside_data_roots",
            f"{subject} holds the service's own storage, or lies in it. Name a folder beside that.",
        )


def _own_storage(settings: Settings) -> Iterator[Location]:
    paths = [settings.home, settings.cache_dir, Path("/proc")]  # which has the worker's variables
    blob_url = settings.required("blob_url")
    if (blobs := urlsplit(blob_url)).scheme == "s3":
        yield Location(blobs.netloc, PurePath("/", blobs.path.strip("/")))
    elif isinstance(store := open_store(blob_url), DirectoryStore):
        paths.append(store.root)
    # A read-only mount still lets a job connect to a socket.
    hosts = parse_qs(urlsplit(settings.required("database_url")).query).get("host", [])
    paths += (Path(host) for host in hosts if host.startswith("/"))
    if (redis := urlsplit(settings.required("redis_url"))).scheme == "unix":
        paths.append(Path(redis.path))
    yield from (Location(None, path.resolve()) for path in paths)
