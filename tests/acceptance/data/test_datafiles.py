import hashlib
import random
import socket

import httpx
import pytest

from tests.support.waiting import until

UPLOAD = "/v1/datafiles"
FORM = {"Content-Type": "multipart/form-data; boundary=B"}


def content(user, id, status=200, **headers):
    return user.expect(status, "GET", f"{UPLOAD}/{id}/content", headers=headers)


@pytest.mark.parametrize(
    "kind", ["application/json", "application/x-www-form-urlencoded", "text/plain; charset=utf-16"]
)
def test_the_body_is_the_file_whatever_its_content_type(user, kind):
    data = b"a=b&c\r\n\0\xff"
    datafile = user.expect(201, "POST", UPLOAD, content=data, headers={"Content-Type": kind}).json()
    assert (datafile["state"], datafile["size"]) == ("ready", len(data))
    assert content(user, datafile["id"]).content == data


def test_a_large_upload_of_unknown_length_is_hashed_and_found_by_its_hash(user):
    data = random.Random(0).randbytes(20_000_000)
    id = user.upload(data[start : start + 100_000] for start in range(0, len(data), 100_000))
    user.upload(b"another")
    [found] = user.get(UPLOAD, sha256=hashlib.sha256(data).hexdigest())["items"]
    assert found["id"] == id
    assert content(user, id).content == data


def test_a_form_gives_its_one_file_and_that_file_s_name(user):
    data = b"--B\r\n" + random.Random(0).randbytes(3_000_000)
    datafile = user.expect(201, "POST", UPLOAD, files={"file": ("données; v2.bin", data)}).json()
    assert datafile["name"] == "données; v2.bin"
    assert content(user, datafile["id"]).content == data


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"content": b""}, "is empty"),
        ({"content": b"x", "params": {"name": "../up"}}, "plain file name"),
        ({"content": b"x", "params": {"name": "a\r\nb"}}, "plain file name"),
        ({"files": {"file": ("dir/x", b"x")}}, "plain file name"),
        ({"files": {"a": b"1", "b": b"2"}}, "several parts"),
        ({"files": {"file": (None, b"data.txt")}}, "-F file=@"),
        (
            {"content": b'--B\r\nContent-Disposition: form-data; filename="x"\r\n\r\ncut', "headers": FORM},
            "ends before",
        ),
        ({"content": b"--B\r\nbad header\r\n", "headers": FORM}, "not a well-formed"),
    ],
)
def test_a_bad_upload_says_why_and_stores_nothing(user, request_, cause):
    assert cause in user.expect(422, "POST", UPLOAD, **request_).json()["detail"]
    assert user.get(UPLOAD)["items"] == []


@pytest.mark.parametrize(
    ("wanted", "part", "described"),
    [
        ("2-4", b"234", "2-4"),
        ("7-", b"789", "7-9"),
        ("-2", b"89", "8-9"),
        ("8-99", b"89", "8-9"),
        ("-99", b"0123456789", "0-9"),
    ],
)
def test_a_range_gives_those_bytes(user, wanted, part, described):
    response = content(user, user.upload(b"0123456789"), 206, Range=f"bytes={wanted}")
    assert (response.content, response.headers["Content-Range"]) == (part, f"bytes {described}/10")


def test_a_range_past_the_end_is_416(user):
    assert content(user, user.upload(b"abc"), 416, Range="bytes=3-").headers["Content-Range"] == "bytes */3"


def test_a_name_stays_text_in_the_download_s_header(user):
    disposition = content(user, user.upload(b"x", 'é"; a=b.txt')).headers["Content-Disposition"]
    assert disposition == "attachment; filename=\"____a_b.txt\"; filename*=UTF-8''%C3%A9%22%3B%20a%3Db.txt"


def test_oversized_and_abandoned_uploads_leave_no_datafile_and_no_bytes(start_service):
    service = start_service(workers=0, max_upload_bytes=3_000_000)
    admin = service.admin

    def files():
        return [path for path in (service.directory / "blobs").rglob("*") if path.is_file()]

    admin.expect(413, "POST", UPLOAD, content=bytes(3_000_001))
    admin.expect(413, "POST", UPLOAD, content=iter([bytes(3_000_000), b"x"]))
    url = httpx.URL(service.url)
    with socket.create_connection((url.host, url.port)) as connection:
        head = f"POST {UPLOAD} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.token}\r\n"
        connection.sendall(f"{head}Content-Length: 9\r\n\r\nhalf".encode())
        until(files)
    until(lambda: not files())
    assert admin.get(UPLOAD)["items"] == []
    admin.upload(bytes(3_000_000))
