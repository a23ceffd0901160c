import json
import logging

from trainshed.settings import Settings
from trainshed.structured_logs import JsonFormatter, TextFormatter, add_to_context, log_context

FORGERY = "x\n2030-01-01 ERROR forged\r\x1b[2K\x85\u2028é"


def record():
    error = ValueError(FORGERY)
    return logging.LogRecord("trainshed.a", logging.ERROR, "", 1, "%s", (FORGERY,), (ValueError, error, None))


def test_users_text_cannot_begin_a_line_of_text():
    with log_context(job_id="job_1"):
        first, *rest = TextFormatter().format(record()).splitlines()
    assert first.endswith(r"ERROR trainshed.a: x\n2030-01-01 ERROR forged\r\x1b[2K\x85\u2028é job_id=job_1")
    assert [line[:4] for line in rest] == ["    "] * 2
    assert all(line.isprintable() for line in rest)


def test_a_json_line_holds_the_message_and_the_fields_of_the_blocks_around_it():
    with log_context(request_id="req_1"):
        add_to_context(user_id="usr_1")
        with log_context(status=200):
            [line] = JsonFormatter().format(record()).splitlines()
    entry = json.loads(line)
    assert entry | {"time": None} == {
        "time": None,
        "level": "error",
        "logger": "trainshed.a",
        "message": FORGERY,
        "request_id": "req_1",
        "user_id": "usr_1",
        "status": 200,
        "exception": f"ValueError: {FORGERY}",
    }
    assert "user_id" not in JsonFormatter().format(record())


def test_jobs_output_stays_out_of_a_json_log_unless_it_is_asked_for():
    assert Settings().console_logs
    assert not Settings(log_format="JSON").console_logs
    assert Settings(log_format="json", console_logs=True).console_logs
