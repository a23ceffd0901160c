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
    """The net's prototxt. It stands for the files that the solver names, whatever their paths."""
    test_net: Text | None = None
    """The prototxt of the solver's `test_net`, where that is a file of its own."""
    deploy: Text | None = None
    """The prototxt of the net that predicts. Without it, one is derived from the training net."""
    solver_datafile_id: Id | None = None
    """A datafile with the solver's prototxt, in place of `solver`."""
    net_datafile_id: Id | None = None
    """A datafile with the net's prototxt, in place of `net`."""
    test_net_datafile_id: Id | None = None
    """A datafile with the test net's prototxt, in place of `test_net`."""
    deploy_datafile_id: Id | None = None
    """A datafile with the deploy net's prototxt, in place of `deploy`."""

    @model_validator(mode="after")
    def _has_each_text_once(self) -> Self:
        if (self.solver is None) == (self.solver_datafile_id is None):
            raise ValueError("give exactly one of `solver` (prototxt text) and `solver_datafile_id`")
        for name in ("net", "test_net", "deploy"):
            if getattr(self, name) is not None and getattr(self, f"{name}_datafile_id") is not None:
                raise ValueError(f"give only one of `{name}` (prototxt text) and `{name}_datafile_id`")
        return self
