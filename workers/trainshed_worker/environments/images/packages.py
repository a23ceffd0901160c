"""What an image's Python has installed, for a model's manifest."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainshed.runtimes import versions

_RECORDS = ("conda-meta/*.json", "lib*/python3*/*-packages/*-info", "local/lib*/python3*/*-packages/*-info")


def describe(layers: Sequence[Path], search_path: str) -> dict[str, Any]:
    """The fields of a manifest's `runtime`, for the first Python on the PATH."""
    prefix = next(_python_prefixes(layers, search_path), None)
    records: dict[Path, None] = {}
    for layer in map(Path.resolve, layers) if prefix else ():
        with suppress(OSError, RuntimeError):  # a closed folder, or a loop of links
            for path in (path for pattern in _RECORDS for path in layer.glob(f"{prefix}/{pattern}")):
                if path.is_char_device():  # how an overlay marks what was removed from a lower layer
                    records.pop(path.relative_to(layer), None)
                elif path == path.resolve():  # a link could lead to any folder of the machine's
                    records[path.relative_to(layer)] = None
    return versions.describe_records(list(records))


def _python_prefixes(layers: Sequence[Path], search_path: str) -> Iterator[Path]:
    for folder in (Path(each.lstrip("/")) for each in search_path.split(":")):
        if any(os.path.lexists(layer / folder / name) for layer in layers for name in ("python", "python3")):
            yield folder.parent
