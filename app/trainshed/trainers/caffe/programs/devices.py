"""Chooses between the CPU and a GPU. Only the worker's Caffe knows whether it was built for one."""

import subprocess

from .task import warn


def use_gpu(gpus: int) -> bool:
    """The job sees only its own GPUs, so the first is number 0."""
    if not gpus:
        return False
    query = subprocess.run(["caffe", "device_query", "--gpu=0"], stderr=subprocess.PIPE)
    if b"CPU-only" in query.stderr:
        warn("This worker's Caffe is CPU-only, so the job leaves its GPUs unused. See TRAINSHED_CAFFE_DIR.")
        return False
    if gpus > 1:
        warn(f"Caffe uses one of the job's {gpus} GPUs.")
    return True
