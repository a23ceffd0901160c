"""Internal. The `lda` trainer: gensim's topic model over plain text, on one node or many."""

from trainshed.trainers.lda.spec import LdaSpec
from trainshed.trainers.lda.trainer import LdaTrainer

__all__ = ["LdaSpec", "LdaTrainer"]
