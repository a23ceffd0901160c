"""Trains on one node, and on rank 0 also tests. Vowpal Wabbit's exit status alone proves neither."""

import json
import re
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from . import lines, models, rendezvous, snapshots
from .catalog import RESUMABLE
from .learner import BadLine, Learner
from .options import BadOption, Options, check_for_cluster, to_arguments
from .task import TESTING, WARNING, Failure, Training, carry_out, say

_LOGGED_COMPLAINTS = 100
_LISTED_LINES = 1000
_LISTING = "malformed-lines.txt"
_AWAIT_STOP_SECONDS = 15

_COMPLAINT = re.compile(r"\[(?:warning|error)\] (?!connection attempt)")
_NAN = re.compile(r"\[\w+\] (?:NAN prediction|update is NAN)")
_READ_ENDED = re.compile(r"\[error\] vw:? example #(\d+)(?:\(.*?\): )?(.*)")


@dataclass(frozen=True)
class _Data:
    """Some lines of a split: every `stride`th, from `first` on."""

    split: str
    file: Path
    first: int = 1
    stride: int = 1

    def place(self, index: int) -> str:
        return f"line {self.first + index * self.stride:,} of the {self.split} split"


def main(task: Training) -> None:
    if task.nodes > 1 and task.rank == 0:
        listener = socket.create_server((task.leader, task.port), backlog=task.nodes)
        threading.Thread(target=rendezvous.serve, args=(listener, task.id, task.nodes), daemon=True).start()
    model, inherited = Path(task.model), models.stored_options(Path(task.start)) if task.start else {}
    options = task.options | lines.indexing(inherited | task.options, Path(task.train))
    learning = _for_learning(task, options, inherited)
    if lines.mistakes_zero_for_a_class(inherited | options, Path(task.train)):
        say(f"{WARNING}The labels are 0 and 1, but logistic loss expects -1 and 1. Add --logistic_min 0.")

    shard = _Data("train", Path(task.shard), task.rank + 1, task.nodes)
    keeping: AbstractContextManager[None] = nullcontext()
    if task.checkpoint and inherited.keys() <= RESUMABLE:
        learning["save_per_pass"] = []
        keeping = snapshots.kept(model, Path(task.checkpoint), int(options["passes"][0]))
    twin = models.for_a_blank_twin(options | inherited)
    with keeping:
        _run(task, learning, shard, twin)
    if not model.exists():
        raise Failure(
            "vw_error",
            "Vowpal Wabbit saved no model, since no pass had a loss on held-out lines. Add --holdout_off.",
        )

    if task.test and task.rank == 0:
        say(TESTING)
        _run(task, models.for_testing(model, options), _Data("test", Path(task.test)), twin)


def _for_learning(task: Training, options: Options, inherited: Options) -> Options:
    learning = models.for_learning(Path(task.start), options) if task.start else dict(options)
    learning |= models.saving(options) | {"final_regressor": [task.model]}
    if (passes := int(options.get("passes", ["1"])[0])) > 1:
        learning |= {"cache_file": [f"{task.scratch}/cache"], "passes": [str(passes - task.passes_done)]}
    if task.passes_done:
        say(f"Resuming after pass {task.passes_done}.")
        learning["preserve_performance_counters"] = []
    if task.nodes > 1:
        try:
            for name in inherited:
                check_for_cluster(name)
        except BadOption as error:
            raise Failure("bad_model", f"The model of `init` needs one node: {error}.") from None
        cluster = {
            "span_server": task.leader,
            "span_server_port": task.port,
            "unique_id": task.id,
            "total": task.nodes,
            "node": task.rank,
        }
        learning |= {name: [str(value)] for name, value in cluster.items()}
    return learning


def _run(task: Training, options: Options, data: _Data, twin: Options) -> None:
    """Have all of `data` read, and say what was wrong with it."""
    screened = lines.screen(data.file, Path(task.scratch, f"{data.split}.txt"))
    if data.split == "train" and not screened.has_labels:
        raise Failure(
            "empty_data",
            "No line to train on has a label. Vowpal Wabbit reads `LABEL | FEATURE:VALUE ...`, with a space "
            "before the bar.",
        )
    arguments = to_arguments(options | {"data": [str(screened.file)], "log_output": ["stdout"]})
    say(shlex.join(["vw", *arguments]))
    complaints, met_nan = 0, False
    # In a process of its own, since the library holds the interpreter's lock for as long as it trains.
    argv = [sys.executable, "-B", "-s", "-m", f"{__package__}.run"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, errors="replace") as vw:
        assert vw.stdin is not None
        assert vw.stdout is not None
        with vw.stdin:
            json.dump(arguments, vw.stdin)
        for logged in vw.stdout:
            if ended := _READ_ENDED.match(logged):
                vw.kill()
                raise _truncated(data, int(ended[1]), ended[2])
            complaints += bool(_COMPLAINT.match(logged))
            met_nan |= bool(_NAN.match(logged))
            if complaints <= _LOGGED_COMPLAINTS:
                print(logged, end="")
    if complaints > _LOGGED_COMPLAINTS:
        print(f"Left out: {complaints - _LOGGED_COMPLAINTS:,} more warnings and errors.")
    # The library aborts without a word when a learner rejects an example, or a connection breaks.
    aborted, has_bad_lines = vw.returncode == -signal.SIGABRT, False
    if screened.has_featureless_lines or complaints or aborted:
        has_bad_lines = _report_malformed(data, twin, Path(task.output))
    if aborted and "span_server" in options and not has_bad_lines:
        say("Vowpal Wabbit aborted. Another node may have failed.")
        time.sleep(_AWAIT_STOP_SECONDS)  # ending now could take the blame from that node
    if vw.returncode:
        how = f"was killed by signal {-vw.returncode}" if vw.returncode < 0 else "failed"
        raise Failure("vw_error", f"Vowpal Wabbit {how}. The log and the warnings may say why.")
    if met_nan:
        say(
            f"{WARNING}Vowpal Wabbit met NaN on the {data.split} split and used 0 instead, so the loss may "
            "mislead. Look for huge or infinite values, or lower learning_rate."
        )


def _truncated(data: _Data, index: int, cause: str) -> Failure:
    with data.file.open(encoding="utf-8") as text:
        line = next(islice(text, index, None), None)
    where = f"at {data.place(index)}, {line.strip()!r:.200}" if line else f"the {data.split} split"
    return Failure("truncated_read", f"Vowpal Wabbit stopped reading {where}: {cause:.500}")


def _report_malformed(data: _Data, twin: Options, output: Path) -> bool:
    """Return whether any is. The program's warnings seldom name their line, so each line is tried."""
    found: list[str] = []
    count = total = 0
    with data.file.open(encoding="utf-8") as text, closing(Learner(twin)) as learner:
        for total, line in enumerate(text, 1):
            try:
                learner.learn(line)
            except BadLine as cause:
                count += 1
                if count <= _LISTED_LINES:
                    found.append(f"{data.place(total - 1)}, {line.strip()!r:.200}: {cause}")
    if not found:
        return False
    with (output / _LISTING).open("a", encoding="utf-8") as listing:
        listing.writelines(f"{each}\n" for each in found)
    scope = "this rank's " if data.stride > 1 else "the "
    summary = f"{count:,} of {scope}{total:,} {data.split} lines {'is' if count == 1 else 'are'} malformed"
    if count == total:
        raise Failure("bad_dataset", f"{summary}. The first is {found[0]}")
    say(f"{WARNING}{summary}, and the output {_LISTING} has more on that. The first is {found[0]}")
    return True


if __name__ == "__main__":
    carry_out(Training, main)
