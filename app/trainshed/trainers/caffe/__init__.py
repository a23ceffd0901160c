"""Internal. The `caffe` trainer: a solver and a net in prototxt, trained by Caffe's own binary."""

from trainshed.trainers.caffe.spec import CaffeSpec
from trainshed.trainers.caffe.trainer import CaffeTrainer

__all__ = ["CaffeSpec", "CaffeTrainer"]
