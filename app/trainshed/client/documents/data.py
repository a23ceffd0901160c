from trainshed.client.documents.common import Fields, Progress, Work


class Datafile(Work):
    """`pending`, then `ready` or `failed`."""

    size: int | None
    """Like `sha256`, it is None unless the datafile is ready."""
    sha256: str | None
    url: str | None
    progress: Progress | None


class Dataset(Work):
    """`pending`, then `ready` or `failed`."""

    format: str
    splits: dict[str, Fields]
    images: Fields | None
    lines: Fields | None
    name_encoding: str | None
    test_fraction: float | None
    seed: int
    progress: Progress | None
    labels: list[str]
    counts: dict[str, int]
    label_counts: dict[str, dict[str, int]]
    image_shape: Fields | None
    warnings: list[str]
