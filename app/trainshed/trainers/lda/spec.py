"""The `spec` of an LDA solver."""

from typing import Literal, Self

from pydantic import model_validator

from trainshed.domain.fields import Id, Strict


class LdaSpec(Strict):
    """A topic model of a `lines` dataset, of text or of counts. `params` are gensim's `LdaModel` options."""

    trainer: Literal["lda"]
    dictionary_datafile_id: Id | None = None
    """The words to use: one a line, or as gensim's `Dictionary.save_as_text` writes them.

    Without it, the dictionary is built from the training split. For a corpus of counts it is the
    vocabulary file, which names the word of each id.
    """
    pretokenized: bool = False
    """Split each document at white space, and change nothing else."""
    corpus_format: Literal["text", "matrix_market", "lda_c", "uci"] = "text"
    """Text with a document a line, or word counts in Matrix Market, LDA-C or UCI bag-of-words form."""

    @model_validator(mode="after")
    def _tokenizes_only_text(self) -> Self:
        if self.pretokenized and self.corpus_format != "text":
            raise ValueError(
                f"`pretokenized` is for text, and `{self.corpus_format}` is counts. Leave it out"
            )
        return self
