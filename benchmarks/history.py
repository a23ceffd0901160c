"""Submit, get and list with 1,000,000 finished and 10,000 queued jobs, against 1,000 of each.

history.sql fills two services, which run side by side and are asked in turn. Their one worker is busy. Every
list is a page of 20, so that both do the same work but for the search, and the search is most of it.
"""

import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from benchmarks.client import Client
from benchmarks.service import JOBS, up
from benchmarks.table import Row, p95_ms
from tests.support.user import command

USERS, PAGE, BASELINE = 8, 20, 1000
BUSY, DEPARTED, OCCASIONAL = 0, 6, 7
"""Users, as history.sql describes them."""
MOST_SECONDS_A_LIST = 3
LISTS = {
    "the busiest user": (
        BUSY,
        [
            "",
            *("scope=all", "state=queued", "state=failed", "state=running&state=queued"),
            *("tag=project-1", "tag=paper", "name=experiment-1", "pinned=true"),
            *("solver_id=slv_1", "dataset_id=ds_old", "sweep_id=swp_1"),
            *("sort=created_at", "sort=-started_at", "sort=-finished_at", "sort=-priority"),
            *("sort=-metrics.accuracy", "sort=metrics.loss", "scope=all&sort=-metrics.accuracy"),
            *("sweep_id=swp_1&sort=-metrics.accuracy", "tag=project-1&sort=-metrics.accuracy"),
            *("state=queued&sort=-priority", "state=queued&sort=-finished_at"),
        ],
    ),
    "a user with only old jobs": (DEPARTED, ["", "sort=-finished_at", "sort=-metrics.accuracy"]),
    "a user with 50 jobs": (OCCASIONAL, ["", "sort=-metrics.accuracy"]),
}
_PLAIN_INDEXES = """
SELECT indexrelid::regclass, pg_get_indexdef(indexrelid) FROM pg_index
WHERE NOT indisunique AND indrelid = ANY ('{jobs, last_values, uses}'::regclass[])
"""
# These hold only while the tables are filled.
_IN_BULK = """
BEGIN;
SET LOCAL session_replication_role = replica;
SET LOCAL work_mem = '256MB';
SET LOCAL maintenance_work_mem = '512MB';
"""


def fill(rig, user_ids, finished, queued):
    script = Path(__file__).with_suffix(".sql").read_text()
    with psycopg.connect(rig.backend.settings.required("database_url"), autocommit=True) as connection:
        run = connection.execute
        run(_IN_BULK)
        indexes = run(_PLAIN_INDEXES).fetchall()
        for name, _ in indexes:
            run(f"DROP INDEX {name}")
        run(script.format(users=f"ARRAY{user_ids}", finished=finished, queued=queued))
        for _, definition in indexes:
            run(definition)
        run("COMMIT")
        # Or Postgres would do all this by itself, during the measurement.
        run("VACUUM (ANALYZE)")
        run("CHECKPOINT")


@contextmanager
def service_with(finished, queued):
    with up(workers=0, lease_seconds=3600) as service, service.rig() as rig:
        users = [service.admin.new_user() for _ in range(USERS)]
        rig.running()
        fill(rig, [user.get("/v1/users/me")["id"] for user in users], finished, queued)
        yield users


def compare(title, users, samples, request):
    """`request` takes a client of the large service or of the small one, and returns the seconds."""
    timings, deadline = ([], []), time.monotonic() + MOST_SECONDS_A_LIST
    with Client(users[0]) as large, Client(users[1]) as small:
        request(large), request(small)
        for number in range(samples):
            for client, taken in zip((large, small), timings, strict=True):
                taken.append(request(client))
            if number and time.monotonic() > deadline:
                break
    return Row(
        f"{title}, p95", p95_ms(timings[0]), "ms", (f"{BASELINE:,} jobs", p95_ms(timings[1])), ("≤", 2)
    )


def getting(users):
    """Each time another job, from all over the history."""
    ids = {user.url: [job["id"] for job in user.get(JOBS, sort="metrics.loss")["items"]] for user in users}
    return lambda client: client.seconds(f"{JOBS}/{ids[client.url].pop()}")


def measure(options):
    finished, queued, samples = options.size((1_000_000, 10_000, 60), (20_000, 1000, 5))
    with ExitStack() as stack:
        teams = [stack.enter_context(service_with(*size)) for size in ((finished, queued), (BASELINE,) * 2)]
        by_user, many = list(zip(*teams, strict=True)), f"{finished:,} jobs"
        body = {"solver": command("true")}
        yield compare(f"{many}: submit", by_user[BUSY], samples, lambda client: client.seconds(JOBS, body))
        yield compare(f"{many}: get", by_user[BUSY], samples, getting(by_user[BUSY]))
        for who, (number, queries) in LISTS.items():
            for query in queries:
                path = f"{JOBS}?limit={PAGE}&{query}".rstrip("&")
                assert all(len(user.http.get(path).json()["items"]) == PAGE for user in by_user[number]), path
                title = f"{many}: list {f'`{query}` ' if query else ''}of {who}"
                yield compare(title, by_user[number], samples, lambda each, path=path: each.seconds(path))
