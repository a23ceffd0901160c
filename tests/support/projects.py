"""Tiny projects, one for each way to say what to install. Each `train.py` needs `tomli_w`."""

import io
import subprocess
import zipfile

TRAIN = "import sys, tomli_w\nprint(sys.prefix)\nprint('metrics: ok=1')\n"
UV = {
    "pyproject.toml": """
[project]
name = "churn"
version = "0.1"
requires-python = ">=3.9"
dependencies = ["tomli-w"]
[project.scripts]
churn = "churn:main"
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
""",
    "src/churn/__init__.py": "def main(): print('first', __file__)\n",
    "train.py": f"import churn\n{TRAIN}",
}
POETRY = {
    "pyproject.toml": """
[tool.poetry]
name = "churn"
version = "0.1"
description = ""
authors = []
packages = [{include = "churn", from = "src"}]
[tool.poetry.dependencies]
python = "^3.10"
tomli-w = "^1.0"
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
""",
    "src/churn/__init__.py": "",
    "train.py": f"import churn\n{TRAIN}",
}
CONDA = {
    "environment.yml": """
name: churn
channels: [conda-forge]
dependencies:
  - python=3.10
  - pip
  - pip:
      - -r more.txt
variables:
  SCALE: 1.10
""",
    "more.txt": "tomli-w\n",
    "train.py": TRAIN,
}
SCRIPT = {"train.py": f'# /// script\n# dependencies = ["tomli-w"]\n# ///\n{TRAIN}'}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def in_git(folder, line):
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *line.split()]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def wheel(name):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(f"{name}.py", "")
        archive.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        archive.writestr(
            f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{name}-1.dist-info/RECORD", "")
    return content.getvalue()
