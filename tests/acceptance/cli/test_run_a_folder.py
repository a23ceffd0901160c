"""`trainshed run -- COMMAND`, through the real API and worker."""

import json

from tests.support import projects
from tests.support.cli import Cli
from tests.support.projects import in_git

TRAIN = """
import os, pathlib, sys
rows = pathlib.Path("data/rows").read_text() + pathlib.Path(sys.argv[1]).read_text()
print(rows, os.environ["MODE"], len(os.environ["KEY"]), os.environ.get("RANK"), file=sys.stderr)
pathlib.Path(os.environ["TRAINSHED_MODEL_DIR"], "model").write_text(rows)
"""


def test_a_folder_runs_with_its_data_and_its_commit_as_the_file_from_init_does(
    user, monkeypatch, capfd, tmp_path
):
    files = {"train.py": TRAIN, ".gitignore": "data\njob.yaml\n", "data/rows": "a", "../test.csv": "b"}
    folder = projects.write(tmp_path / "project", files)
    for line in ("init -b main", "add .", "commit -m first", "remote add origin https://me:pw@example.com/a"):
        in_git(folder, line)
    user.expect(201, "PUT", "/v1/secrets/KEY", json={"value": "four"})
    cli = Cli(monkeypatch, capfd, folder)
    cli.act_as(user)
    flags = "--name try --memory 500M -e MODE=fast --secret KEY --data data --data ../test.csv"
    words = [*flags.split(), "--", "python", "train.py", "../test.csv"]

    def manifest(*arguments):
        ran = cli("run", "--json", *arguments)
        job = json.loads(ran.out)
        assert "ab fast 4 None\n" in ran.err
        assert (job["name"], job["warnings"]) == ("try", [])
        assert (folder / "output" / job["id"] / "model/model").read_text() == "ab"
        found = cli.json("jobs", "manifest", job["id"])
        return {name: value for name, value in found.items() if name not in ("job_id", "finished_at")}

    first = manifest(*words)
    commit = in_git(folder, "rev-parse HEAD")
    assert first["git"] == {
        "commit": commit,
        "branch": "main",
        "remote": "https://example.com/a",
        "dirty": False,
    }
    cli("init", *words)
    assert manifest(".") == first

    in_git(folder, "commit --allow-empty -m second")
    again = manifest("--", "job.yaml")
    assert (again["git"]["commit"] == commit, again["spec_sha256"]) == (False, first["spec_sha256"])
