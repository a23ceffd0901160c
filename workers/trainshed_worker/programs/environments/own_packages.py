"""Runs in an environment's own Python, which may be as old as 3.7.

`list SOURCE` prints the packages that were installed from folders within SOURCE.
`hook VARIABLE` makes that Python also import from the prefix that VARIABLE names when it starts.
"""

import json
import sys
import sysconfig
from pathlib import Path
from urllib.parse import unquote, urlsplit

SITE = Path(sysconfig.get_paths()["purelib"])


def print_packages(source: Path) -> None:
    found = []
    for record in sorted(SITE.glob("*.dist-info/direct_url.json")):
        origin = json.loads(record.read_text("utf-8"))
        folder = Path(unquote(urlsplit(origin["url"]).path)).resolve()
        if "dir_info" in origin and source in (folder, *folder.parents):
            name, is_editable = (
                record.parent.name.partition("-")[0],
                origin["dir_info"].get("editable", False),
            )
            found.append(
                {"name": name, "folder": str(folder.relative_to(source)), "is_editable": is_editable}
            )
    print(json.dumps(found))


def write_hook(variable: str) -> None:
    """Not PYTHONPATH, where Python passes over the .pth files that editable installs consist of."""
    within = f"/{SITE.relative_to(sys.prefix)}"
    line = f"import os, site; p = os.environ.get({variable!r}); p and site.addsitedir(p + {within!r})\n"
    (SITE / "trainshed.pth").write_text(line, "utf-8")


if __name__ == "__main__":
    action, argument = sys.argv[1:]
    if action == "list":
        print_packages(Path(argument).resolve())
    else:
        write_hook(argument)
