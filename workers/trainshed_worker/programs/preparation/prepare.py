"""Prepares a dataset, a split at a time: take in, check, carve, pack."""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import NamedTuple

from trainshed.domain.datasets import TAR_SUFFIX, TRAIN_SPLIT, DatasetFormat, DatasetSummary
from trainshed.domain.errors import JobFailure
from trainshed.domain.splitting import CARVED_SPLIT, held_out, held_out_count
from trainshed_worker.archives import Intake
from trainshed_worker.archives.messages import Warnings, quoted
from trainshed_worker.programs.preparation.formats.duplicates import Duplicates
from trainshed_worker.programs.preparation.formats.files import FilesSplit
from trainshed_worker.programs.preparation.formats.images import ImagesSplit, Imaging
from trainshed_worker.programs.preparation.formats.lines import LinesSplit, MultilineSplit
from trainshed_worker.programs.preparation.formats.listed_images import ListedImagesSplit
from trainshed_worker.programs.preparation.packing import write_tar
from trainshed_worker.programs.preparation.progress import Meter
from trainshed_worker.programs.preparation.request import Request, Source
from trainshed_worker.programs.preparation.sources import entries_of, files_of
from trainshed_worker.programs.preparation.split import Part, Split
from trainshed_worker.programs.preparation.staging import Stage, temporary_index, temporary_stage


class _Share(NamedTuple):
    """The examples of a part that go into one stored split."""

    name: str
    group_sizes: Mapping[str, int]
    wanted: Iterator[bool]


def prepare(request: Request, say: Callable[[str], None]) -> DatasetSummary:
    """Write each split's tar. `say` takes the lines for the job's log."""
    request.scratch.mkdir(parents=True, exist_ok=True)
    request.destination.mkdir(parents=True, exist_ok=True)
    intake = Intake(request.limits, request.name_encoding)
    with temporary_index(request.scratch) as index:
        preparer = _Preparer(request, intake, Duplicates(index, intake.warnings), say)
        for name, sources in request.splits.items():
            preparer.add(name, sources)
    summary, in_place = preparer.finish(), request.in_place
    return replace(
        summary,
        counts={**summary.counts, **in_place.counts},
        warnings=[*summary.warnings, *in_place.warnings],
    )


class _Preparer:
    def __init__(
        self, request: Request, intake: Intake, duplicates: Duplicates, say: Callable[[str], None]
    ) -> None:
        self._request, self._intake, self._duplicates, self._say = request, intake, duplicates, say
        self._has_labels = request.format is DatasetFormat.IMAGES
        self._imaging = Imaging(request.images, request.max_image_pixels, intake)
        sources = chain.from_iterable(request.splits.values())
        self._meter = Meter(chain.from_iterable(map(files_of, sources)), say)
        self._group_sizes: dict[str, Mapping[str, int]] = {}
        self._dealt: list[Sequence[Source]] = []
        """Datafiles whose folders gave several splits."""

    def add(self, name: str, sources: Sequence[Source]) -> None:
        if name in self._group_sizes and sources in self._dealt:
            return  # one archive, named under each of the splits that it holds
        with temporary_stage(self._request.scratch) as stage:
            split = self._new_split(name, stage)
            for source in sources:
                self._say(f"Reading {quoted(source.name)} for the {split.place}")
                split.take(
                    entries_of(
                        source, self._intake, self._meter, whatever_its_name=not split.keeps_packed_files
                    )
                )
            split.check()
            parts = list(split.parts())
            if len(parts) > 1:
                self._dealt.append(sources)
            for part in parts:
                for share in self._shares(split, part):
                    self._pack(split, part, share)

    def _new_split(self, name: str, stage: Stage) -> Split:
        match self._request.format:
            case DatasetFormat.FILES:
                return FilesSplit(name, stage, self._intake.warnings)
            case DatasetFormat.LINES:
                kind = MultilineSplit if self._request.lines.multiline else LinesSplit
                return kind(name, stage, self._intake.warnings)
            case DatasetFormat.IMAGES if self._request.images.labels_file:
                return ListedImagesSplit(name, stage, self._imaging)
            case DatasetFormat.IMAGES:
                return ImagesSplit(name, stage, self._imaging)

    def _shares(self, split: Split, part: Part) -> list[_Share]:
        sizes, fraction, seed = part.group_sizes, self._request.test_fraction, self._request.seed
        if fraction is not None and part.name == CARVED_SPLIT:
            raise JobFailure(
                "cannot_split",
                f"The {split.place} has a folder of test images already. Leave out test_fraction.",
            )
        if fraction is None or part.name != TRAIN_SPLIT:
            return [_Share(part.name, sizes, repeat(True))]
        split.check_carving(part)
        held = {group: held_out_count(size, fraction) for group, size in sizes.items()}
        kept = {group: size - held[group] for group, size in sizes.items()}
        # The same draw, made twice, need not be remembered.
        return [
            _Share(part.name, kept, (not chosen for chosen in held_out(sizes, fraction, seed))),
            _Share(CARVED_SPLIT, held, held_out(sizes, fraction, seed)),
        ]

    def _pack(self, split: Split, part: Part, share: _Share) -> None:
        if share.name in self._group_sizes:
            raise JobFailure(
                "several_splits",
                f"The split {quoted(share.name)} is given twice, by `splits` or by an archive's top folders. "
                "List all of those datafiles under one split, or upload one datafile a split.",
            )
        self._group_sizes[share.name] = share.group_sizes
        self._say(f"Packing {sum(share.group_sizes.values()):,} {split.unit} as {quoted(share.name)}")
        members = part.members(share.wanted)
        if self._has_labels:
            members = self._duplicates.watch(share.name, members)
        write_tar(self._request.destination / f"{share.name}{TAR_SUFFIX}", members)

    def finish(self) -> DatasetSummary:
        if self._request.test_fraction and TRAIN_SPLIT not in self._group_sizes:
            raise JobFailure("cannot_split", "The archive has no `train` folder. Leave out test_fraction.")
        self._meter.finish()
        warnings = self._intake.warnings
        counts = {name: sum(sizes.values()) for name, sizes in self._group_sizes.items()}
        if not self._has_labels:
            return DatasetSummary(counts, [], warnings.as_list())
        labels = sorted(self._imaging.labels)
        label_counts = {
            name: {label: sizes.get(label, 0) for label in labels}
            for name, sizes in self._group_sizes.items()
        }
        _warn_of_labels(labels, label_counts, warnings)
        shape = self._imaging.shapes.common(warnings)
        return DatasetSummary(counts, labels, warnings.as_list(), shape, label_counts)


def _warn_of_labels(
    labels: Sequence[str], counts: Mapping[str, Mapping[str, int]], warnings: Warnings
) -> None:
    if len(labels) == 1:
        warnings.add("There is only one label", quoted(labels[0]))
    spellings: dict[str, str] = {}
    for label in labels:
        # NFKC also folds the full-width letters of East Asian keyboards.
        plain = "".join(unicodedata.normalize("NFKC", label).casefold().split())
        if (first := spellings.setdefault(plain, label)) != label:
            warnings.add(
                "Labels that differ only in case, width or spaces were kept apart",
                f"{quoted(first)} and {quoted(label)}",
            )
    for split, by_label in counts.items():
        for label, count in by_label.items():
            if not count:
                warnings.add("Labels with no image in a split", f"{quoted(label)} in {quoted(split)}")
