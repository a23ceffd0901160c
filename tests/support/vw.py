"""Vowpal Wabbit by hand, data for it, and its trainer's plans carried out without a service."""

import json
import random
import re
import socket
import subprocess
import threading
from dataclasses import fields, replace

from trainshed.domain.datasets import DatasetFacts, DatasetFormat, DatasetSummary
from trainshed.runtimes import pinned
from trainshed.settings import Settings, load
from trainshed.trainers.protocol import JobPaths, Recipe, Site
from trainshed.trainers.vw import VwSpec, VwTrainer
from trainshed.trainers.vw.programs import rendezvous


def solver(*args, **params):
    return {"spec": {"trainer": "vw", "args": list(args)}, "params": params}


def examples(count, seed=0, labels=(-1, 1)):
    """Lines whose label a linear model can learn: each label has its own likely words."""
    chance = random.Random(seed)
    lines = []
    for _ in range(count):
        index = chance.randrange(len(labels))
        words = [
            f"w{chance.choice([index, index, *range(len(labels))])}x{chance.randrange(9)}" for _ in range(5)
        ]
        lines.append(f"{labels[index]} |a {' '.join(words)} |b n:{chance.random():.2f}\n")
    return lines


def lines_dataset(user, *, multiline=False, **splits):
    uploads = {name: [user.upload("".join(lines).encode())] for name, lines in splits.items()}
    options = {"lines": {"multiline": True}} if multiline else {}
    return user.dataset("lines", uploads, **options)["id"]


def python():
    return pinned.prefix(load(Settings), "vw") / "bin/python"


def start(directory, *args):
    argv = [python(), "-m", "vowpalwabbit", *map(str, args)]
    return subprocess.Popen(argv, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process):
    """Return its log."""
    try:
        log = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0, log
    return log


def bare(directory, lines, *args):
    (directory / "bare.txt").write_text("".join(lines))
    return finish(start(directory, "-d", "bare.txt", *args))


def loss_in(log):
    return float(re.search(r"^average loss = (\S+)", log, re.MULTILINE)[1])


def predictions(directory, model, lines, *args):
    (directory / "bare.vw").write_bytes(model)
    bare(directory, lines, "-i", "bare.vw", "-t", "-p", "bare.out", *args)
    return [float(line.split()[0]) for line in (directory / "bare.out").read_text().splitlines()]


def cluster(directory, shards, *args):
    """Start a node for each shard, as its makers describe. Return each node's model."""
    listener = socket.create_server(("127.0.0.1", 0))
    joining = [
        "--span_server",
        "127.0.0.1",
        "--span_server_port",
        listener.getsockname()[1],
        "--unique_id",
        7,
    ]
    threading.Thread(target=rendezvous.serve, args=(listener, 7, len(shards)), daemon=True).start()
    nodes = []
    try:
        for node, shard in enumerate(shards):
            (directory / f"{node}.txt").write_text("".join(shard))
            own = ["--node", node, "-d", f"{node}.txt", "-k", "-c", "-f", f"{node}.vw"]
            nodes.append(start(directory, *joining, "--total", len(shards), *own, *args))
        for node in nodes:
            finish(node)
    finally:
        for node in nodes:
            node.kill()
    return [(directory / f"{node}.vw").read_bytes() for node in range(len(shards))]


def recipe(*args, nodes=1, counts=None, multiline=False, **params):
    counts = counts or {"train": 100}
    dataset = DatasetFacts(DatasetFormat.LINES, list(counts), DatasetSummary(counts), multiline)
    return Recipe(VwSpec(trainer="vw", args=list(args)), params, dataset, None, nodes)


class Run:
    """One node's training. `failure`, `warnings`, `metrics` and `model` are what a worker would report.

    Each of `lines` is an example. If they end in a blank line, the dataset is a multi-line one.
    """

    def __init__(self, directory, lines, *args, test=None, init=None, checkpoint=None, **params):
        self.paths = JobPaths(**{each.name: directory / each.name for each in fields(JobPaths)})
        self.paths = replace(self.paths, shard=self.paths.data)
        for each in fields(JobPaths):
            getattr(self.paths, each.name).mkdir(parents=True, exist_ok=True)
        splits = {"train": lines} | ({"test": test} if test else {})
        for name, text in splits.items():
            (self.paths.data / name).mkdir()
            (self.paths.data / name / "data.txt").write_text("".join(text))
        if init:
            (self.paths.init / "mine.bin").write_bytes(init)
        for name, content in (checkpoint or {}).items():
            (self.paths.checkpoint / name).write_bytes(content)
        counts = {name: len(text) for name, text in splits.items()}
        self._recipe = recipe(*args, counts=counts, multiline=lines[0].endswith("\n\n"), **params)
        plan = VwTrainer().plan(
            self._recipe, Site(self.paths, list(checkpoint or ()), ["mine.bin"] * bool(init))
        )
        self.points = self._carry_out(plan)
        self.metrics = {point.name: point.value for point in self.points}
        self.failure, self.warnings = plan.reader.failure, plan.reader.warnings
        self.model = None if self.failure else plan.model_files["model.vw"].read_bytes()

    def predict(self, files, top_k=5):
        (self.paths.init / "model.vw").write_bytes(self.model)
        for name, content in files.items():
            (self.paths.data / "input" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.paths.data / "input" / name).write_bytes(content)
        plan = VwTrainer().plan_prediction(self._recipe, Site(self.paths), top_k)
        self._carry_out(plan)
        assert plan.reader.failure is None
        return list(map(json.loads, (self.paths.output / "results.jsonl").read_text().splitlines()))

    def _carry_out(self, plan):
        for path, text in plan.files.items():
            path.write_text(text)
        [step] = plan.steps
        env = {"PATH": str(python().parent), "LANG": "C.UTF-8", **plan.env}
        ended = subprocess.run(step.argv, cwd=self.paths.code, env=env, capture_output=True, text=True)
        self.log = ended.stdout + ended.stderr
        points = plan.reader.read(self.log)
        assert ended.returncode == 0 or plan.reader.failure, self.log
        return points
