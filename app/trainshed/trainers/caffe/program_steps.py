"""How a plan runs the scripts in `programs/`."""

from pathlib import Path

FOLDER = Path(__file__).resolve().with_name("programs")
ENV = {"GLOG_logtostderr": "1", "PYTHONPATH": str(FOLDER.parent), "PYTHONIOENCODING": "utf-8"}


def argv(name: str, *arguments: str) -> list[str]:
    return ["python", "-B", "-s", "-m", f"{FOLDER.name}.{name}", *arguments]
