"""The `spec` of a Vowpal Wabbit solver."""

from typing import Literal

from pydantic import Field

from trainshed.domain.fields import Strict, Text


class VwSpec(Strict):
    """Vowpal Wabbit on a `lines` dataset. `params` set long options, such as `learning_rate`."""

    trainer: Literal["vw"]
    args: list[Text] = Field(default=[], max_length=2000)
    """Its arguments, an item each. The service adds those for the data, cache, model and cluster."""
