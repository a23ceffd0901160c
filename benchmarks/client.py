"""A client for timed requests. It shares the cores with the service, so it does less than httpx."""

import http.client
import json
import time
from urllib.parse import urlsplit

from trainshed import tls


class Client:
    def __init__(self, user):
        self.url = user.url
        self._headers = {"Authorization": f"Bearer {user.token}", "Content-Type": "application/json"}
        host, pin = urlsplit(user.url).netloc, tls.split_pin(user.url)[1]
        if pin:
            self._connection = http.client.HTTPSConnection(host, timeout=320, context=tls.pinned_context(pin))
        else:
            self._connection = http.client.HTTPConnection(host, timeout=320)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._connection.close()

    def open(self, path, body=None):
        """GET, or POST if there is a body. Return the response, which is yet to be read."""
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        self._connection.request(method, path, data, self._headers)
        response = self._connection.getresponse()
        assert response.status in (200, 201), response.read()
        return response

    def document(self, path, body=None):
        return json.load(self.open(path, body))

    def seconds(self, path, body=None):
        """Until the last byte of the answer."""
        began = time.perf_counter()
        self.open(path, body).read()
        return time.perf_counter() - began
