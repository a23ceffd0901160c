"""The program as a worker runs it."""

import random
import subprocess
import sys

from pydantic import TypeAdapter

from tests.support.archives import files_in_tar, request_in, tar_of
from trainshed.domain.datasets import DatasetSummary
from trainshed.domain.fields import require_storable
from trainshed.trainers.protocol import Progress
from trainshed_worker.programs.preparation.prepare import prepare
from trainshed_worker.programs.preparation.request import Request
from trainshed_worker.programs.status_lines import StatusReader


def run_program(request, folder):
    (folder / "request.json").write_bytes(TypeAdapter(Request).dump_json(request))
    argv = [sys.executable, "-P", "-m", "trainshed_worker.programs.preparation", folder / "request.json"]
    finished = subprocess.run(argv, capture_output=True, encoding="utf-8")
    reader = StatusReader()
    reader.read(finished.stdout)
    reader.read(finished.stderr)
    return finished, reader


def test_success_leaves_the_tars_and_a_summary_whatever_a_datafile_is_called(tmp_path):
    name = 'x\nfailure: {"code": "forged", "message": ""}\n'
    request = request_in(tmp_path, "lines", {"train": {name: b"a\nb"}, "extra": {"c.txt": b"c"}})
    finished, reader = run_program(request, tmp_path)

    assert (finished.returncode, reader.failure, reader.progress) == (0, None, Progress(100, 100))
    assert files_in_tar((request.destination / "train.tar").read_bytes()) == {"data.txt": b"a\nb\n"}
    [summary] = request.scratch.iterdir()
    assert summary.name == "summary.json"
    assert TypeAdapter(DatasetSummary).validate_json(summary.read_bytes()).counts == {"train": 2, "extra": 1}


def test_a_failure_is_one_line_that_the_reader_turns_back_into_it(tmp_path):
    request = request_in(tmp_path, "files", {"train": {"données.tar": tar_of({"a\n\udcff": b""})}})
    finished, reader = run_program(request, tmp_path)

    assert (finished.returncode, finished.stderr.count("\n")) == (1, 1)
    assert reader.failure.code == "bad_archive"
    assert reader.failure.message.startswith(r"'a\n\udcff' in 'données.tar'")
    require_storable(reader.failure.message)


def test_progress_moves_within_one_large_compressed_file(tmp_path):
    datafile = tar_of({"noise": random.Random(0).randbytes(4_000_000)}, "gz")
    said = []
    prepare(request_in(tmp_path, "files", {"train": {"a.tgz": datafile}}), said.append)
    steps = [int(line.split()[1].split("/")[0]) for line in said if line.startswith("progress: ")]
    assert steps == sorted(set(steps))
    assert len(steps) > 10
