"""Write docs/openapi.json, unless that would break a client generated from it or from the release's.

The schema of job files follows from the same types, so it is written too.
"""

import sys

from tests.contract import COMMITTED, JOB_SCHEMA, as_text, committed, released
from tests.contract.compatibility import breaks
from trainshed.api.openapi import build
from trainshed.cli.job_file import json_schema

document = build()
promised = [released(), committed()] if COMMITTED.exists() else [released()]
if found := dict.fromkeys(each for earlier in promised for each in breaks(earlier, document)):
    sys.exit(
        "\n  ".join([f"{COMMITTED.name} is unchanged, because this would break generated clients:", *found])
    )
COMMITTED.write_text(as_text(document), encoding="utf-8")
JOB_SCHEMA.write_text(json_schema.as_text(), encoding="utf-8")
