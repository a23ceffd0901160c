"""The importer against real servers on loopback, of which only 127.0.0.1 is allowed."""

import gzip
import hashlib
import ssl
import subprocess
from base64 import b64encode
from contextlib import closing

import pytest

from tests.support.web import answer, web_server
from trainshed import outbound
from trainshed.domain.errors import TrainshedError
from trainshed_worker.programs.importing.fetch import fetch
from trainshed_worker.programs.importing.order import Order

DATA = bytes(range(256)) * 4
PAGE = b"\n<!DOCTYPE html><title>Sign in</title>"


@pytest.fixture
def said():
    return []


@pytest.fixture
def get(tmp_path, said):
    def get(url, **fields):
        defaults = {"name": "data", "sha256": None, "allowed_networks": ["127.0.0.1/32"], "max_bytes": 10_000}
        defaults |= {"timeout_seconds": 300, "backoff_seconds": 0}
        fetch(
            Order(url=url, scratch=tmp_path, destination=tmp_path / "got", **defaults | fields), said.append
        )
        return (tmp_path / "got").read_bytes()

    return get


@pytest.fixture
def failure(get, tmp_path):
    def failure(url, **fields):
        with pytest.raises(TrainshedError) as raised:
            get(url, **fields)
        assert not (tmp_path / "got").exists()
        return raised.value

    return failure


def chunked(body, end=b"0\r\n\r\n"):
    return answer(
        b"%x\r\n%s\r\n%s" % (len(body), body, end), Content_Length=None, Transfer_Encoding="chunked"
    )


def the_rest(start, **fields):
    return answer(DATA[start:], 206, Content_Range=f"bytes {start}-1023/1024", **fields)


GOOD = {
    "with a length": [answer(DATA)],
    "in chunks": [chunked(DATA)],
    "until it closes": [answer(DATA, Content_Length=None)],
    "encoded": [answer(gzip.compress(DATA), Content_Encoding="GZIP")],
    "mislabelled as a page": [answer(DATA, Content_Type="text/html")],
    "after a hang-up and errors": [b"", answer(status=503), answer(status=429), answer(DATA)],
    "cut short, without an ETag": [answer(DATA, cut_at=100), answer(DATA)],
    "cut short in chunks": [chunked(DATA, end=b""), chunked(DATA)],
    "changed meanwhile": [answer(b"old" * 900, cut_at=2000, ETag='"a"'), answer(DATA, ETag='"b"')],
    "resumed at the wrong byte": [answer(DATA, cut_at=100, ETag='"a"'), the_rest(50), answer(DATA)],
    "resumed from another file": [
        answer(DATA[::-1], cut_at=9, ETag='"a"'),
        the_rest(9, ETag='"b"'),
        answer(DATA),
    ],
}
BAD = {
    "not found": (answer(status=404), "server_refused", 1),
    "always busy": (answer(status=503), "server_refused", 5),
    "always cut short": (answer(DATA, cut_at=100), "connection_failed", 5),
    "a part that nobody asked for": (the_rest(100), "connection_failed", 5),
    "an echo that is not HTTP": (lambda visit: [f"{visit.target}\r\n\r\n".encode()], "connection_failed", 5),
    "empty": (answer(), "bad_content", 1),
    "a web page": (answer(PAGE, Content_Type="text/html; charset=utf-8"), "bad_content", 1),
    "brotli": (answer(DATA, Content_Encoding="br"), "bad_content", 1),
    "damaged gzip": (answer(gzip.compress(DATA)[:-9], Content_Encoding="gzip"), "bad_content", 1),
    "declared too large": (answer(Content_Length=10_001), "too_large", 1),
    "too large in chunks": (chunked(bytes(10_001)), "too_large", 1),
    "too large once decoded": (answer(gzip.compress(bytes(10_001)), Content_Encoding="gzip"), "too_large", 1),
    "a loop": (answer(status=302, Location="/a?sig=hidden"), "bad_redirect", 11),
    "a redirect off the web": (answer(status=302, Location="ftp://127.0.0.1/?hidden"), "bad_redirect", 1),
}


@pytest.mark.parametrize("answers", GOOD.values(), ids=GOOD)
def test_however_it_is_sent_the_file_arrives_whole(web, get, answers):
    assert get(web.serve("/a", *answers)) == DATA


