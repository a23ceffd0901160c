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
    tested = [feed for feed in read_task().feeds if feed.split != "train"]
    solver = messages.read(solver_file, messages.caffe_pb2.SolverParameter())
    for index, net_file in enumerate(solver.test_net):
        feeds, net = [feed for feed in tested if feed.net_file == net_file], messages.read_net(net_file)
        options = [messages.data_options(net.layer[feed.layer]) for feed in feeds]
        sizes, lengths = {each.batch_size for each in options}, {counts[feed.source] for feed in feeds}
        # Layers that do not move in step have no common end, so the solver's own test_iter stands.
        if len(sizes) != 1 or len(lengths) != 1:
            continue
        [batch_size], [count] = sizes, lengths
        # Caffe fills up the last batch from the start of the data, and would count those examples twice.
        if feeds[0].any_batch_size:
            batch_size = next(size for size in range(min(batch_size, count), 0, -1) if count % size == 0)
        for each in options:
            each.batch_size = batch_size
        solver.test_iter[index] = math.ceil(count / batch_size)
        solver.test_net[index] = f"closing-{net_file}"
        messages.write(solver.test_net[index], net)
    messages.write(solver_file, solver)


if __name__ == "__main__":
    cover_test_split(sys.argv[1])
    os.execvp("caffe", ["caffe", "train", f"--solver={sys.argv[1]}", *sys.argv[2:]])
