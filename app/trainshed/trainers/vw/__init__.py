"""Internal. The `vw` trainer: Vowpal Wabbit, on one node or as an AllReduce cluster."""

from trainshed.trainers.vw.spec import VwSpec
from trainshed.trainers.vw.trainer import VwTrainer

__all__ = ["VwSpec", "VwTrainer"]
