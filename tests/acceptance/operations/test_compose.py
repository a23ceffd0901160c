"""docker-compose.yml, checked without a Docker engine: compose resolves it, and its commands run natively."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import boto3
import httpx
import psycopg
import pytest
import redis
from psycopg import sql

from tests.support.ports import reserved_address
from tests.support.servers import fetch
from tests.support.service import outside_environment
from trainshed.embedded.postgres import Postgres
from trainshed.embedded.process import Process, finally_run, socket_directory

ROOT = Path(__file__).parents[3]
SECRETS = re.findall(r"^(\w+)=$", (ROOT / ".env.example").read_text(), re.MULTILINE)


def compose_config(env_file):
    argv = [fetch("docker-compose", "docker-compose"), "--env-file", env_file, "config", "--format", "json"]
    return subprocess.run(argv, cwd=ROOT, env={}, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def env_file(tmp_path_factory):
    """Made by the line that .env.example offers."""
    directory = tmp_path_factory.mktemp("compose")
    example = (ROOT / ".env.example").read_text()
    (directory / ".env.example").write_text(example)
    subprocess.run(["sh", "-c", re.search(r"\(umask.*", example)[0]], cwd=directory, check=True)
    return directory / ".env"


@pytest.fixture(scope="module")
def services(env_file):
    resolved = compose_config(env_file)
    assert (resolved.returncode, resolved.stderr) == (0, "")
    return json.loads(resolved.stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(env_file, tmp_path, secret):
    partial = tmp_path / ".env"
    partial.write_text(re.sub(f"{secret}=.*", f"{secret}=", env_file.read_text()))

    refused = compose_config(partial)

    assert refused.returncode != 0
    assert secret in refused.stderr


def test_only_the_api_is_published_and_only_on_loopback(services):
    published = [(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", [])]
    assert published == [("api", "127.0.0.1")]


def test_jobs_have_no_way_to_seaweedfs_but_its_s3_socket(services):
    assert services["seaweedfs"]["network_mode"] == "none"
    shared = {volume["source"] for volume in services["seaweedfs"]["volumes"]}
    assert not shared & {volume["source"] for volume in services["worker"]["volumes"]}


def test_workers_do_not_hold_the_admin_token(services):
    assert services["api"]["environment"]["TRAINSHED_ADMIN_TOKEN"] not in json.dumps(services["worker"])


class NativeCluster:
    """Runs compose's services in compose's order, with names, ports and volumes moved to this machine."""

    def __init__(self, services, directory, cleanup):
        self.services, self.processes = services, {}
        self._directory, self._cleanup = directory, cleanup
        self._sockets = cleanup.enter_context(socket_directory())
        self._ports = {port: reserved_address().port for port in (5432, 6379, 8000, 8333)}
        self._programs = {
            "postgres": fetch("postgresql", "postgres", self._version("postgres")).parent,
            "redis": fetch("valkey-server", "valkey-server").parent,
            "seaweedfs": fetch("seaweedfs", "weed", self._version("seaweedfs")).parent,
            "s3": fetch("socat", "socat").parent,
        }

    def start(self, name):
        if name in self.processes:
            return
        service = self.services[name]
        for dependency in service.get("depends_on", {}):
            self.start(dependency)
        (self._directory / name).mkdir()
        process = self.processes[name] = self._start_postgres() if name == "postgres" else self._process(name)
        self._cleanup.callback(process.stop)
        if service["restart"] == "no":
            process.run()
            return
        if not process.running:
            process.start()
        process.wait_until(lambda: self.is_healthy(name), seconds=120)

    def is_healthy(self, name):
        kind, *test = self.services[name]["healthcheck"]["test"]
        argv = [self.local(name, part) for part in (["sh", "-c", *test] if kind == "CMD-SHELL" else test)]
        return subprocess.run(argv, env=self.environment(name), capture_output=True).returncode == 0

    def local(self, name, text):
        text = re.sub(r"(?<=[/@])(postgres|redis|s3):(?=\d)", "127.0.0.1:", text)
        text = re.sub(r"\b(5432|6379|8000|8333)\b", lambda port: str(self._ports[int(port[0])]), text)
        places = {
            "/data": str(self._directory / name),
            "/var/lib/trainshed": str(self._directory / name),
            "/run/s3": str(self._sockets),
            "0.0.0.0": "127.0.0.1",
            ",fork": ",bind=127.0.0.1,fork",
        }
        return re.sub("|".join(map(re.escape, places)), lambda found: places[found[0]], text)

    def environment(self, name):
        programs = self._programs.get(name, Path(sys.executable).parent)
        return {
            **outside_environment(),
            "PATH": f"{programs}:{os.environ['PATH']}",
            "HOME": str(self._directory / name),
            "TRAINSHED_HOME": str(self._directory / name),
            **{k: self.local(name, v) for k, v in self.services[name].get("environment", {}).items()},
        }

    def _version(self, name):
        return f"{self.services[name]['image'].partition(':')[2]}.*"

    def _process(self, name):
        service = self.services[name]
        argv = [self.local(name, part) for part in [*(service["entrypoint"] or []), *service["command"]]]
        process = Process(name, argv, self.environment(name), self._directory / f"{name}.log")
        process.cwd = self._directory / name
        if name == "redis":
            argv += ["--bind", "127.0.0.1", "--port", str(self._ports[6379])]
        if name == "seaweedfs":
            process.stop_signal = signal.SIGKILL  # it takes half a minute over SIGTERM
            for part in ("master", "volume", "filer", "s3"):
                http, grpc = reserved_address().port, reserved_address().port
                argv += [f"-{part}.port={http}", f"-{part}.port.grpc={grpc}"]
                leftovers = f"/tmp/seaweedfs-{part}-{http}.sock", f"/tmp/seaweedfs-{part}-grpc-{grpc}.sock"
                self._cleanup.enter_context(finally_run('rm -f "$@"', *leftovers))
        return process

    def _start_postgres(self):
        """The image has no command in the file, so this does what its entry point does with the variables."""
        variables, directory = self.environment("postgres"), self._directory / "postgres"
        rules = directory / "hba.conf"
        rules.write_text("local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n")
        options = ["listen_addresses=127.0.0.1", f"hba_file={rules}", "fsync=off"]
        server = Postgres(
            self._programs["postgres"],
            directory / "data",
            self._sockets,
            self._directory / "postgres.log",
            options,
            self._ports[5432],
        )
        self._cleanup.callback(server.stop)
        server.start()
        with psycopg.connect(server.ensure_database(variables["POSTGRES_DB"])) as connection:
            role = sql.Identifier(variables["POSTGRES_USER"])
            connection.execute(
                sql.SQL("ALTER ROLE {} PASSWORD {}").format(role, variables["POSTGRES_PASSWORD"])
            )
        return server.process


@pytest.fixture(scope="module")
def cluster(services, tmp_path_factory):
    with ExitStack() as cleanup:
        cluster = NativeCluster(services, tmp_path_factory.mktemp("cluster"), cleanup)
        for name in services:
            cluster.start(name)
        yield cluster


def test_the_clusters_commands_train_a_job_and_store_its_model_in_seaweedfs(cluster):
    variables = cluster.environment("api")
    weights = "head -c 9000000 /dev/urandom > $TRAINSHED_MODEL_DIR/weights"  # more than one S3 part
    spec = {"trainer": "command", "command": ["sh", "-c", f"{weights}; echo metrics: loss=0.5"]}
    with httpx.Client(
        base_url=cluster.local("api", "http://127.0.0.1:8000/v1"),
        headers={"Authorization": f"Bearer {variables['TRAINSHED_ADMIN_TOKEN']}"},
        timeout=130,
        trust_env=False,
    ) as api:
        job = api.post("/training-jobs", json={"solver": {"spec": spec}}).raise_for_status().json()
        job = api.get(f"/training-jobs/{job['id']}", params={"wait": 120}).json()
        assert (job["state"], job["metrics"]) == ("succeeded", {"loss": 0.5}), job["reason"]
        assert len(api.get(f"/training-jobs/{job['id']}/artifacts/model/weights").content) == 9_000_000

    s3 = boto3.client(
        "s3",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
    )
    assert 9_000_000 in [each["Size"] for each in s3.list_objects_v2(Bucket="trainshed")["Contents"]]
    s3.close()


def test_s3_and_redis_refuse_a_client_without_the_secret(cluster):
    assert httpx.get(cluster.local("s3", "http://s3:8333/trainshed"), trust_env=False).status_code == 403
    url = cluster.local("redis", "redis://redis:6379")
    with redis.from_url(url) as client, pytest.raises(redis.AuthenticationError):
        client.ping()


@pytest.mark.parametrize("name", ["bucket", "migrate"])
def test_the_set_up_steps_can_run_again_at_the_next_start(cluster, name):
    cluster.processes[name].run()
    assert cluster.is_healthy("api")


def test_a_worker_that_stopped_beating_is_unhealthy(cluster):
    worker = cluster.processes["worker"]
    heartbeat = Path(cluster.environment("worker")["TRAINSHED_HOME"], "worker-alive")
    worker.stop()
    heartbeat.touch()
    os.utime(heartbeat, (0, heartbeat.stat().st_mtime - 60))
    assert not cluster.is_healthy("worker")

    worker.start()
    worker.wait_until(lambda: cluster.is_healthy("worker"))
