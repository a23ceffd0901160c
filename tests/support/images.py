"""A real registry on loopback, and images for it that are put together from this machine's own files."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.ports import reserved_address
from tests.support.service import outside_environment
from tests.support.waiting import until
from trainshed.embedded.process import Process
from trainshed.runtimes import programs, python
from trainshed.runtimes.cache import remove_tree
from trainshed.settings import Settings, load

DEBIAN_PACKAGES = {
    "skopeo": "skopeo",
    "umoci": "umoci",
    "docker-registry": "docker-registry",
    "busybox": "busybox-static",
    "htpasswd": "apache2-utils",
}
PYTHON_PREFIX = "/opt/snake"
ENV = [f"PATH={PYTHON_PREFIX}/bin:/opt/tools:/bin", "FLAVOUR=from the image", "OVERRIDDEN=image"]
_NOBODY = 65534
_OCI = "application/vnd.oci.image"
_LEFT_OUT_OF_PYTHON = ("test", "site-packages", "__pycache__", "config-*", "idlelib", "ensurepip", "tkinter")


def missing_packages():
    return [package for program, package in DEBIAN_PACKAGES.items() if not shutil.which(program)]


def require_programs():
    if missing := missing_packages():
        pytest.skip(f"images take the packages {', '.join(missing)}")


def _run(*argv):
    return subprocess.run(list(map(str, argv)), check=True, capture_output=True, text=True).stdout


class Layout:
    """An OCI layout. Each image in it is a list of layers, the lowest first."""

    def __init__(self, directory):
        self.directory = directory
        _run("umoci", "init", "--layout", directory)

    def add(self, tag, *layers, on=None, env=ENV, architecture=None, workdir=None):
        """A layer maps a path to its text, to a `Link`, or to a file or folder of this machine's."""
        image = f"{self.directory}:{tag}"
        if on:
            _run("umoci", "tag", "--image", f"{self.directory}:{on}", tag)
        else:
            _run("umoci", "new", "--image", image)
        for layer in layers:
            archive = self.directory.with_name("layer.tar")
            _write_layer(archive, layer)
            _run("umoci", "raw", "add-layer", "--image", image, archive)
        options = [f"--config.env={each}" for each in env]
        options += [f"--architecture={architecture}"] if architecture else []
        options += [f"--config.workingdir={workdir}"] if workdir else []
        _run("umoci", "config", "--image", image, *options)
        return f"oci:{image}"


class Link(str):
    pass


def _write_layer(archive, entries):
    def wanted(member):
        return None if any(Path(member.name).match(each) for each in _LEFT_OUT_OF_PYTHON) else member

    with tarfile.open(archive, "w", dereference=True) as tar:
        for name, content in entries.items():
            member = tarfile.TarInfo(name.lstrip("/"))
            if isinstance(content, Path):
                tar.add(content, member.name, filter=wanted)
            elif isinstance(content, Link):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size, member.mode = len(content), 0o755
                tar.addfile(member, io.BytesIO(content.encode()))


def _libraries(*needing):
    listed = subprocess.run(["ldd", *needing], capture_output=True, text=True).stdout
    loaders = {path: Path(path) for path in re.findall(r"^\s+(/\S+) \(", listed, re.MULTILINE)}
    return loaders | {f"/lib/{name}": Path(path) for name, path in re.findall(r"(\S+) => (/\S+)", listed)}


def shell_layer(without=()):
    busybox = Path(shutil.which("busybox"))
    names = set(_run(busybox, "--list").split()) - {"busybox", *without}
    return {
        "/bin/busybox": busybox,
        **{f"/bin/{name}": Link("busybox") for name in sorted(names)},
        **_libraries(busybox),
        "/etc/passwd": "root:x:0:0:root:/root:/bin/sh\n",
    }


def python_layer():
    library = Path(sysconfig.get_path("stdlib"))
    # uv's own libraries too, which any image with glibc has.
    needing = [python.interpreter(), *library.glob("lib-dynload/*.so"), Path(sys.executable).with_name("uv")]
    return {
        f"{PYTHON_PREFIX}/bin/python": python.interpreter(),
        f"{PYTHON_PREFIX}/lib/{library.name}": library,
        f"{PYTHON_PREFIX}/lib/{library.name}/site-packages/baked-2.5.dist-info/METADATA": (
            "Metadata-Version: 2.1\nName: baked\nVersion: 2.5\n"
        ),
        **_libraries(*needing),
    }


def training_image(layout):
    """Four layers: a shell, Python, a program that no machine has, and whiteouts of both kinds."""
    tools = {
        "/opt/tools/only-in-the-image": "#!/bin/sh\necho I am in the image\n",
        "/srv/removed": "",
        "/srv/kept": "",
        "/srv/emptied/old": "",
        # As systemd leaves it.
        "/etc/resolv.conf": Link("/run/systemd/resolve/stub-resolv.conf"),
    }
    whiteouts = {"/srv/.wh.removed": "", "/srv/emptied/.wh..wh..opq": "", "/srv/emptied/new": ""}
    return layout.add("training", shell_layer(), python_layer(), tools, whiteouts)


