"""Caffe for tests: the real runtime, the MNIST example, and small solvers and nets."""

import functools
import hashlib
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from trainshed.domain.datasets import DatasetFacts, DatasetFormat, DatasetSummary, ImageShape
from trainshed.runtimes import caffe
from trainshed.runtimes.cache import ensure_built
from trainshed.settings import Settings, load
from trainshed.trainers.caffe import CaffeSpec
from trainshed.trainers.protocol import Recipe

EXAMPLE = Path(__file__).parents[2] / "examples" / "caffe-mnist"

needs_caffe = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="Caffe is packaged for Linux on x86-64 only",
)

SOLVER = """\
net: "/home/author/project/net.prototxt"
snapshot_prefix: "/home/author/project/snapshots/run"
max_iter: 40
base_lr: 0.1
lr_policy: "fixed"
display: 10
test_iter: 2
test_interval: 20
random_seed: 1
"""

DATA_LAYERS = """\
layer {
  name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
  transform_param { scale: 0.004 }
  data_param { source: "/home/author/train_lmdb" backend: LMDB batch_size: 8 }
}
layer {
  name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
  transform_param { scale: 0.004 }
  data_param { source: "/home/author/test_lmdb" backend: LMDB batch_size: 6 }
}
"""

CLASSIFIER_LAYERS = """\
layer {
  name: "scores" type: "InnerProduct" bottom: "data" top: "scores"
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } }
}
layer {
  name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "label" top: "accuracy"
  include { phase: TEST }
}
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
"""

NET = DATA_LAYERS + CLASSIFIER_LAYERS

V1_NET = """
layers {
  name: "data" type: DATA top: "data" top: "label" include: { phase: TRAIN }
  data_param { source: "train_leveldb" batch_size: 8 scale: 0.004 mean_file: "mean" crop_size: 7 }
}
layers {
  name: "data" type: IMAGE_DATA top: "data" top: "label" include: { phase: TEST }
  image_data_param {
    source: "test.txt" root_folder: "/home/author/" batch_size: 6 is_color: false
    scale: 0.004 mean_file: "mean" crop_size: 7
  }
}
layers {
  name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 1 blobs_lr: 2 weight_decay: 1
  convolution_param { num_output: 4 kernel_size: 3 engine: CUDNN weight_filler { type: "xavier" } }
}
layers { name: "relu" type: RELU bottom: "conv" top: "conv" relu_param { engine: CUDNN } }
layers {
  name: "scores" type: INNER_PRODUCT bottom: "conv" top: "scores" param: "w" blob_share_mode: PERMISSIVE
  inner_product_param { num_output: 3 weight_filler { type: "xavier" } }
}
layers { name: "a" type: ACCURACY bottom: "scores" bottom: "label" top: "accuracy" exclude { phase: TRAIN } }
layers { name: "loss" type: SOFTMAX_LOSS bottom: "scores" bottom: "label" top: "loss" loss_weight: 1 }
"""


@functools.cache
def mnist_archive() -> Path:
    """What the example's make_data.py writes, kept from one test run to the next."""
    script = EXAMPLE / "make_data.py"
    version = hashlib.sha256(script.read_bytes()).hexdigest()[:12]
    folder = ensure_built(
        load(Settings).cache_dir / "tests" / f"mnist-{version}",
        lambda target: subprocess.run([sys.executable, script, target / "digits.tar.gz"], check=True),
    )
    return folder / "digits.tar.gz"


@functools.cache
def caffe_bin() -> Path:
    return caffe.prefix(load(Settings)) / "bin"


class Sources:
    def __init__(self, texts):
        self._texts = texts

    def datafile_text(self, spec_field):
        return self._texts[spec_field]

    def caffe_schema(self):
        return caffe.schema(load(Settings))


def images_facts(*, labels=("a", "b", "c"), shape=(8, 8, False), **counts):
    counts = counts or {"train": 24, "test": 12}
    summary = DatasetSummary(counts, labels, image_shape=ImageShape(*shape))
    return DatasetFacts(DatasetFormat.IMAGES, list(counts), summary)


def recipe(solver=SOLVER, net=NET, *, dataset=None, params=None, texts=None, **spec):
    spec = CaffeSpec(trainer="caffe", solver=solver, net=net, **spec)
    return Recipe(spec, params or {}, dataset, Sources(texts))
