"""What version 0.1.0 left in the world, which every later version must go on serving.

`make.py` made the archives by running that release. Never make them with a later commit.

archives/source.tar.xz            its packages, for their client and command line, and its OpenAPI document
archives/backup.tar.xz            what `trainshed backup` wrote while the service ran
archives/data-directory.tar.xz    what `trainshed up` left when it was stopped

Each of the last two has `answers.json`: what the release itself answered when it opened that data.

Postgres's own files are large, and fit only one major version and processor. So the data directory has a
`pg_dump` in their place, from which the test builds them. Its other files are as the release wrote them,
less the logs of its processes.
"""

import tarfile
from pathlib import Path

COMMIT = "3fe80ac"
ARCHIVES = Path(__file__).with_name("archives")


def unpack(name, folder):
    with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
        # Python has had filters only since 3.11.4, and warns from 3.12 on unless one is chosen.
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(folder)
    return folder


def source_file(path):
    with tarfile.open(ARCHIVES / "source.tar.xz") as archive:
        return archive.extractfile(path).read()
