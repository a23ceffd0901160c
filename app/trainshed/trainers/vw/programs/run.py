"""Vowpal Wabbit on the arguments that come on stdin, as JSON, where their length has no limit.

`python -m vowpalwabbit` saves the model in a destructor, and so exits with 0 when that fails.
"""

import ctypes
import json
import sys

import vowpalwabbit

from .task import Failure


def _keep_off_dns() -> None:
    """A node looks up each peer's name, only to log it, and aborts if no name server answers."""
    if configure := getattr(ctypes.CDLL(None), "__nss_configure_lookup", None):  # glibc's
        configure(b"hosts", b"files")


def main() -> None:
    _keep_off_dns()
    try:
        vowpalwabbit.Workspace(arg_list=json.load(sys.stdin)).finish()
    except RuntimeError as error:
        sys.exit(str(Failure("vw_error", f"Vowpal Wabbit stopped: {error}")))


if __name__ == "__main__":
    main()
