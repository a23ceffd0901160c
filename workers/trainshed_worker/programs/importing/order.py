"""What the worker asks of `python -m trainshed_worker.programs.importing ORDER.json`."""

from pathlib import Path

from pydantic import BaseModel, Field, IPvAnyNetwork


class Order(BaseModel, hide_input_in_errors=True):
    url: str = Field(repr=False)
    name: str | None
    sha256: str | None
    allowed_networks: tuple[IPvAnyNetwork, ...]
    max_bytes: int
    timeout_seconds: float
    backoff_seconds: float
    scratch: Path
    destination: Path
    """The file that success leaves."""
