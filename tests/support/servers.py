"""Real Postgres, Redis and S3 servers. Each keeps its address and data across `stop()` and `start()`."""

import secrets
from contextlib import closing, contextmanager
from functools import cached_property

import boto3
import psycopg
import pytest

from tests.support.ports import reserved_address
from trainshed.embedded.postgres import Postgres
from trainshed.embedded.process import Process, socket_directory
from trainshed.embedded.redis import Redis
from trainshed.runtimes import conda, programs
from trainshed.settings import Settings, load
from trainshed.store import schema
from trainshed.store.database import Database


def fetch(package, program, version="*"):
    """The path of a program from conda-forge. Skips the test on a platform that has no build of it."""
    try:
        return conda.prefix(load(Settings), package, version) / "bin" / program
    except conda.NotPackaged as error:
        if conda.this_platform() == "Linux x86_64":
            raise
        pytest.skip(error.message)


class ScratchPostgres(Postgres):
    def create_database(self):
        return self.ensure_database(f"test_{secrets.token_hex(6)}")

    def create_migrated_database(self):
        """A copy of one that is migrated once, which is several times quicker."""
        name = f"test_{secrets.token_hex(6)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {self._template}")
        return self.url(name)

    @cached_property
    def _template(self):
        database = Database(self.ensure_database("migrated"), lease_seconds=60)
        schema.migrate(database)
        database.engine.dispose()
        return "migrated"


class S3:
    def __init__(self, directory):
        self._address = reserved_address()
        self.env = {
            "AWS_ENDPOINT_URL": self._address.url,
            "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        listen = f"{self._address.host}:{self._address.port}"
        self.process = Process(
            "MinIO",
            [fetch("minio-server", "minio"), "server", directory / "objects", "--address", listen],
            env={
                "HOME": str(directory),
                "MINIO_ROOT_USER": self.env["AWS_ACCESS_KEY_ID"],
                "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"],
                "MINIO_UPDATE": "off",
                "MINIO_BROWSER": "off",
                "MINIO_CALLHOME_ENABLE": "off",
            },
            log=directory / "minio.log",
        )

    def start(self):
        self.process.start()
        self.process.wait_until(lambda: self._address.answers("/minio/health/cluster"))

    def stop(self):
        self.process.stop()

    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.env["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.env["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.env["AWS_SECRET_ACCESS_KEY"],
            region_name=self.env["AWS_DEFAULT_REGION"],
        )

    def create_bucket(self):
        name = f"test-{secrets.token_hex(6)}"
        with closing(self.client()) as client:
            client.create_bucket(Bucket=name)
        return f"s3://{name}/trainshed"


@contextmanager
def _started(server):
    try:
        server.start()
        yield server
    finally:
        server.stop()


@contextmanager
def postgres(directory):
    directory.mkdir(parents=True, exist_ok=True)
    bin_directory = programs.postgres_bin(load(Settings))
    with socket_directory() as sockets:
        data, log = directory / "postgres", directory / "postgres.log"
        with _started(ScratchPostgres(bin_directory, data, sockets, log, ["fsync=off"])) as server:
            yield server


@contextmanager
def redis(directory):
    directory.mkdir(parents=True, exist_ok=True)
    program = programs.redis_server(load(Settings))
    with socket_directory() as sockets, _started(Redis(program, sockets, directory / "redis.log")) as server:
        yield server


@contextmanager
def s3(directory):
    directory.mkdir(parents=True, exist_ok=True)
    with _started(S3(directory)) as server:
        yield server
