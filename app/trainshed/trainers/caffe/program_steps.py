"""How a plan runs the scripts in `programs/`."""

from pathlib import Path

FOLDER = Path(__file__).resolve().with_name("programs")
ENV = {
    "GLOG_logtostderr": "1",
    "PYTHONPATH": str(FOLDER.parent),
    "PYTHONIOENCODING": "utf-8",
    "HDF5_USE_FILE_LOCKING": "FALSE",  # nothing writes to a dataset, and a network mount may refuse the lock
}


def argv(name: str, *arguments: str) -> list[str]:
    return ["python", "-B", "-s", "-m", f"{FOLDER.name}.{name}", *arguments]
