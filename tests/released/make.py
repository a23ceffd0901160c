"""Makes the archives by running the release. It needs root, to give the release a host name of its own.

git worktree add ../release 3fe80ac && make -C ../release install
.venv/bin/python -m tests.released.make ../release
"""

import gzip
import json
import lzma
import re
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from tests.released import ARCHIVES, COMMIT, answers, opening, resources
from tests.support import servers
from tests.support.service import outside_environment
from tests.support.user import FINAL_STATES, User
from tests.support.web import web_server
from trainshed.embedded.postgres import major_version
from trainshed.runtimes import programs
from trainshed.settings import Settings, load

# Jobs print their paths, so these get into the data. The cache is kept for the next run.
SCRATCH, CACHE = Path("/tmp/trainshed-0.1.0"), Path("/tmp/trainshed-0.1.0-cache")
RENAMED_HOST = ("unshare", "--uts", "sh", "-c", 'hostname old-machine && exec "$@"', "sh")
KINDS = ("datafiles", "datasets", "solvers", "training-jobs", "sweeps", "predictions", "tokens")


def main(checkout):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", checkout, *arguments])

    if not git("rev-parse", "HEAD").decode().startswith(COMMIT) or git("status", "--porcelain"):
        sys.exit(f"{checkout} is not an unchanged checkout of {COMMIT}.")
    source = git("archive", "HEAD", "app", "workers", "docs/openapi.json")
    (ARCHIVES / "source.tar.xz").write_bytes(lzma.compress(source, preset=9))

    release = (*RENAMED_HOST, checkout / ".venv/bin/trainshed")
    home, backup = SCRATCH / "data-directory", SCRATCH / "backup"
    SCRATCH.mkdir(mode=0o700)
    try:
        tokens = fill(release, home, backup / "backup")
        shutil.copy(home / "secret-key", backup)
        replace_postgres_by_a_dump(home)
        record(release, home, tokens, open_data_directory)
        record(release, backup, tokens, open_backup)
        for folder in (home, backup):
            require_no_trace_of(folder, checkout)
            pack(folder)
    finally:
        shutil.rmtree(SCRATCH)


def fill(release, home, backup):
    """Create every kind of resource, take the backup while work is running, and stop. Return the tokens."""
    mounted = SCRATCH / "mounted"
    mounted.mkdir()
    (mounted / "held-out.csv").write_text("x,y\n3,4\n")
    with ExitStack() as stack:
        web = stack.enter_context(web_server(port=resources.WEB_PORT))
        s3 = stack.enter_context(servers.s3(SCRATCH / "s3"))
        with closing(s3.client()) as client:
            client.create_bucket(Bucket="corpora")
            client.put_object(Bucket="corpora", Key="train/part.csv", Body=b"x,y\n1,2\n")
        variables = s3.env | {
            "TRAINSHED_DATA_ROOTS": f"s3://corpora,{mounted.as_uri()}",
            "TRAINSHED_WORKER_ADDRESS": "127.0.0.1",
            "TRAINSHED_CACHE_DIR": str(CACHE),
        }
        for runtime in ("caffe", "vw", "lda"):  # or a job's log would tell where it came from
            argv = [*release, "runtimes", "install", runtime]
            subprocess.run(argv, env=outside_environment() | variables, check=True)
        flags = ("--workers", "2", "--cpus", "2")
        admin = stack.enter_context(opening.up(home, *flags, trainshed=release, **variables))
        tokens = resources.create_users(admin)
        users = (
            stack.enter_context(closing(User(admin.url, tokens[each]))) for each in ("owner", "teammate")
        )
        made = resources.Resources(*users, web)
        made.create_data(mounted.as_uri(), "s3://corpora/train/")
        made.create_finished_jobs()
        made.create_sweeps()
        made.create_unfinished_work()
        subprocess.run(
            [*release, "backup", backup, "--data-dir", home], env=outside_environment(), check=True
        )
    return tokens


def replace_postgres_by_a_dump(home):
    pg_dump = programs.postgres_bin(load(Settings), major_version(home / "postgres")) / "pg_dump"
    with servers.postgres(home) as postgres:
        argv = [pg_dump, "--no-owner", "--rows-per-insert=1000", postgres.url("trainshed")]
        dump = subprocess.check_output(argv)
    # These lines are for psql, for a newer Postgres than some, or about the machine.
    dump = re.sub(rb"(?m)^(\\(un)?restrict |SET transaction_timeout |-- Dumped ).*\n", b"", dump)
    (home / opening.DUMP).write_bytes(dump)
    (home / "postgres.log").unlink()
    for folder in ("postgres", "logs"):
        shutil.rmtree(home / folder)


def open_data_directory(release, folder, home):
    shutil.copytree(folder, home)
    opening.load_dump(home)


