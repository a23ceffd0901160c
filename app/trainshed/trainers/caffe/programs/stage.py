"""Before training: makes everything that the nets and the solver name."""

import json
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path
from typing import Any, Dict, List

from . import devices, finding, images
from .task import (
    COUNTS_FILE,
    DATA_LINK,
    INIT_LINK,
    MEAN_FILE,
    SHAPE_FILE,
    SNAPSHOTS_LINK,
    DatasetError,
    Feed,
    Task,
    read_task,
    run_program,
    warn,
)


def stage(task: Task) -> None:
    Path(DATA_LINK).symlink_to(task.data)
    Path(SNAPSHOTS_LINK).symlink_to(task.checkpoint)
    if task.init:
        _stage_init(Path(task.init), task.weighted_layers)
    if devices.use_gpu(task.gpus):
        for file in map(Path, task.solver_files):
            file.write_text(file.read_text().replace("solver_mode: CPU", "solver_mode: GPU"))
    counts = _stage_images(task) if task.labels else _stage_files(task)
    Path(COUNTS_FILE).write_text(json.dumps(counts))


def _stage_init(file: Path, layers: List[str]) -> None:
    from . import weights

    weights.check(file, layers)
    Path(INIT_LINK).symlink_to(file)  # Caffe would split the file's own name at commas


def _stage_images(task: Task) -> Dict[str, int]:
    counts = {feed.source: images.write_list(feed, task.labels, task.seed) for feed in task.feeds}
    if task.mean:
        # Caffe's own tools decode and resize exactly as its data layer does.
        options = [f"--resize_width={task.mean.width}", f"--resize_height={task.mean.height}"]
        options += [] if task.mean.is_color else ["--gray"]
        _run(["convert_imageset", *options, "./", task.feeds[0].source, "mean.db"])
        _run(["compute_image_mean", "mean.db", MEAN_FILE])
        shutil.rmtree("mean.db")
    return counts


def _stage_files(task: Task) -> Dict[str, int]:
    counts: Dict[str, int] = {}
    for net_file, group in groupby(task.feeds, lambda feed: feed.net_file):
        feeds = list(group)
        own = _stage_net(net_file, feeds, is_first=not counts)
        if len(set(own.values())) > 1:
            sizes = ", ".join(f'"{feed.layer_name}" has {own[feed.source]:,}' for feed in feeds)
            warn(
                f"The data layers of {net_file} have different numbers of examples: {sizes}. "
                "If they are meant to be paired, they are out of step after the first pass."
            )
        counts.update(own)
    return counts


def _stage_net(net_file: str, feeds: List[Feed], *, is_first: bool) -> Dict[str, int]:
    from . import arrays, databases, messages  # they load protobuf, which a job on images need not wait for

    layers = messages.read_net(net_file).layer
    found = {}
    for feed in feeds:
        kind = layers[feed.layer].type
        sources = {each.named for each in feeds if layers[each.layer].type == kind}
        locate = arrays.locate if kind == "HDF5Data" else databases.locate
        found[feed.source] = locate(feed, is_alone=len(sources) == 1)
        print(f'Layer "{feed.layer_name}" reads {finding.shown(found[feed.source])}.', file=sys.stderr)
    finding.require_distinct({feed.named: found[feed.source] for feed in feeds})

    counts = {}
    for feed in feeds:
        layer, is_input = layers[feed.layer], is_first and feed is feeds[0]
        if layer.type == "HDF5Data":
            counts[feed.source], shapes = arrays.stage(feed, found[feed.source], list(layer.top))
            if is_input:
                _write_shape(shapes)
            continue
        backend, counts[feed.source], first = databases.stage(feed, found[feed.source])
        if is_input:
            shape = databases.image_shape(feed, first)
            _write_shape(shape and shape._asdict())
        if feed.mean_file:
            _run(["compute_image_mean", f"--backend={backend.lower()}", feed.source, feed.mean_file])
    return counts


def _write_shape(shape: Any) -> None:
    Path(SHAPE_FILE).write_text(json.dumps(shape))


def _run(argv: List[str]) -> None:
    if subprocess.call(argv):
        raise DatasetError(f"{argv[0]} failed while computing the mean of the training split.")


if __name__ == "__main__":
    run_program(lambda: stage(read_task()))
