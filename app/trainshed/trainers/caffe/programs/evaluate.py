"""After training: has Caffe test the final model on each example of the test split, once.

Takes the solver's file and further options for `caffe train`.
"""

import json
import math
import os
import sys
from pathlib import Path

from . import messages
from .task import COUNTS_FILE, read_task


def cover_test_split(solver_file: str) -> None:
    counts = json.loads(Path(COUNTS_FILE).read_bytes())
    feeds = {feed.net_file: feed for feed in read_task().feeds if feed.split != "train"}
    solver = messages.read(solver_file, messages.caffe_pb2.SolverParameter())
    for index, net_file in enumerate(solver.test_net):
        if net_file not in feeds:
            continue
        net = messages.read(net_file, messages.caffe_pb2.NetParameter())
        options, count = messages.data_options(net), counts[net_file]
        # Caffe fills up the last batch from the start of the data, and would count those examples twice.
        if feeds[net_file].any_batch_size:
            sizes = range(min(options.batch_size, count), 0, -1)
            options.batch_size = next(size for size in sizes if count % size == 0)
        solver.test_iter[index] = math.ceil(count / options.batch_size)
        solver.test_net[index] = f"closing-{net_file}"
        messages.write(solver.test_net[index], net)
    messages.write(solver_file, solver)


if __name__ == "__main__":
    cover_test_split(sys.argv[1])
    os.execvp("caffe", ["caffe", "train", f"--solver={sys.argv[1]}", *sys.argv[2:]])
