"""The `spec` of an LDA solver."""

from typing import Literal

from trainshed.domain.fields import Id, Strict


class LdaSpec(Strict):
    """A topic model of a `lines` dataset, a document a line. `params` are gensim's `LdaModel` options."""

    trainer: Literal["lda"]
    dictionary_datafile_id: Id | None = None
    """The words to use: one a line, or as gensim's `Dictionary.save_as_text` writes them.

    Without it, the dictionary is built from the training split.
    """
    pretokenized: bool = False
    """Split each document at white space, and change nothing else."""
