import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from tests.support.rig import race
from trainshed.runtimes.cache import ensure_built, remove_tree
from trainshed.settings import Settings
from trainshed_worker.environments import caching

SIZE = 100_000
ROOM_FOR_TWO = 250_000


def fill(directory, name="content"):
    (directory / name).write_bytes(os.urandom(SIZE))


class Machine:
    def __init__(self, root, limit):
        self.root = root
        self.settings = Settings(
            cache_dir=root, max_dataset_cache_bytes=limit, max_environment_cache_bytes=limit
        )

    @contextmanager
    def rank(self):
        with ExitStack() as cleanup:
            control = SimpleNamespace(check=lambda: None)
            yield SimpleNamespace(settings=self.settings, control=control, cleanup=cleanup)

    def run(self, *names):
        """One job after another, each of which uses a directory."""
        for name in names:
            with self.rank() as context:
                caching.use(context, self.root / name, fill)

    def cached(self):
        return sorted(str(path.parent.relative_to(self.root)) for path in self.root.rglob("content"))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path, ROOM_FOR_TWO)


def test_the_least_recently_used_goes_first_and_leaves_nothing_behind(machine):
    machine.run("datasets/a", "datasets/b", "datasets/a", "datasets/c")
    assert machine.cached() == ["datasets/a", "datasets/c"]
    assert not list(machine.root.glob("datasets/b*"))


def test_package_caches_count_with_environments_and_datasets_apart(machine):
    machine.run("datasets/a", "datasets/b", "environments/ann/1")
    for name in ("content", "more"):
        with machine.rank() as context, caching.adding_to(context, machine.root / "packages/bob") as cache:
            fill(cache, name)
    assert machine.cached() == ["datasets/a", "datasets/b", "packages/bob"]


def test_what_is_over_the_limit_by_itself_lasts_as_long_as_its_jobs(tmp_path):
    machine = Machine(tmp_path, 0)
    ensure_built(tmp_path / "environments/plain", fill)
    with machine.rank() as context:
        caching.use(context, tmp_path / "datasets/a", fill)
        machine.run("datasets/a", "datasets/b")
        assert machine.cached() == ["datasets/a", "environments/plain"]
    assert machine.cached() == ["environments/plain"]


def test_another_process_keeps_what_it_uses_or_builds_until_it_dies(machine):
    script = """
import pathlib, sys
from trainshed.runtimes.cache import in_use
used, unfinished = map(pathlib.Path, sys.argv[1:])
with in_use(used, print), in_use(unfinished, print):
    unfinished.mkdir()
    (unfinished / "content").touch()
    print(flush=True)
    input()
"""
    machine.run("datasets/a")
    argv = [sys.executable, "-c", script, machine.root / "datasets/a", machine.root / "datasets/half"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        machine.run("datasets/b", "datasets/c")
        assert machine.cached() == ["datasets/a", "datasets/c", "datasets/half"]
        other.kill()
    machine.run("datasets/d")
    assert machine.cached() == ["datasets/c", "datasets/d"]


def test_racing_jobs_always_find_their_directory_whole(tmp_path):
    machine = Machine(tmp_path, 0)

    def jobs(number):
        for turn in range(10):
            with machine.rank() as context:
                directory = caching.use(context, tmp_path / f"datasets/{(number + turn) % 2}", fill)
                assert len((directory / "content").read_bytes()) == SIZE

    race(4, jobs)
    caching.trim(machine.settings)
    assert list(tmp_path.glob("datasets/*")) == []


def test_removing_a_link_leaves_what_it_points_to_as_it_is(tmp_path):
    outside, link = tmp_path / "outside", tmp_path / "link"
    outside.mkdir(mode=0o500)
    link.symlink_to(outside)
    remove_tree(link)
    assert (link.is_symlink(), outside.stat().st_mode & 0o777) == (False, 0o500)
