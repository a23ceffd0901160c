"""The README's three lines, on two machines that share no file and between which a firewall stands."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import machines
from tests.support.service import outside_environment
from tests.support.user import User, python, shell
from tests.support.waiting import until
from trainshed.embedded.process import Process
from trainshed.runtimes import programs
from trainshed.settings import Settings, load

RANKS_PORT = 29500
# The service's machine lets in the API's port alone. The other lets in only what its own job listens on.
FIREWALL = (
    "add table inet wall; add chain inet wall in {{ type filter hook input priority 0; policy drop; }}; "
    + (
        "add rule inet wall in iif lo accept; add rule inet wall in ct state established accept; "
        "add rule inet wall in tcp dport {} accept"
    )
)
PROXY = """
import socket, socketserver, sys, threading
def copy(source, target):
    while data := source.recv(65536):
        target.sendall(data)
    target.shutdown(socket.SHUT_WR)
class Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        host, port = self.request.recv(65536).split()[1].decode().split(":")
        print("tunnel to", host, port, flush=True)
        with socket.create_connection((host, int(port))) as far:
            self.request.sendall(b"HTTP/1.1 200 OK\\r\\n\\r\\n")
            threading.Thread(target=copy, args=(far, self.request), daemon=True).start()
            copy(self.request, far)
server = socketserver.ThreadingTCPServer(("192.0.2.2", 3128), Tunnel)
print("listening", flush=True)
server.serve_forever()
"""
GREET = f"""
import os, socket, time
facts = " ".join([socket.gethostname(), os.environ["RANK"], os.environ["MASTER_ADDR"]])
if socket.gethostname() == "machine-2":
    socket.create_server(("", {RANKS_PORT})).accept()[0].sendall(facts.encode())
else:
    while (link := socket.socket()).connect_ex(("192.0.2.2", {RANKS_PORT})):
        time.sleep(0.05)
    print(facts, link.recv(100).decode())
"""
RESUMABLE = """
cat $TRAINSHED_CHECKPOINT_DIR/host > $TRAINSHED_MODEL_DIR/hosts && exec hostname >> $TRAINSHED_MODEL_DIR/hosts
trap 'hostname > $TRAINSHED_CHECKPOINT_DIR/host; exit 1' TERM
echo started; sleep 600 & wait
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not shutil.which("nft"):
        pytest.skip("the firewall takes `nft`")
    folder, settings = tmp_path_factory.mktemp("site"), load(Settings)
    (disk := folder / "disk").mkdir()
    # The machines can download nothing, so their programs are installed ahead.
    tools = [programs.bubblewrap(settings).parent, Path(sys.executable).parent]
    programs.postgres_bin(settings), programs.redis_server(settings)
    env = {name: value for name, value in outside_environment().items() if "proxy" not in name.lower()}
    env |= {"TRAINSHED_HOME": str(disk / "data"), "PATH": ":".join(map(str, [*tools, env["PATH"]]))}
    with machines.pair(disk) as (first, second), ExitStack() as stack:

        def start(name, machine, *argv, **variables):
            process = Process(
                name, [*machine.enter, *argv], env | variables, folder / f"{name}.log", stop_seconds=60
            )
            stack.callback(process.stop)
            process.start()
            return process

        def trainshed(machine, *arguments, stdin="", **variables):
            argv = [*machine.enter, "trainshed", *arguments]
            return subprocess.run(argv, input=stdin, env=env | variables, capture_output=True, text=True)

        first.run("nft", FIREWALL.format(8000))
        second.run("nft", FIREWALL.format(RANKS_PORT))
        up = start("up", first, "trainshed", "up", "--host", "0.0.0.0", "--tls", "--cpus", "1")
        proxy = start("proxy", second, sys.executable, "-c", PROXY)
        up.wait_until(lambda: "workers invite" in up.log.read_text())
        proxy.wait_until(lambda: "listening" in proxy.log.read_text())
        invitation = trainshed(first, "workers", "invite").stdout.strip()
        own = {"TRAINSHED_CACHE_DIR": str(disk / "cache"), "HTTPS_PROXY": "http://192.0.2.2:3128"}
        worker = start("worker", second, "sh", "-c", f"exec env {invitation} --cpus 1", **own)
        worker.wait_until(lambda: " offers " in worker.log.read_text())

        server = json.loads(first.run("cat", disk / "data/server.json"))
        stack.enter_context(first.visited())
        admin = stack.enter_context(closing(User(server["url"], server["token"])))
        yield SimpleNamespace(
            first=first, second=second, disk=disk, up=up, proxy=proxy, admin=admin, trainshed=trainshed
        )


