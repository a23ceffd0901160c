"""Carries out the Caffe trainer's plans on the real binary, over small pictures of stripes."""

import io
import json
import random
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from tests.support.caffe import CLASSIFIER_LAYERS, DATA_LAYERS, caffe_bin
from trainshed.domain.datasets import DatasetFacts, DatasetFormat, DatasetSummary
from trainshed.trainers.caffe import CaffeTrainer
from trainshed.trainers.protocol import JobPaths, Plan, Site

LABELS = ("a", "b", "c")


def stripe(place, *, seed=0, size=(8, 8), mode="L", format="PNG"):
    """A bright band over faint noise. Where the band lies is what a net has to learn."""
    picture = Image.frombytes("L", (8, 8), bytes(random.Random(seed).choices(range(40), k=64)))
    picture.paste(255, (0, 3 * place, 8, 3 * place + 2))
    saved = io.BytesIO()
    picture.resize(size).convert(mode).save(saved, format)
    return saved.getvalue()


def stripes(per_label, labels=LABELS, **options):
    return {
        f"{label}/{number}.png": stripe(place, seed=number, **options)
        for place, label in enumerate(labels)
        for number in range(per_label)
    }


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def database(folder, backend, per_label, *options):
    """The files of a database of stripes, by name, as Caffe's own tool writes them."""
    pictures = stripes(per_label)
    write_files(folder, pictures)
    names = random.Random(0).sample(sorted(pictures), len(pictures))
    (folder / "list").write_text("".join(f"{name} {LABELS.index(name[0])}\n" for name in names))
    convert = [caffe_bin() / "convert_imageset", "--gray", f"--backend={backend}", *options]
    subprocess.run([*convert, f"{folder}/", folder / "list", folder / "db"], check=True, capture_output=True)
    return {file.name: file.read_bytes() for file in (folder / "db").iterdir()}


def hidden_scores(outputs, how="Reshape"):
    """A classifier whose number of scores does not follow from the text alone."""
    dense = f'type: "InnerProduct" inner_product_param {{ num_output: {outputs} }}'
    head = {
        "Reshape": f"""layer {{ name: "raw" bottom: "data" top: "raw" {dense} }}
          layer {{ type: "Reshape" bottom: "raw" top: "scores"
            reshape_param {{ shape {{ dim: [0, -1] }} }} }}""",
        "Flatten": f"""layer {{ name: "a -> b" type: "Convolution" bottom: "data" top: "raw"
            convolution_param {{ num_output: {outputs} kernel_size: 8 }} }}
          layer {{ name: "flat one" type: "Flatten" bottom: "raw" top: "scores" }}
          layer {{ name: "in place" type: "TanH" bottom: "scores" top: "scores" }}""",
    }[how]
    return DATA_LAYERS + head + CLASSIFIER_LAYERS.partition("\n}\n")[2]


def files_facts(*splits, ready=False):
    return DatasetFacts(DatasetFormat.FILES, splits, DatasetSummary({}) if ready else None)


def job_paths(folder, **splits):
    paths = JobPaths(
        *(
            folder / name
            for name in ("data", "data", "init", "code", "scratch", "model", "output", "checkpoint")
        )
    )
    for path in vars(paths).values():
        path.mkdir(parents=True, exist_ok=True)
    for split, files in splits.items():
        write_files(paths.data / split, files)
    return paths


@dataclass
class Run:
    plan: Plan
    paths: JobPaths
    log: str = ""
    points: list = field(default_factory=list)

    @property
    def failure(self):
        return self.plan.reader.failure

    @property
    def last(self):
        return {point.name: point.value for point in self.points}

    @property
    def results(self):
        assert self.failure is None
        lines = (self.paths.output / "results.jsonl").read_bytes().splitlines()
        return {result.pop("input"): result for result in map(json.loads, lines)}

    def steps_of(self, name):
        return [point.step for point in self.points if point.name == name]

    def model_file(self, name):
        return self.plan.model_files[name].read_bytes()


def train(recipe, paths, *, restored=(), init=None, gpus=0, stop_when=None):
    """`init` is files by name. `stop_when` says after each line whether to send the stop signal."""
    write_files(paths.init, init or {})
    site = Site(paths, restored, sorted(init or {}), gpus=gpus)
    return _carry_out(Run(CaffeTrainer().plan(recipe, site), paths), stop_when)


def predict(recipe, trained, files, top_k=5):
    """`trained` is the run of `recipe`."""
    paths = job_paths(Path(tempfile.mkdtemp(dir=trained.paths.scratch)), input=files)
    write_files(paths.init, {name: trained.model_file(name) for name in trained.plan.model_files})
    return _carry_out(Run(CaffeTrainer().plan_prediction(recipe, Site(paths), top_k), paths))


def _carry_out(run, stop_when=None):
    """Run the steps as a worker would."""
    paths = run.paths
    for path, text in run.plan.files.items():
        path.write_text(text, "utf-8")
    env = {"PATH": str(caffe_bin()), "OPENBLAS_NUM_THREADS": "1", **run.plan.env}
    stopped = False
    for step in run.plan.steps:
        with subprocess.Popen(step.argv, cwd=paths.code, env=env, stderr=subprocess.PIPE) as process:
            for line in (raw.decode(errors="replace") for raw in process.stderr):
                run.log += line
                run.points += run.plan.reader.read(line)
                if stop_when and not stopped and stop_when(run):
                    stopped = True
                    process.send_signal(run.plan.stop_signal)
        if stopped or run.failure:
            return run
        assert process.returncode == 0, run.log[-3000:]
    assert all(path.is_file() for path in run.plan.model_files.values())
    return run
