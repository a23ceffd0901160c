"""`python -m trainshed_worker.programs.importing ORDER.json`"""

import sys
from functools import partial
from pathlib import Path

from trainshed.domain.errors import TrainshedError
from trainshed_worker.programs.importing.fetch import fetch
from trainshed_worker.programs.importing.order import Order
from trainshed_worker.programs.status_lines import failure_line


def main(order_file: Path) -> int:
    try:
        fetch(Order.model_validate_json(order_file.read_bytes()), partial(print, flush=True))
    except TrainshedError as error:
        print(failure_line(error), file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
