"""Prepares a dataset, a split at a time: take in, check, carve, pack."""

from collections.abc import Callable, Iterator, Mapping, Set
from itertools import repeat
from typing import NamedTuple

from trainshed.domain.datasets import TRAIN_SPLIT, DatasetFormat, DatasetSummary, ImageShape
from trainshed.domain.splitting import CARVED_SPLIT, held_out, held_out_count
from trainshed_worker.archives import Intake, read_entries
from trainshed_worker.archives.messages import Warnings, quoted
from trainshed_worker.preparation.decoding import common_shape
from trainshed_worker.preparation.files import FilesSplit
from trainshed_worker.preparation.images import ImagesSplit
from trainshed_worker.preparation.lines import LinesSplit
from trainshed_worker.preparation.packing import write_tar
from trainshed_worker.preparation.progress import Meter
from trainshed_worker.preparation.request import Request
from trainshed_worker.preparation.split import Split
from trainshed_worker.preparation.staging import temporary_stage

_SPLITS: Mapping[DatasetFormat, type[Split]] = {
    DatasetFormat.FILES: FilesSplit,
    DatasetFormat.IMAGES: ImagesSplit,
    DatasetFormat.LINES: LinesSplit,
}


class _Share(NamedTuple):
    """The examples of an uploaded split that go into one stored split."""

    name: str
    group_sizes: Mapping[str, int]
    wanted: Iterator[bool]


def prepare(request: Request, say: Callable[[str], None]) -> DatasetSummary:
    """Write each split's tar. `say` takes the lines for the job's log."""
    request.scratch.mkdir(parents=True, exist_ok=True)
    request.destination.mkdir(parents=True, exist_ok=True)
    intake = Intake(request.limits)
    meter = Meter((source.path for sources in request.splits.values() for source in sources), say)
    counts: dict[str, int] = {}
    labels: dict[str, Set[str]] = {}
    shapes: list[ImageShape] = []

    for name, sources in request.splits.items():
        with temporary_stage(request.scratch) as stage:
            split = _SPLITS[request.format](name, stage, intake.warnings)
            for source in sources:
                say(f"Reading {quoted(source.name)} for the {split.place}")
                with meter.open(source.path) as file:
                    split.take(
                        read_entries(
                            file, source.name, intake, whatever_its_name=not split.keeps_packed_files
                        )
                    )
            split.check()
            fraction = request.test_fraction if name == TRAIN_SPLIT else None
            for share in _shares(split, name, fraction, request.seed):
                counts[share.name] = sum(share.group_sizes.values())
                say(f"Packing {counts[share.name]:,} {split.unit} as {quoted(share.name)}")
                write_tar(request.destination / f"{share.name}.tar", split.members(share.wanted))
                if isinstance(split, ImagesSplit) and split.shape:
                    labels[share.name] = {label for label, size in share.group_sizes.items() if size}
                    shapes.append(split.shape)

    all_labels = _number_labels(labels, intake.warnings)
    meter.finish()
    return DatasetSummary(
        counts, all_labels, intake.warnings.as_list(), common_shape(shapes) if shapes else None
    )


def _shares(split: Split, name: str, fraction: float | None, seed: int) -> list[_Share]:
    sizes = split.group_sizes()
    if fraction is None:
        return [_Share(name, sizes, repeat(True))]
    split.check_carving()
    held = {group: held_out_count(size, fraction) for group, size in sizes.items()}
    kept = {group: size - held[group] for group, size in sizes.items()}
    # The same draw, made twice, need not be remembered.
    return [
        _Share(name, kept, (not chosen for chosen in held_out(sizes, fraction, seed))),
        _Share(CARVED_SPLIT, held, held_out(sizes, fraction, seed)),
    ]


def _number_labels(by_split: Mapping[str, Set[str]], warnings: Warnings) -> list[str]:
    labels = sorted({label for present in by_split.values() for label in present})
    if len(labels) == 1:
        warnings.add("There is only one label", quoted(labels[0]))
    for split, present in by_split.items():
        for label in labels:
            if label not in present:
                warnings.add("Labels with no image in a split", f"{quoted(label)} in {quoted(split)}")
    return labels
