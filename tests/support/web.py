"""A web server on loopback, to import from and to receive webhooks."""

import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Visit:
    target: str
    headers: Message
    body: bytes


def answer(body=b"", status=200, *, cut_at=None, **headers):
    """An HTTP response. Write `Content_Type=` for Content-Type; a header that is None is left out."""
    headers = {"Content_Length": len(body), **headers}
    lines = (f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items() if value is not None)
    return f"HTTP/1.1 {status} Status\r\n{''.join(lines)}\r\n".encode() + body[:cut_at]


class WebServer(ThreadingHTTPServer):
    def __init__(self, host, tls, port):
        super().__init__((host, port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://{host}:{self.server_port}"
        self.visits, self.closing = [], threading.Event()
        self.answers = {}

    def serve(self, path, *answers):
        """Give these answers in turn, and the last for ever. Return the URL.

        Each is bytes, or a function from the Visit to pieces of bytes.
        """
        self.answers[path] = list(answers)
        return self.origin + path

    def held(self, first, rest=b""):
        """An answer that stops after `first` until its `release()` is called."""
        released = threading.Event()

        def pieces(visit):
            yield first
            while not (released.wait(0.05) or self.closing.is_set()):
                pass
            yield rest

        pieces.release = released.set
        return pieces


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        visit = Visit(self.path, self.headers, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        answers = self.server.answers.get(self.path.partition("?")[0], [answer(status=404)])
        chosen = answers.pop(0) if len(answers) > 1 else answers[0]
        self.server.visits.append(visit)
        with suppress(OSError):
            for piece in chosen(visit) if callable(chosen) else [chosen]:
                self.wfile.write(piece)

    def do_HEAD(self):
        self.send_error(405)

    def do_POST(self):
        self.do_GET()


@contextmanager
def web_server(host="127.0.0.1", tls=None, port=0):
    with WebServer(host, tls, port) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
