"""Installs a user's conda packages, and prints what a job must know of the prefix.

It takes the path of a request in JSON, and then the folders from which the service imports.
"""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

_CHANNEL = "conda-forge"
# Anaconda's terms for `defaults` bind the operator, so conda-forge stands in for it, as in Miniforge.
_NOT_CHANNELS = ("defaults", "nodefaults", _CHANNEL)
_SHELLS_OWN = ("PATH", "PWD", "OLDPWD", "SHLVL", "_")


async def install(request: dict[str, Any]) -> None:
    import rattler

    cache = Path(request["cache"])
    listed = [_CHANNEL if name in _NOT_CHANNELS else os.path.expandvars(name) for name in request["channels"]]
    _say(f"Solving for {len(request['specs'])} conda packages")
    records = await rattler.solve(
        list(dict.fromkeys([*listed, _CHANNEL])),
        request["specs"],
        gateway=rattler.Gateway(cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
        channel_priority=rattler.ChannelPriority.Flexible,
        constraints=request["constraints"],
        add_pip_as_python_dependency=True,
    )
    for record in sorted(records, key=lambda record: record.name.normalized):
        _say(f" + {record.name.normalized} {record.version} {record.build}")
    await rattler.install(
        records, request["prefix"], cache / "packages", execute_link_scripts=True, show_progress=False
    )


def activation_variables(prefix: Path) -> dict[str, str]:
    """Packages such as compilers, CUDA and Java set variables from scripts."""
    from rattler import shell

    script = shell.activate(prefix, shell.ActivationVariables(), shell.Shell.bash).script
    argv = ["bash", "-c", '{ eval "$1"; } >&2; env -0', "bash", script]
    printed = subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout.decode(errors="replace")
    after = (entry.partition("=") for entry in printed.split("\0") if entry)
    return {
        name: value for name, _, value in after if name not in _SHELLS_OWN and os.environ.get(name) != value
    }


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def main(request: dict[str, Any]) -> None:
    prefix = Path(request["prefix"])
    try:
        asyncio.run(install(request))
        variables = activation_variables(prefix) | request["variables"]
    except Exception as error:  # rattler's errors share no base, and a traceback would only hide the cause
        _say(str(error).strip())
        os._exit(1)
    has_python = (prefix / "bin" / "python").exists()
    print(
        json.dumps({"has_conda": True, "uses_condas_python": has_python, "variables": variables}), flush=True
    )
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down


if __name__ == "__main__":
    sys.path += sys.argv[2:]
    main(json.loads(Path(sys.argv[1]).read_bytes()))
