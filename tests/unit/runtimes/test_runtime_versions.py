"""The versions that a manifest gives for a runtime."""

import importlib.metadata
import platform
import re
import sys
from pathlib import Path

import pytest

from tests.support.caffe import caffe_bin, needs_caffe
from trainshed.runtimes import versions


@pytest.mark.skipif(sys.prefix == sys.base_prefix, reason="needs to run in a virtual environment")
def test_a_python_environment_has_the_versions_that_its_own_metadata_gives():
    found = versions.describe(Path(sys.prefix))
    assert found["python"] == platform.python_version()
    for name in ("pydantic-core", "sqlalchemy", "pillow"):
        assert found["packages"][name] == importlib.metadata.version(name)


@needs_caffe
def test_a_conda_runtime_has_its_own_python():
    found = versions.describe(caffe_bin().parent)
    assert found["packages"]["caffe"] == "1.0"
    assert re.fullmatch(r"3\.6\.\d+", found["python"])


def test_other_files_and_names_that_could_not_be_stored_are_passed_over(tmp_path):
    folder = tmp_path / "lib" / "python3.11" / "site-packages"
    for name in ("torch-2.1.0+cpu.dist-info", "Old_Style-1.0-py3.11.egg-info", "torch", "\udcff-1.dist-info"):
        (folder / name).mkdir(parents=True)
    assert versions.describe(tmp_path)["packages"] == {"old-style": "1.0", "torch": "2.1.0+cpu"}
