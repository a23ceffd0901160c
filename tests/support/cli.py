"""The `trainshed` command inside the test's own process, which spares each call an interpreter's start."""

import io
import json
import signal
import sys
from dataclasses import dataclass

import pytest

from trainshed.cli.main import main


@dataclass
class Outcome:
    out: str
    err: str


class Cli:
    def __init__(self, monkeypatch, capfd, folder):
        self._monkeypatch, self._capfd = monkeypatch, capfd
        monkeypatch.chdir(folder)
        monkeypatch.setenv("TRAINSHED_HOME", str(folder / "state"))
        self.act_as(None)

    def act_as(self, user):
        self._monkeypatch.setenv("TRAINSHED_URL", user.url if user else "")
        self._monkeypatch.setenv("TRAINSHED_TOKEN", user.token if user else "")

    def __call__(self, *arguments, stdin=b"", status=0):
        handlers = {each: signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
        self._capfd.readouterr()
        with self._monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["trainshed", *arguments])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            patch.setattr(sys, "excepthook", sys.excepthook)  # Typer sets its own
            with pytest.raises(SystemExit) as ended:
                main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        outcome = Outcome(*self._capfd.readouterr())
        assert (ended.value.code or 0) == status, outcome
        return outcome

    def id(self, *arguments):
        [id] = self(*arguments).out.splitlines()
        return id

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).out)

    def error(self, *arguments, status=1, stdin=b""):
        """The one line that is not the command's own report of what it was doing."""
        lines = self(*arguments, status=status, stdin=stdin).err.splitlines()
        [error] = [line for line in lines if not line.startswith("trainshed: ")]
        assert error.startswith("Error: ")
        return error
