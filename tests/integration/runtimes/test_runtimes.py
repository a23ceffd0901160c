import platform
import socket
import subprocess
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from trainshed.domain.errors import DownloadFailed, TrainshedError
from trainshed.runtimes import caffe, conda, programs
from trainshed.settings import Settings

needs_caffe = pytest.mark.skipif(
    conda.this_platform() != "Linux x86_64", reason="conda-forge has Caffe for Linux x86-64 only"
)


def output_of(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def script(path, prints=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{prints}'\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def unreachable_network(monkeypatch):
    """Sends every download to a proxy that refuses connections."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{deaf.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield


@needs_caffe
def test_the_install_command_leaves_a_working_caffe_and_pycaffe():
    printed = output_of(sys.executable, "-m", "trainshed", "runtimes", "install", "caffe")

    prefix = caffe.prefix(Settings())
    assert printed == f"{prefix}\n"
    assert "1.0" in output_of(prefix / "bin/caffe", "--version")
    assert "Convolution" in output_of(
        prefix / "bin/python", "-c", "import caffe; print(list(caffe.layer_type_list()))"
    )


def test_the_schema_needs_one_package_on_any_platform_and_is_fetched_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    settings = Settings(cache_dir=tmp_path)

    schema = caffe.schema(settings)

    messages = {message.name for message in FileDescriptorProto.FromString(schema).message_type}
    assert {"SolverParameter", "NetParameter", "V1LayerParameter"} <= messages
    packages = [path.name for path in (tmp_path / "runtimes/conda/packages").iterdir() if path.is_dir()]
    assert [name.partition("-")[0] for name in packages] == ["caffe"]
    assert caffe.schema(settings) == schema
    assert capsys.readouterr().err == "Fetching Caffe's schema from conda-forge. This happens once.\n"


def test_a_cache_hit_does_not_import_the_installer():
    caffe.schema(Settings())
    program = (
        "import sys; from trainshed.runtimes import caffe; from trainshed.settings import Settings;"
        "caffe.schema(Settings()); print('rattler' in sys.modules)"
    )
    assert output_of(sys.executable, "-c", program) == "False\n"


def test_an_operators_own_caffe_supplies_the_programs_but_never_the_schema(tmp_path):
    own = tmp_path / "caffe"
    script(own / "bin/caffe")
    descriptor = FileDescriptorProto(name="caffe.proto", package="fork").SerializeToString()
    module = own / "lib/python3.9/site-packages/caffe/proto/caffe_pb2.py"
    module.parent.mkdir(parents=True)
    module.write_text(f"DESCRIPTOR = pool.AddSerializedFile({descriptor!r})")
    settings = Settings(caffe_dir=own)

    assert caffe.prefix(settings) == own
    assert caffe.schema(settings) == caffe.schema(Settings()) != descriptor


def test_a_caffe_dir_without_caffe_is_named(tmp_path):
    with pytest.raises(TrainshedError, match=r"TRAINSHED_CAFFE_DIR .* has no bin/caffe"):
        caffe.prefix(Settings(caffe_dir=tmp_path))


def test_a_platform_without_caffe_is_told_what_to_do(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(conda.NotPackaged, match=r"riscv64.*TRAINSHED_CAFFE_DIR"):
        caffe.prefix(Settings())


def test_a_version_that_is_not_packaged_is_named():
    with pytest.raises(conda.NotPackaged, match=r"has no postgresql 3\.\*"):
        programs.postgres_bin(Settings(), major=3)


@pytest.mark.parametrize("fetch", [caffe.schema, lambda settings: conda.prefix(settings, "bubblewrap")])
def test_a_failed_download_may_be_retried_and_leaves_no_runtime(tmp_path, unreachable_network, fetch):
    with pytest.raises(DownloadFailed, match=r"Could not fetch .* try again"):
        fetch(Settings(cache_dir=tmp_path))

    assert {path.name for path in (tmp_path / "runtimes").iterdir() if path.is_dir()} <= {"conda"}


def test_installed_programs_are_preferred_to_downloads(tmp_path, monkeypatch, unreachable_network):
    bwrap, redis = script(tmp_path / "bwrap"), script(tmp_path / "redis-server")
    script(tmp_path / "postgres", prints="postgres (PostgreSQL) 99.1")
    script(tmp_path / "initdb")
    monkeypatch.setenv("PATH", str(tmp_path))
    settings = Settings(cache_dir=tmp_path / "cache")

    assert programs.bubblewrap(settings) == bwrap
    assert programs.redis_server(settings) == redis
    assert programs.postgres_bin(settings) == tmp_path


def test_old_data_gets_the_postgres_that_made_it_and_not_the_newest(tmp_path, monkeypatch):
    script(tmp_path / "postgres", prints="postgres (PostgreSQL) 99.1")
    script(tmp_path / "initdb")
    major = int(output_of(programs.postgres_bin(Settings()) / "postgres", "-V").split()[2].partition(".")[0])
    monkeypatch.setenv("PATH", str(tmp_path))

    chosen = programs.postgres_bin(Settings(), major)

    assert f"(PostgreSQL) {major}." in output_of(chosen / "postgres", "-V")
