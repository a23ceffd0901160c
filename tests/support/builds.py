"""A source package on loopback, whose build runs a shell script and installs what that printed."""

import io
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
_BACKEND = """
import subprocess, zipfile

def build_wheel(directory, config_settings=None, metadata_directory=None):
    printed = subprocess.run(["sh", "build.sh"], stdout=subprocess.PIPE, text=True).stdout
    name, about = "built-1-py3-none-any.whl", "built-1.dist-info"
    with zipfile.ZipFile(f"{directory}/{name}", "w") as wheel:
        wheel.writestr("built.py", f"print({printed!r}, end='')")
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\\nName: built\\nVersion: 1\\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{about}/RECORD", "")
    return name
"""


@contextmanager
def requirement(script):
    """Yields a line for `requirements`. With it, `python -m built` prints what `script` did in the build."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, text in {"pyproject.toml": _PROJECT, "backend.py": _BACKEND, "build.sh": script}.items():
            member = tarfile.TarInfo(f"built-1/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(content.getvalue())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"built @ http://127.0.0.1:{server.server_port}/built-1.tar.gz"
        finally:
            server.shutdown()
