import io
import tarfile

import pytest

from tests.support.archives import prepared, refusal, tar_of, zip_of
from trainshed_worker.archives import Limits

CLIPS = {f"clips/{number}.wav": bytes([number]) for number in range(10)}


def test_files_are_handed_over_as_they_are_less_the_litter():
    packed = {"wrapper/README": b"hi", "wrapper/.hidden": b"", f"wrapper/{'長' * 80}": b"a\r\n" * 50_000}
    arrays = zip_of({"x.npy": b"1"})
    dataset = prepared("files", {"a.zip": zip_of(packed | {".DS_Store": b"?"}), "arrays.npz": arrays})
    assert dataset.files() == packed | {"arrays.npz": arrays}
    assert dataset.summary.counts == {"train": 4}


def test_the_same_content_gives_the_same_tar_of_regular_files():
    files = {"bin": None, "bin/tool": b"#!", "a": b"1"}
    dataset = prepared("files", {"a.zip": zip_of(files, executable={"bin/tool"})})
    repacked = tar_of(reversed(files.items()), "xz", executable={"bin/tool"})
    assert prepared("files", {"b.txz": repacked}) == dataset
    with tarfile.open(fileobj=io.BytesIO(dataset.tars["train"]), mode="r:") as tar:
        members = [(member.name, member.isreg(), member.mode) for member in tar]
    assert members == [("a", True, 0o644), ("bin/tool", True, 0o755)]


@pytest.mark.parametrize(("first", "second"), [("a", "a"), ("a", "a/b/c"), ("a/b/c", "a")])
def test_names_that_collide_across_datafiles_are_refused(first, second):
    failure = refusal("files", {"1.zip": zip_of({first: b""}), "2.zip": zip_of({second: b""})})
    assert failure.message.startswith(f"'{second}' in '2.zip' collides")


def test_names_that_only_start_alike_do_not_collide():
    files = dict.fromkeys(["a.txt", "a0/b", "a b/c", "a"], b"")
    assert prepared("files", {"a.tar": tar_of(files)}).files() == files


def test_the_limits_hold_for_the_whole_dataset():
    failure = refusal("files", {"a": b"123"}, test={"b": b"456"}, limits=Limits(max_bytes=5, max_entries=9))
    assert failure.message.startswith("'b' goes past the limit of 5 unpacked bytes")


def test_a_split_with_no_files_fails():
    assert refusal("files", {"a.zip": zip_of({"empty": None})}).code == "empty_split"


def test_files_are_carved_whatever_their_order():
    dataset = prepared("files", {"a.tar": tar_of(CLIPS)}, test_fraction=0.2)
    assert (len(dataset.files("train")), len(dataset.files("test"))) == (8, 2)
    assert dataset.files("train") | dataset.files("test") == CLIPS
    assert prepared("files", {"a.zip": zip_of(reversed(CLIPS.items()))}, test_fraction=0.2) == dataset


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["table.csv"], "has just one"),
        (["db/data.mdb", "db/lock.mdb"], "LMDB"),
        (["db/CURRENT", "db/000005.ldb", "db/MANIFEST-000004"], "LevelDB"),
        (["train/a.wav", "test/b.wav"], "different splits"),
    ],
)
def test_carving_is_refused_where_it_would_spoil_the_data(names, cause):
    datafiles = {"a.tar": tar_of(dict.fromkeys(names, b"1"))}
    assert cause in refusal("files", datafiles, test_fraction=0.5).message
    assert sorted(prepared("files", datafiles).files()) == sorted(names)


def test_carving_files_of_different_kinds_is_warned_of():
    dataset = prepared("files", {"a.tar": tar_of(CLIPS), "labels.csv": b"0,cat"}, test_fraction=0.2)
    [warning] = dataset.summary.warnings
    assert "'labels.csv'" in warning
