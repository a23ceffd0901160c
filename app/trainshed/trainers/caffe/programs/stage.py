"""Before training: makes everything that the nets and the solver name."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Dict, List

from . import devices, images
from .task import (
    COUNTS_FILE,
    DATA_LINK,
    INIT_LINK,
    MEAN_FILE,
    SHAPE_FILE,
    SNAPSHOTS_LINK,
    DatasetError,
    Task,
    read_task,
    run_program,
)


def stage(task: Task) -> None:
    Path(DATA_LINK).symlink_to(task.data)
    Path(SNAPSHOTS_LINK).symlink_to(task.checkpoint)
    if task.init:
        _stage_init(Path(task.init), task.weighted_layers)
    if devices.use_gpu(task.gpus):
        for file in map(Path, task.solver_files):
            file.write_text(file.read_text().replace("solver_mode: CPU", "solver_mode: GPU"))
    counts = _stage_images(task) if task.labels else _stage_databases(task)
    Path(COUNTS_FILE).write_text(json.dumps(counts))


def _stage_init(file: Path, layers: List[str]) -> None:
    from . import weights

    weights.check(file, layers)
    Path(INIT_LINK).symlink_to(file)  # Caffe would split the file's own name at commas


def _stage_images(task: Task) -> Dict[str, int]:
    counts = {feed.net_file: images.write_list(feed, task.labels, task.seed) for feed in task.feeds}
    if task.mean:
        # Caffe's own tools decode and resize exactly as its data layer does.
        options = [f"--resize_width={task.mean.width}", f"--resize_height={task.mean.height}"]
        options += [] if task.mean.is_color else ["--gray"]
        _run(["convert_imageset", *options, "./", task.feeds[0].source, "mean.db"])
        _run(["compute_image_mean", "mean.db", MEAN_FILE])
        shutil.rmtree("mean.db")
    return counts


def _stage_databases(task: Task) -> Dict[str, int]:
    from . import databases  # it loads protobuf, which a job on images need not wait for

    staged = [databases.stage(feed) for feed in task.feeds]
    if staged:
        shape = databases.image_shape(task.feeds[0], staged[0].first)
        Path(SHAPE_FILE).write_text(json.dumps(shape and shape._asdict()))
    if task.mean:
        _run(
            ["compute_image_mean", f"--backend={staged[0].backend.lower()}", task.feeds[0].source, MEAN_FILE]
        )
    return {feed.net_file: staged[index].records for index, feed in enumerate(task.feeds)}


def _run(argv: List[str]) -> None:
    if subprocess.call(argv):
        raise DatasetError(f"{argv[0]} failed while computing the mean of the training split.")


if __name__ == "__main__":
    run_program(lambda: stage(read_task()))
