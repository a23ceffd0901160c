"""`python -m trainshed_worker.programs.preparation REQUEST.json`"""

import sys
from pathlib import Path

from PIL import Image
from pydantic import TypeAdapter

from trainshed.domain.datasets import DatasetSummary
from trainshed.domain.errors import JobFailure
from trainshed_worker.programs.preparation.prepare import prepare
from trainshed_worker.programs.preparation.request import MAX_SUMMARY_BYTES, SUMMARY_FILE, Request
from trainshed_worker.programs.status_lines import failure_line


def say(line: str) -> None:
    """A job's log is UTF-8, whatever the locale."""
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


def main(request_file: Path) -> int:
    request = TypeAdapter(Request).validate_json(request_file.read_bytes())
    Image.MAX_IMAGE_PIXELS = request.max_image_pixels  # or Pillow's own limit would override a higher one
    try:
        summary = prepare(request, say)
        document = TypeAdapter(DatasetSummary).dump_json(summary)
        if len(document) > MAX_SUMMARY_BYTES:
            raise JobFailure(
                "bad_layout",
                f"The label counts take over {MAX_SUMMARY_BYTES:,} bytes. Use shorter labels.",
            )
    except JobFailure as failure:
        print(failure_line(failure), file=sys.stderr)
        return 1
    for warning in summary.warnings:
        say(f"Warning: {warning}")
    (request.scratch / SUMMARY_FILE).write_bytes(document)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
