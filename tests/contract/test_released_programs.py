"""The release's own client, command line and OpenAPI document still fit today's server."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from tests.contract import released
from tests.released import unpack
from tests.support.service import outside_environment
from tests.support.web import answer
from trainshed.api.openapi.tree import operations, resolved

PROGRAM = Path(__file__).parent / "clients" / "released_client.py"
JOB_FILE = """
solver:
  spec:
    trainer: command
    command: [sh, train.sh, "{{rate}}"]
    predict_command: [sh, predict.sh]
    code_datafile_id: .
dataset:
  format: lines
  splits:
    train: {datafile_ids: [lines.txt]}
params: {rate: 1}
"""
JOB_FOLDER = {
    "job.yaml": JOB_FILE,
    "lines.txt": "a line\n",
    "train.sh": 'echo "metrics: loss=$1"; cp "$TRAINSHED_DATA_DIR/train/data.txt" "$TRAINSHED_MODEL_DIR"',
    "predict.sh": """echo '{"input": "a", "label": "yes"}' > "$TRAINSHED_OUTPUT_DIR/results.jsonl" """,
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return unpack("source", tmp_path_factory.mktemp("release"))


@pytest.fixture
def old_python(source, tmp_path):
    """Runs Python with the release's packages in place of today's, and returns its stdout."""
    env = outside_environment() | {
        "PYTHONPATH": f"{source / 'app'}:{source / 'workers'}",
        "TRAINSHED_HOME": str(tmp_path / "home"),
    }

    def run(*arguments, stdin="", **variables):
        argv = [sys.executable, "-P", *arguments]
        done = subprocess.run(
            argv, cwd=tmp_path, env=env | variables, input=stdin, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert Path(run("-c", "import trainshed; print(trainshed.__file__)").strip()).is_relative_to(source)
    return run


def operation_for(document, exchange):
    for method, route, operation in operations(document):
        pattern = re.sub(r"{\w+}", "[^/]+", route.replace("{path}", ".+"))
        if method == exchange["method"] and re.fullmatch(pattern, exchange["path"]):
            return operation
    raise LookupError(exchange)


def test_the_client_gets_from_every_route_what_the_document_promised(
    old_python, start_service, web, tmp_path
):
    service = start_service(allow_unsandboxed=True)  # its own, because the program drains the worker
    url = web.serve("/more.txt", answer(b"imported\n"))
    old_python(PROGRAM, url, TRAINSHED_URL=service.url, TRAINSHED_TOKEN=service.token)

    document, answered = released(), set()
    for exchange in json.loads((tmp_path / "exchanges.json").read_bytes()):
        operation = operation_for(document, exchange)
        promised = resolved(document, operation["responses"][str(exchange["status"])])
        if exchange["body"] is not None:
            schema = promised["content"][exchange["type"]]["schema"]
            components = {"schemas": document["components"]["schemas"]}
            jsonschema_rs.validate(
                schema | {"components": components}, exchange["body"], validate_formats=True
            )
        if exchange["status"] < 300:
            answered.add(operation["operationId"])
    routes = {each["operationId"] for _, route, each in operations(document) if route.startswith("/v1/")}
    assert routes - answered == {"follow_events"}  # for browsers, so the client has no method for it


def test_the_command_line_runs_a_job_file_and_predicts(old_python, user, tmp_path):
    def trainshed(*arguments, stdin=""):
        return old_python("-m", "trainshed", *arguments, stdin=stdin)

    (tmp_path / "job").mkdir()
    for name, text in JOB_FOLDER.items():
        (tmp_path / "job" / name).write_text(text)
    trainshed("login", user.url, stdin=user.token)

    assert "metrics: loss=0.25\n" in trainshed("run", "job", "-p", "rate=0.25", "--output", "out")
    assert (tmp_path / "out/model/data.txt").read_text() == "a line\n"
    [job] = user.get("/v1/training-jobs")["items"]
    assert re.search(rf"{job['id']}.*succeeded", trainshed("jobs", "list"))
    [result] = json.loads(trainshed("predict", job["id"], "job/lines.txt", "--json"))
    assert result["label"] == "yes"
