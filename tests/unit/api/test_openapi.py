"""The OpenAPI document is complete, is the one that is committed, and breaks no generated client."""

import copy
import json
import re
import subprocess

import jsonschema_rs
import pytest

from tests.contract import COMMITTED, ROOT, as_text, committed, released
from tests.contract.compatibility import breaks
from trainshed.api import openapi
from trainshed.api.openapi.tree import nodes, operations, resolved
from trainshed.schemas.datasets import DatasetRequest
from trainshed.schemas.events import PAYLOADS
from trainshed.schemas.jobs import JobRequest
from trainshed.schemas.solvers import SolverRequest


@pytest.fixture(scope="module")
def document():
    return json.loads(json.dumps(openapi.build()))


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True).stdout.strip()


def earlier_documents():
    """Every clone has the committed file, which `make openapi` never breaks. These catch a way around it."""
    revisions = git("merge-base", "HEAD", "origin/main"), git("describe", "--tags", "--abbrev=0")
    texts = (git("show", f"{revision}:docs/openapi.json") for revision in revisions if revision)
    return [json.loads(text) for text in texts if text]


def test_the_committed_document_is_the_service_s(document):
    is_current = COMMITTED.read_text(encoding="utf-8") == as_text(document)
    assert is_current, "docs/openapi.json is stale: run `make openapi`"


def test_no_client_of_an_earlier_document_is_broken(document):
    for earlier in (released(), committed(), *earlier_documents()):
        assert breaks(earlier, document) == []


def test_every_operation_and_parameter_is_described(document):
    for *_, operation in operations(document):
        name = operation["operationId"]
        assert re.fullmatch(r"[a-z]+(_[a-z]+){1,2}", name)
        assert operation.get("description"), name
        assert operation["tags"][0] in [tag["name"] for tag in document["tags"]]
        for parameter in operation.get("parameters", []):
            assert parameter.get("description"), (name, parameter["name"])


def test_schemas_have_plain_names_and_every_reference_leads_to_one(document):
    assert [name for name in document["components"]["schemas"] if not name.isalpha()] == []
    referred = {node["$ref"] for node in nodes(document) if "$ref" in node}
    declared = {
        f"#/components/{section}/{name}"
        for section, members in document["components"].items()
        for name in members
        if section != "securitySchemes"
    }
    assert referred == declared


def test_every_body_has_an_example_that_fits_its_schema(document):
    bodies = [node["content"] for node in nodes(document) if "content" in node]
    assert len(bodies) > len(document["paths"])
    for media in (media for content in bodies for media in content.values()):
        schema = {**media["schema"], "components": {"schemas": document["components"]["schemas"]}}
        assert media["examples"]
        for example in media["examples"].values():
            jsonschema_rs.validate(schema, resolved(document, example)["value"], validate_formats=True)


def test_the_examples_also_pass_the_checks_that_no_schema_expresses(document):
    examples = {name: each["value"] for name, each in document["components"]["examples"].items()}
    for model in (DatasetRequest, SolverRequest, JobRequest):
        for name in (name for name in examples if model.__name__ in name):
            model.model_validate(examples[name])
    events = dict(re.findall(r"event: (\w+)\ndata: (.*)", examples["Events"]))
    for type, payload in PAYLOADS.items():
        payload.model_validate_json(events[type])


def changed(document, pointer, value):
    """With `value` at a path of keys. None deletes what is there, and a key of `+` appends."""
    result = node = copy.deepcopy(document)
    *parents, last = pointer.split()
    for key in parents:
        node = node[int(key) if isinstance(node, list) else key]
    if last == "+":
        node.append(value)
    elif value is None:
        del node[int(last) if isinstance(node, list) else last]
    else:
        node[last] = value
    return result


S, JOBS, TEXT = "components schemas", "paths /v1/training-jobs", {"type": "string"}
QUERY = {"name": "new", "in": "query", "schema": TEXT}


@pytest.mark.parametrize(
    ("pointer", "value", "complaint"),
    [
        (f"{JOBS} get", None, "list_jobs is gone"),
        (f"{JOBS} get operationId", "find_jobs", "list_jobs is gone"),
        (f"{JOBS} get tags", ["jobs"], "changed its tags"),
        (f"{JOBS} get parameters 0", None, "query limit is gone"),
        (f"{JOBS} get parameters 0 schema maximum", 10, "tighter maximum"),
        (f"{JOBS} get parameters 0 schema default", 10, "changed its default"),
        (f"{JOBS} get parameters +", QUERY | {"required": True}, "query new is now required"),
        (f"{JOBS} post responses 201", None, "create_job 201 is gone"),
        (f"{JOBS} post responses 201 headers ETag", None, "has lost ETag"),
        (f"{JOBS} post responses 201 content application/json schema $ref", "other", "changed its $ref"),
        (JOBS + "/{id}/retry post requestBody required", True, "body is now required"),
        ("paths /healthz get security", [{"bearer": []}], "changed its security"),
        ("webhooks job_ended", None, "job_ended is gone"),
        (f"{S} Artifact", None, "Artifact is gone"),
        (f"{S} Artifact properties size", None, "Artifact.size is gone"),
        (f"{S} Artifact properties size type", "string", "changed its type"),
        (f"{S} Artifact required", ["path"], "Artifact.size may be absent"),
        (f"{S} TrainingJob properties tags items type", "integer", "changed its type"),
        (f"{S} JobRequest required", ["name"], "JobRequest.name is now required"),
        (f"{S} JobRequest properties name anyOf 1", None, "a member of JobRequest.name is gone"),
        (f"{S} JobRequest properties name anyOf 0 pattern", "^a", "tighter pattern"),
        (f"{S} JobState enum +", "archived", "JobState has a new member"),
        (f"{S} SweepAlgorithm enum 0", None, "has lost tpe"),
        (f"{S} LogEvent required", [], "LogEvent.text may be absent"),
    ],
)
def test_a_breaking_change_is_found(document, pointer, value, complaint):
    assert complaint in "\n".join(breaks(document, changed(document, pointer, value)))


@pytest.mark.parametrize(
    ("pointer", "value"),
    [
        (f"{JOBS} get description", "Other words."),
        (f"{JOBS} get parameters +", QUERY),
        (f"{JOBS} get parameters 0 schema maximum", 5000),
        (f"{S} JobRequest properties new", TEXT),
        (f"{S} TrainingJob properties new", TEXT),
        (f"{S} TrainingJob required +", "new"),
        (f"{S} TokenRequest required", None),
        (f"{S} Scope enum +", "team"),
        (f"{S} SweepAlgorithm enum +", "cmaes"),
        (f"{S} Spec oneOf +", {"$ref": "#/components/schemas/NewSpec"}),
    ],
)
def test_an_addition_breaks_nothing(document, pointer, value):
    assert breaks(document, changed(document, pointer, value)) == []