def workers(site):
    return {each["host"]: each for each in site.admin.get("/v1/workers")["items"]}


def test_the_invited_machine_joins_through_its_proxy_with_no_file_or_key_of_the_first(site):
    joined = workers(site)["machine-2"]
    assert (joined["state"], joined["token_id"][:4], workers(site)["machine-1"]["token_id"]) == (
        "active",
        "wtk_",
        None,
    )
    assert set(re.findall("tunnel to (.*)", site.proxy.log.read_text())) == {"192.0.2.1 8000"}
    assert site.second.run("ls", site.disk / "data").split() == ["seats", "work", "worker-alive"]


def test_a_job_spans_both_machines(site):
    job = site.admin.succeed(python(GREET), nodes=2)
    heard = (site.admin.log(job, rank=0) + site.admin.log(job, rank=1)).decode().split()
    leader = "192.0.2.1" if heard[1] == "0" else "192.0.2.2"
    assert (heard[0::3], sorted(heard[1::3]), heard[2::3]) == (
        ["machine-1", "machine-2"],
        ["0", "1"],
        [leader] * 2,
    )


@pytest.mark.parametrize("hosts", [["machine-1", "machine-2"], ["machine-2", "machine-1"]], ids=" to ".join)
def test_a_paused_job_resumes_on_the_other_machine(site, hosts):
    admin = site.admin

    def act(action, host):
        admin.expect(200, "POST", f"/v1/workers/{workers(site)[host]['id']}/{action}")

    act("cordon", hosts[1])
    job = admin.submit(shell(RESUMABLE))
    admin.wait_for_log(job, b"started")
    admin.expect(200, "POST", f"/v1/training-jobs/{job['id']}/pause")
    until(lambda: admin.job(job)["state"] == "paused")
    act("cordon", hosts[0]), act("uncordon", hosts[1])
    admin.expect(200, "POST", f"/v1/training-jobs/{job['id']}/resume")
    assert admin.artifact(admin.wait(job), "model/hosts").decode().split() == hosts
    act("uncordon", hosts[0])


def test_login_pins_the_certificate_and_no_other_is_trusted(site):
    def run(*arguments, **options):
        return site.trainshed(site.second, *arguments, TRAINSHED_HOME=str(site.disk / "laptop"), **options)

    url, pin = re.search(r"login '(.*)#sha256=(\w+)'", site.up.log.read_text()).groups()
    assert f"has the fingerprint {pin}" in run("login", url, stdin=site.admin.token).stderr
    assert (
        "not the one that the URL pins"
        in run("login", f"{url}#sha256={'0' * 64}", stdin=site.admin.token).stderr
    )
    assert run("login", f"{url}#sha256={pin}", stdin=site.admin.token).returncode == 0
    assert "machine-2" in run("workers", "list").stdout


def test_the_curl_line_that_up_prints_works(site):
    [line] = re.findall(r"^  (curl .*)", site.up.log.read_text(), re.MULTILINE)
    assert json.loads(site.first.run("sh", "-c", f"{line} --noproxy '*' --fail"))["username"] == "admin"


def test_plain_http_to_another_machine_is_refused(site):
    refused = site.trainshed(
        site.second, "worker", "--join", "http://192.0.2.1:8000", TRAINSHED_JOIN_TOKEN="tsk_x"
    )
    assert (refused.returncode, "--insecure" in refused.stderr) == (1, True)
