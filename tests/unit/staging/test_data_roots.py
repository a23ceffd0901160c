"""Which locations a dataset may name, and what may lie in a mounted path."""

import os

import pytest

from trainshed.data_roots import DataRoots
from trainshed.domain.errors import JobFailure
from trainshed.domain.locations import parse_location
from trainshed.settings import Settings
from trainshed_worker.machine import mounted_paths


@pytest.fixture
def root(tmp_path):
    (tmp_path / "nfs" / "set" / "deep").mkdir(parents=True)
    (tmp_path / "nfs" / "set" / "deep" / "a").touch()
    return tmp_path / "nfs"


@pytest.fixture
def settings(root):
    return Settings(
        data_roots=f"s3://team/data/, s3://own, file://{root}",
        blob_url="s3://own/service/blobs",
        home=root / "service" / "data",
        cache_dir=root / "cache",
        database_url=f"postgresql://me@/db?host={root}/postgres",
        redis_url=f"unix://{root}/redis/socket",
    )


@pytest.mark.parametrize(
    "url", ["s3://team/data", "s3://team/data/a b/%2E%2E/", "s3://own/service/blobs2", "file://{root}/set/"]
)
def test_a_url_under_a_root_is_admitted(settings, root, url):
    url = url.format(root=root)
    assert str(DataRoots.of(settings).admit(url)) == url.removesuffix("/")


@pytest.mark.parametrize(
    "url",
    [
        *("s3://team", "s3://team/data2", "s3://team2/data", "file:///data", "file://{root}2", "file:///"),
        *("s3://own", "s3://own/service", "s3://own/service/blobs/datafiles"),
        *("file://{root}", "file://{root}/service", "file://{root}/service/data/work", "file://{root}/cache"),
        *("file://{root}/postgres", "file://{root}/redis"),
    ],
)
def test_a_url_outside_the_roots_or_touching_the_services_storage_is_refused(settings, root, url):
    with pytest.raises(JobFailure) as caught:
        DataRoots.of(settings).admit(url.format(root=root))
    assert caught.value.code == "outside_data_roots"


@pytest.mark.parametrize("inside", ["{root}/service/data/work", "{root}/cache/datasets", "/proc/self"])
def test_listing_the_services_own_files_as_a_root_opens_nothing(settings, root, inside):
    url = f"file://{inside.format(root=root)}"
    settings.data_roots = (url,)
    with pytest.raises(JobFailure, match="own storage"):
        DataRoots.of(settings).admit(url)


def test_a_directory_of_blobs_is_refused(settings, root):
    settings.blob_url = str(root / "set" / "deep")
    with pytest.raises(JobFailure, match="own storage"):
        DataRoots.of(settings).admit(f"file://{root}/set")


@pytest.mark.parametrize(
    "url",
    [
        *("/data", "https://team/data", "file://data/set", "s3:///data", "s3://key:secret@team/data"),
        *("s3://team/data/../x", "s3://team//data", "file:///data/%2e%2e/x", "file:///a/./b", "file:///a%00"),
    ],
)
def test_a_url_that_is_not_plain_is_refused(url):
    with pytest.raises(ValueError, match="should"):
        parse_location(url)


def test_a_root_may_itself_be_a_link(settings, root):
    (alias := root.with_name("alias")).symlink_to(root)
    settings.data_roots = (alias.as_uri(),)
    assert (
        mounted_paths.locate(DataRoots.of(settings), DataRoots.of(settings).admit(f"file://{alias}/set"))
        == root / "set"
    )


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ("..", "outside_data_roots"),
        ("cache", "outside_data_roots"),
        ("link", "data_unreachable"),
        ("unmounted", "data_unreachable"),
    ],
)
def test_a_path_is_judged_by_where_it_leads(settings, root, target, code):
    (root / "unmounted").mkdir()
    (root / "link").symlink_to(target)
    with pytest.raises(JobFailure) as caught:
        mounted_paths.locate(DataRoots.of(settings), DataRoots.of(settings).admit(f"file://{root}/link"))
    assert caught.value.code == code


@pytest.mark.parametrize("target", ["../..", "{root}", "../../set/deep/a", "missing", "odd", "up/..", None])
def test_a_link_out_of_the_split_or_a_pipe_is_refused_by_name(root, target):
    odd = root / "set" / "deep" / "odd"
    odd.with_name("up").symlink_to("..")
    assert mounted_paths.count_files(root / "set", lambda: None) == 1
    odd.symlink_to(target.format(root=root)) if target else os.mkfifo(odd)
    with pytest.raises(JobFailure) as caught:
        mounted_paths.count_files(root / "set", lambda: None)
    assert caught.value.code == "unsafe_path"
    assert "/deep/odd'" in caught.value.message
