import platform
import subprocess
import sys
import venv

import pytest

from trainshed.domain.errors import DownloadFailed, TrainshedError
from trainshed.runtimes import conda, pinned
from trainshed.settings import Settings


def test_the_install_command_leaves_a_python_that_has_the_runtime():
    argv = [sys.executable, "-m", "trainshed", "runtimes", "install", "vw"]
    printed = subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    prefix = pinned.prefix(Settings(), "vw")
    assert printed == f"{prefix}\n"
    subprocess.run([prefix / "bin/python", "-c", "import vowpalwabbit"], check=True)


def test_a_platform_without_wheels_needs_the_operators_own_environment(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    assert not pinned.can_provide(Settings(), "lda")
    with pytest.raises(conda.NotPackaged, match="TRAINSHED_LDA_DIR"):
        pinned.prefix(Settings(), "lda")

    own = Settings(lda_dir=tmp_path)
    with pytest.raises(TrainshedError, match=r"TRAINSHED_LDA_DIR .* has no bin/python"):
        pinned.prefix(own, "lda")
    venv.create(tmp_path, symlinks=True)
    assert pinned.can_provide(own, "lda")
    assert pinned.prefix(own, "lda") == tmp_path
    interpreter = (tmp_path / "bin/python").resolve()
    assert any(map(interpreter.is_relative_to, pinned.interpreter_paths(own, "lda")))


def test_a_failed_install_may_be_retried_and_leaves_no_runtime(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_OFFLINE", "1")

    with pytest.raises(DownloadFailed, match=r"Could not fetch Vowpal Wabbit: .*vowpalwabbit.* try again"):
        pinned.prefix(Settings(cache_dir=tmp_path), "vw")

    assert not [path for path in (tmp_path / "runtimes").glob("vw-*") if path.suffix != ".lock"]