@pytest.mark.parametrize(("reply", "code", "visits"), BAD.values(), ids=BAD)
def test_a_bad_answer_fails_by_its_cause_and_the_query_stays_hidden(web, failure, said, reply, code, visits):
    error = failure(web.serve("/a", reply) + "?sig=hidden")
    assert (error.code, len(web.visits)) == (code, visits)
    assert "hidden" not in f"{error} {said}"


def test_a_download_resumes_as_often_as_it_gets_further(web, get):
    parts = [the_rest(start, cut_at=100) for start in range(100, 1024, 100)]
    assert get(web.serve("/a", answer(DATA, cut_at=100, ETag='"a"'), *parts)) == DATA
    assert (web.visits[-1].headers["Range"], web.visits[-1].headers["If-Range"]) == ("bytes=1000-", '"a"')


def test_a_name_that_says_so_keeps_gzip_or_a_web_page(web, get):
    packed = gzip.compress(DATA)
    assert get(web.serve("/a", answer(packed, Content_Encoding="gzip")), name="a.tar.GZ") == packed
    assert get(web.serve("/b", answer(PAGE, Content_Type="text/html")), name="b.html") == PAGE


def test_the_checksum_catches_a_loss_that_http_cannot(web, get, failure):
    url = web.serve("/a", answer(DATA, Content_Length=None, cut_at=100), answer(DATA))
    digest = hashlib.sha256(DATA).hexdigest()
    assert failure(url, sha256=digest).code == "checksum_mismatch"
    assert get(url, sha256=digest) == DATA


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", answer(Content_Length=9000)])
def test_a_server_that_drips_meets_the_time_limit(web, failure, start):
    def drip(visit):
        yield start
        while not web.closing.wait(0.05):
            yield b"x"

    assert failure(web.serve("/a", drip), timeout_seconds=0.3).code == "timed_out"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0x7f.1", "2130706433", "[::ffff:127.0.0.1]"])
def test_the_rule_holds_however_the_address_is_spelled(web, failure, host):
    url = web.serve("/a", answer(DATA)).replace("127.0.0.1", host)
    assert failure(url, allowed_networks=[]).code == "address_refused"
    assert web.visits == []


def test_the_rule_holds_after_a_redirect(web, failure):
    with web_server("127.0.0.2") as barred:
        url = web.serve("/a", answer(status=307, Location=barred.serve("/b", answer(DATA))))
        assert failure(url).code == "address_refused"
    assert barred.visits == []


def test_a_password_follows_redirects_only_within_its_server(web, get):
    with web_server() as other:
        second = web.serve("/b", answer(status=302, Location=other.serve("/c", answer(DATA))))
        url = web.serve("/a", answer(status=301, Location=second))
        assert get(url.replace("//", "//ann:p%40ss@")) == DATA
    sent = [visit.headers["Authorization"] for visit in web.visits + other.visits]
    assert sent == [f"Basic {b64encode(b'ann:p@ss').decode()}"] * 2 + [None]


def test_a_proxy_in_the_environment_is_not_used(web, get, monkeypatch):
    with web_server() as proxy:
        for name in ("http_proxy", "all_proxy", "no_proxy"):
            monkeypatch.setenv(name, "" if name == "no_proxy" else proxy.origin)
        assert get(web.serve("/a", answer(DATA))) == DATA
    assert proxy.visits == []


def test_a_certificate_must_be_trusted_and_name_the_host(get, failure, tmp_path, monkeypatch, request):
    pem = tmp_path / "localhost.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=DNS:localhost"
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with web_server(tls=tls) as web:
        by_number = web.serve("/a", answer(DATA))
        by_name = by_number.replace("127.0.0.1", "localhost")
        assert failure(by_name).code == "certificate_refused"

        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        outbound.tls_context.cache_clear()
        request.addfinalizer(outbound.tls_context.cache_clear)
        assert failure(by_number).code == "certificate_refused"
        assert get(by_name) == DATA


def test_a_presigned_url_of_a_real_s3_server_works(s3, get):
    bucket, key = s3.create_bucket().split("/")[2], "my data/a+b é.bin"
    with closing(s3.client()) as client:
        client.put_object(Bucket=bucket, Key=key, Body=DATA)
        assert get(client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})) == DATA
