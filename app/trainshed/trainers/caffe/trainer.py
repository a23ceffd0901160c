"""The adapter: checks a Caffe recipe and turns it into a plan."""

from collections.abc import Mapping, Sequence

from trainshed.trainers.caffe.spec import CaffeSpec
from trainshed.trainers.protocol import JobPaths, Plan, Recipe


class CaffeTrainer:
    runs_user_code = False
    model_file: str | None = "model.caffemodel"

    def datafiles(self, spec: CaffeSpec) -> Mapping[str, str]:
        return spec.model_dump(include={"solver_datafile_id", "net_datafile_id"}, exclude_none=True)

    def check_solver(self, recipe: Recipe[CaffeSpec]) -> None:
        raise NotImplementedError

    def check_job(self, recipe: Recipe[CaffeSpec]) -> None:
        raise NotImplementedError

    def plan(self, recipe: Recipe[CaffeSpec], paths: JobPaths, restored: Sequence[str]) -> Plan:
        raise NotImplementedError