class Registry:
    def __init__(self, host, log, login):
        self.host, self.log, self.login = host, log, login

    def push(self, source, name, *options):
        """Return the image's full name."""
        login = [f"--dest-creds={self.login}"] if self.login else []
        target = f"docker://{self.host}/{name}"
        _run(
            "skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", *login, *options, source, target
        )
        return f"{self.host}/{name}"

    def digest(self, image):
        return self._manifest(image).headers["Docker-Content-Digest"]

    def push_index(self, name, images):
        """`images` maps a platform to an image of the same repository."""
        manifests = []
        for platform, image in images.items():
            content = self._manifest(image).content
            manifests.append(
                {
                    "mediaType": f"{_OCI}.manifest.v1+json",
                    "digest": f"sha256:{hashlib.sha256(content).hexdigest()}",
                    "size": len(content),
                    "platform": dict(zip(("os", "architecture"), platform.split("/"), strict=True)),
                }
            )
        index = {"schemaVersion": 2, "mediaType": f"{_OCI}.index.v1+json", "manifests": manifests}
        self._request("PUT", name, {"Content-Type": index["mediaType"]}, content=json.dumps(index))
        return f"{self.host}/{name}"

    def blobs_served(self, repository):
        return len(re.findall(rf'"GET /v2/{repository}/blobs/\S+ HTTP/1.1" 200', self.log.read_text()))

    def _manifest(self, image):
        accepted = f"{_OCI}.manifest.v1+json, {_OCI}.index.v1+json"
        return self._request("GET", image.removeprefix(f"{self.host}/"), {"Accept": accepted})

    def _request(self, method, name, headers, **request):
        url = "http://{}/v2/{}/manifests/{}".format(self.host, *name.split(":"))
        auth = tuple(self.login.split(":", 1)) if self.login else None
        response = httpx.request(method, url, headers=headers, auth=auth, trust_env=False, **request)
        return response.raise_for_status()


@contextmanager
def registry(directory, login=None, tls=None, token_server=None):
    """CNCF's Distribution, as Debian packages it. `tls` is the paths of a certificate and its key."""
    address = reserved_address()
    host = f"{address.host}:{address.port}"
    configuration = {
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": str(directory / "storage")}},
        "http": {"addr": host},
    }
    if tls:
        configuration["http"]["tls"] = dict(zip(("certificate", "key"), map(str, tls), strict=True))
    if login:
        (directory / "htpasswd").write_text(_run("htpasswd", "-nbBC4", *login.split(":", 1)))
        configuration["auth"] = {"htpasswd": {"realm": "test", "path": str(directory / "htpasswd")}}
    if token_server:  # "silly" sends clients there, and then takes any token
        configuration["auth"] = {"silly": {"realm": token_server, "service": "test"}}
    (directory / "config.yml").write_text(json.dumps(configuration))
    argv = [shutil.which("docker-registry"), "serve", directory / "config.yml"]
    server = Process("registry", argv, {}, directory / "registry.log", stop_seconds=0)
    server.start()
    try:
        server.wait_until(lambda: "listening on" in server.log.read_text())
        yield Registry(host, server.log, login)
    finally:
        server.stop()


def path_with_bubblewrap():
    """For a worker with an empty cache, which would fetch it again."""
    return f"{programs.bubblewrap(load(Settings)).parent}{os.pathsep}{os.environ['PATH']}"


@contextmanager
def joined_worker(service, as_root):
    """Yields its psutil.Process. It has a home and a cache of its own."""
    home = Path(tempfile.mkdtemp(prefix="trainshed-"))
    bubblewrap = programs.bubblewrap(load(Settings))
    argv = [sys.executable, "-P", "-m", "trainshed", "worker", "--join", service.url]
    if os.geteuid() == 0 and not as_root:
        os.chown(home, _NOBODY, _NOBODY)
        argv = [*_as_nobody(bubblewrap), *argv]
    env = outside_environment() | {
        "PATH": path_with_bubblewrap(),
        "HOME": str(home),
        "TRAINSHED_HOME": str(home / "data"),
        "TRAINSHED_CACHE_DIR": str(home / "cache"),
        "TRAINSHED_JOIN_TOKEN": service.admin.create("worker-tokens")["token"],
    }
    worker = Process("worker", argv, env, service.directory / "joined.log", cwd=home)
    worker.start()
    try:
        worker.wait_until(lambda: " offers " in worker.log.read_text())
        [record] = until(lambda: service.admin.get("/v1/workers")["items"])
        assert "images" in record["abilities"], worker.log.read_text()
        yield psutil.Process(record["pid"])
    finally:
        worker.stop()
        remove_tree(home)


def _as_nobody(bubblewrap):
    """Root's Python and checkout may lie in folders that are closed to others, so those are mounted anew."""
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(__file__).parents[2], bubblewrap.parents[1]}
    argv = [bubblewrap, "--dev-bind", "/", "/"]
    closed = {path: [each for each in path.parents if not each.stat().st_mode & 0o001] for path in needed}
    for folder in {folders[-1] for folders in closed.values() if folders}:
        argv += ["--tmpfs", folder]
    for path in sorted(path for path, folders in closed.items() if folders):
        argv += ["--dir", path, "--ro-bind", path, path]
    return [*argv, "setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--inh-caps=-all"]
