import random
import re
import sys
from contextlib import ExitStack, closing
from hashlib import sha256

import httpx
import pytest

from tests.support.user import command, python, shell
from tests.support.waiting import until
from trainshed.embedded.process import Process


@pytest.fixture(scope="module")
def counted(service):
    return service.admin.succeed(shell("printf 'one\ntwo\nthree\n'"))


def test_both_streams_are_exact_bytes_of_any_size(user):
    noise = "import random, sys; sys.stdout.buffer.write(random.Random(0).randbytes(20_000_000))"
    job = user.succeed(shell(r"""python -c "$NOISE"; printf '\0\377\r\303' >&2""", env={"NOISE": noise}))
    assert user.log(job) == random.Random(0).randbytes(20_000_000)
    assert user.log(job, "stderr") == b"\0\xff\r\xc3"


def test_a_split_character_10_000_carriage_returns_and_a_100_mb_line_leave_the_stream_alive(user):
    script = r"""
    printf '\303'; sleep 0.2; printf '\251\0\377'
    head -c 10000 /dev/zero | tr '\0' '\r'; head -c 100000000 /dev/zero
    echo; echo metrics: loss=1
    """
    job = user.submit(shell(script))
    expected = b"\xc3\xa9\0\xff" + b"\r" * 10_000 + bytes(100_000_000) + b"\nmetrics: loss=1\n"
    assert sha256(user.log(job, follow=True)).digest() == sha256(expected).digest()
    assert user.wait(job)["metrics"] == {"loss": 1}


def test_a_failure_quotes_its_traceback_and_not_its_progress_bar(user):
    script = """
import atexit, sys
bars = lambda: [print(f"\\r{n}it [00:01, 9.00it/s]", end="", file=sys.stderr) for n in range(500)]
bars(); atexit.register(bars)
{}["epochs"]
"""
    message = user.run(python(script))["reason"]["message"]
    assert (message.endswith("KeyError: 'epochs'"), "it/s" in message) == (True, False)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"tail": 2}, b"two\nthree\n"),
        ({"tail": 0}, b""),
        ({"tail": 99}, b"one\ntwo\nthree\n"),
        ({"tail": 1, "follow": True}, b"three\n"),
        ({"offset": 5, "follow": True}, b"wo\nthree\n"),
        ({"offset": 99}, b""),
        ({"attempt": 1, "rank": 0}, b"one\ntwo\nthree\n"),
    ],
)
def test_a_log_can_be_read_in_part(service, counted, query, expected):
    assert service.admin.log(counted, **query) == expected


def test_a_log_honours_range_and_says_that_it_is_complete(service, counted):
    response = service.admin.expect(206, "GET", counted["stdout_url"], headers={"Range": "bytes=4-6"})
    assert (response.content, response.headers["Log-State"]) == (b"two", "complete")


@pytest.mark.parametrize(("query", "status"), [("attempt=2", 404), ("rank=1", 404), ("tail=1&offset=1", 422)])
def test_a_log_that_cannot_be_is_refused(service, counted, query, status):
    service.admin.expect(status, "GET", f"{counted['stdout_url']}?{query}")


def test_a_follower_gets_lines_as_they_come_and_the_last_before_the_end(user):
    job = user.submit(shell("trap 'printf last; exit' TERM; echo first; sleep 600 & wait"))
    with user.http.stream("GET", job["stdout_url"], params={"follow": True}) as response:
        pieces = response.iter_bytes()
        assert next(pieces) == b"first\n"
        user.cancel(job)
        assert b"".join(pieces) == b"last"
    assert user.job(job)["state"] == "cancelled"


def test_a_crowd_of_followers_each_get_the_log_from_their_own_offset(user):
    job = user.submit(shell("trap 'printf last; exit' TERM; echo first; sleep 600 & wait"))
    user.wait_for_log(job, b"first")
    offsets = [0, 3, 6] * 10
    with ExitStack() as stack:
        followers = [
            stack.enter_context(
                user.http.stream("GET", job["stdout_url"], params={"follow": True, "offset": offset})
            )
            for offset in offsets
        ]
        followers.pop().close()
        user.cancel(job)
        assert [each.read() for each in followers] == [b"first\nlast"[offset:] for offset in offsets[:-1]]


def test_once_a_job_is_made_private_only_its_owner_goes_on_following(service, user):
    job = user.submit(shell("for n in $(seq 600); do echo $n; sleep 0.1; done"), visibility="team")
    follow = {"url": job["stdout_url"], "params": {"follow": True}}
    with (
        user.http.stream("GET", **follow) as own,
        service.admin.new_user().http.stream("GET", **follow) as other,
    ):
        user.expect(200, "PATCH", f"/v1/training-jobs/{job['id']}", json={"visibility": "private"})
        with pytest.raises(httpx.RemoteProtocolError):
            other.read()
        assert user.log(user.wait(user.cancel(job))) == own.read()


def test_following_a_job_that_never_starts_ends_with_it(user):
    job = user.submit(command("true"), resources={"cpus": 4000})
    with user.http.stream("GET", job["stdout_url"], params={"follow": True}) as response:
        user.cancel(job)
        assert response.read() == b""


def test_without_a_console_the_log_reaches_s3_while_the_job_runs_and_the_model_at_its_end(start_service, s3):
    service = start_service(s3=s3, console_logs=False)
    bucket = service.settings["blob_url"].split("/")[2]

    def objects():
        with closing(s3.client()) as client:
            keys = [each["Key"] for each in client.list_objects_v2(Bucket=bucket).get("Contents", [])]
            return {client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    job = service.admin.submit(shell("echo early; sleep 600"))
    assert until(objects) == {b"early\n"}
    assert service.admin.job(job)["state"] == "running"
    service.admin.succeed(shell("printf late >&2; printf weights > $TRAINSHED_MODEL_DIR/m"))
    assert objects() == {b"early\n", b"late", b"weights"}

    until(lambda: b"attempt 1 succeeded" in service.workers[0].log.read_bytes())
    assert b"early" not in service.workers[0].log.read_bytes()


def test_the_worker_s_console_shows_each_line_after_the_job_s_id(service, user):
    job = user.succeed(shell(r"printf 'a\n\377b\n'; sleep 0.1; printf unfinished >&2"))
    prefix = f"[{job['id']}] ".encode()

    def shown():
        """Lines of the worker's own, or of other jobs, may come between."""
        console = service.workers[0].log.read_bytes()
        return re.findall(re.escape(prefix) + rb"(.+)\n", console)

    until(lambda: shown() == [b"a", b"\xffb", b"unfinished"])


def test_a_console_that_nobody_reads_stalls_no_job(start_service):
    service = start_service(workers=0)
    blocked = ["sh", "-c", '"$0" -P -m trainshed worker 2>&1 | sleep 600', sys.executable]
    worker = Process("worker", blocked, service.env)
    worker.start()
    try:
        for _ in range(2):
            job = service.admin.succeed(shell("yes 'a line of output' | head -c 20000000"))
            assert len(service.admin.log(job)) == 20_000_000
    finally:
        worker.stop()
