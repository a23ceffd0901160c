"""The `spec` of a Caffe solver."""

from typing import Literal, Self

from pydantic import model_validator

from trainshed.domain.fields import Id, Strict, Text


class CaffeSpec(Strict):
    """A Caffe solver and its net, each as prototxt text or as a datafile. `params` set solver fields."""

    trainer: Literal["caffe"]
    solver: Text | None = None
    """The solver's prototxt."""
    net: Text | None = None
    """The net's prototxt. It stands for every net file that the solver names."""
    solver_datafile_id: Id | None = None
    """A datafile with the solver's prototxt, in place of `solver`."""
    net_datafile_id: Id | None = None
    """A datafile with the net's prototxt, in place of `net`."""

    @model_validator(mode="after")
    def _has_each_text_once(self) -> Self:
        if (self.solver is None) == (self.solver_datafile_id is None):
            raise ValueError("give exactly one of `solver` (prototxt text) and `solver_datafile_id`")
        if self.net is not None and self.net_datafile_id is not None:
            raise ValueError("give only one of `net` (prototxt text) and `net_datafile_id`")
        return self
