"""Vowpal Wabbit on the arguments that come on stdin, as JSON, where their length has no limit.

`python -m vowpalwabbit` saves the model in a destructor, and so exits with 0 when that fails.
"""

import json
import sys

import vowpalwabbit

from .task import Failure


def main() -> None:
    try:
        vowpalwabbit.Workspace(arg_list=json.load(sys.stdin)).finish()
    except RuntimeError as error:
        sys.exit(str(Failure("vw_error", f"Vowpal Wabbit stopped: {error}")))


if __name__ == "__main__":
    main()
