"""Write docs/openapi.json, unless that would break a client generated from it or from the release's."""

import sys

from tests.contract import COMMITTED, as_text, committed, released
from tests.contract.compatibility import breaks
from trainshed.api.openapi import build

document = build()
promised = [released(), committed()] if COMMITTED.exists() else [released()]
if found := dict.fromkeys(each for earlier in promised for each in breaks(earlier, document)):
    sys.exit(
        "\n  ".join([f"{COMMITTED.name} is unchanged, because this would break generated clients:", *found])
    )
COMMITTED.write_text(as_text(document), encoding="utf-8")
