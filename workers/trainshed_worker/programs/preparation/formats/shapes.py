"""Chooses the one size and colour that a trainer such as Caffe reads a dataset's images at."""

from bisect import bisect_left
from collections import Counter
from itertools import accumulate

from trainshed.domain.datasets import ImageShape
from trainshed_worker.archives.messages import Warnings

# What the classic ImageNet nets crop from.
MAX_DEFAULT_SHORTER_SIDE = 256


class Shapes:
    def __init__(self) -> None:
        self._widths: Counter[int] = Counter()
        self._heights: Counter[int] = Counter()
        self._color = False

    def add(self, shape: ImageShape) -> None:
        self._widths[shape.width] += 1
        self._heights[shape.height] += 1
        self._color |= shape.color

    def common(self, warnings: Warnings) -> ImageShape:
        width, height = _median(self._widths), _median(self._heights)
        if len(self._widths) > 1 or len(self._heights) > 1:
            scale = min(1, MAX_DEFAULT_SHORTER_SIDE / min(width, height))
            width, height = round(width * scale), round(height * scale)
            warnings.add(
                "The images differ in size, and are kept so; set images.width and images.height to resize "
                "them. Caffe reads them at",
                f"{width}x{height}",
            )
        return ImageShape(width, height, self._color)


def _median(counts: Counter[int]) -> int:
    values = sorted(counts)
    return values[bisect_left(list(accumulate(counts[value] for value in values)), counts.total() / 2)]
