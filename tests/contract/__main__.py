"""Write docs/openapi.json, unless that would break a client generated from the one that is there."""

import sys

from tests.contract import COMMITTED, as_text, committed
from tests.contract.compatibility import breaks
from trainshed.api.openapi import build

document = build()
if COMMITTED.exists() and (found := breaks(committed(), document)):
    sys.exit(
        "\n  ".join([f"{COMMITTED.name} is unchanged, because this would break generated clients:", *found])
    )
COMMITTED.write_text(as_text(document), encoding="utf-8")