def open_backup(release, folder, home):
    home.mkdir(mode=0o700)
    shutil.copy(folder / "secret-key", home)
    argv = [*release, "restore", folder / "backup", "--data-dir", home]
    subprocess.run(argv, env=outside_environment(), check=True)


def record(release, folder, tokens, open_into):
    """Let the release open a copy, with no worker to change anything, and note all that it answers."""
    home, opened_at = SCRATCH / f"opened-{folder.name}", datetime.now(UTC)
    open_into(release, folder, home)
    with opening.up(home, "--workers", "0", trainshed=release) as admin, ExitStack() as stack:
        users = {name: stack.enter_context(closing(User(admin.url, token))) for name, token in tokens.items()}
        users["admin"] = admin
        recorded = {
            name: {path: timeless(answers.read(users[name], path), opened_at) for path in paths}
            for name, paths in reads(users).items()
        }
    text = json.dumps({"tokens": tokens, "answers": recorded}, indent=1)
    (folder / "answers.json").write_text(text)


def reads(users):
    """The paths to read, by who reads them."""

    def listed(name, kind, **query):
        return users[name].get(f"/v1/{kind}", **query)["items"]

    def everything_of(name):
        for kind in KINDS:
            yield from (f"/v1/{kind}", f"/v1/{kind}?scope=all")
            for document in listed(name, kind):
                yield from parts(users[name], kind, document)

    cursor = quote(users["owner"].get("/v1/training-jobs", limit=3)["next_cursor"])
    queries = ("sort=-metrics.loss", "tag=best", "state=failed", "pinned=true", f"limit=3&cursor={cursor}")
    accounts = [f"/v1/{kind}/{each['id']}" for kind in ("users", "workers") for each in listed("admin", kind)]
    return {
        "owner": [
            *everything_of("owner"),
            *(f"/v1/training-jobs?{query}" for query in queries),
            *("/v1/users/me", "/v1/secrets", "/v1/secrets/API_KEY"),
        ],
        "teammate": [
            *everything_of("teammate"),
            *(f"/v1/training-jobs/{job['id']}" for job in listed("owner", "training-jobs")),
        ],
        "admin": [
            *("/v1/users", "/v1/workers", *accounts),
            *(f"/v1/users/{user['id']}/storage" for user in listed("admin", "users")),
        ],
        "spare": ["/v1/users/me"],
        "disabled": ["/v1/users/me"],
    }


def parts(user, kind, document):
    path = f"/v1/{kind}/{document['id']}"
    logs = ["logs/stdout", "logs/stderr"]
    names = {
        "datafiles": ["content", *logs],
        "datasets": logs,
        "training-jobs": [*logs, "history", "artifacts", "model", "manifest", "metrics"],
        "sweeps": ["trials", "trials.csv"],
        "predictions": ["results", *logs],
    }.get(kind, [])
    if kind == "training-jobs":
        names += [f"artifacts/{quote(each['path'])}" for each in user.items(document, "artifacts")]
        names += [f"logs/stderr?attempt={attempt}" for attempt in range(1, document["attempt"])]
        names += [f"logs/stdout?rank={rank}" for rank in range(1, document["nodes"])]
        names += ["metrics?name=loss&thin=true&limit=8", "logs/stdout?tail=2"]
        if document["state"] in FINAL_STATES and document["name"] != "verbose":
            names.append("events")
    return [path, *(f"{path}/{name}" for name in names)]


def timeless(value, opened_at):
    """Without the times that opening set, why work is waiting, and the `seen_at` that the test moves."""
    if isinstance(value, dict):
        is_waiting = "id" in value and value.get("state") in ("queued", "pending")
        passing = {"seen_at", "reason"} if is_waiting else {"seen_at"}
        return {
            name: answers.ANY if name in passing else timeless(each, opened_at)
            for name, each in value.items()
        }
    if isinstance(value, list):
        return [timeless(each, opened_at) for each in value]
    is_time = isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", value)
    if is_time and opened_at <= datetime.fromisoformat(value) <= datetime.now(UTC):
        return answers.ANY
    return value


def require_no_trace_of(folder, checkout):
    traces = [
        rf"\b{re.escape(socket.gethostname())}\b",
        *(re.escape(f"{each}/") for each in (checkout, Path.home())),
    ]
    for file in (each for each in folder.rglob("*") if each.is_file()):
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        # Postgres writes binary columns, such as logs, in hexadecimal.
        content += b" ".join(
            bytes.fromhex(each.decode()) for each in re.findall(rb"\\x((?:[0-9a-f]{2})+)", content)
        )
        if found := re.search("|".join(traces).encode(), content):
            sys.exit(f"{file} names this machine: {content[max(0, found.start() - 80) : found.end() + 80]!r}")


def pack(folder):
    def without_owner(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(ARCHIVES / f"{folder.name}.tar.xz", "w:xz", preset=9) as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
