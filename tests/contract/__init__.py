"""docs/openapi.json, the promise to generated clients. `make openapi` writes it."""

import json
from pathlib import Path

from tests.released import source_file

ROOT = Path(__file__).parents[2]
COMMITTED = ROOT / "docs" / "openapi.json"
JOB_SCHEMA = ROOT / "docs" / "job.schema.json"


def as_text(document):
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def committed():
    return json.loads(COMMITTED.read_bytes())


def released():
    return json.loads(source_file("docs/openapi.json"))
