import io
import os
import tarfile

import pytest

from trainshed.cli import results
from trainshed.cli.packing import PackedFolder
from trainshed.domain.errors import TrainshedError


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def unpack(packed):
    content = b"".join(packed)
    assert len(content) == packed.size
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        return {each.name: tar.extractfile(each).read() if each.isfile() else None for each in tar}


def test_a_packed_folder_holds_its_files_and_is_the_same_each_time(tmp_path):
    names = ["train.py", "данные/a b.txt", "deep/" * 40 + "n" * 200, "output/kept.py", "model/kept.py"]
    write(tmp_path, *names)
    (tmp_path / "logs").mkdir()
    (tmp_path / "empty").touch()
    (tmp_path / "large").write_bytes(large := os.urandom(3 * 1024**2 + 1))
    packed = PackedFolder(tmp_path)
    expected = {name: name.encode() for name in names} | {"logs": None, "empty": b"", "large": large}
    assert unpack(packed) == expected
    assert list(packed) == list(packed)


def test_a_script_stays_executable(tmp_path):
    write(tmp_path, "run.sh", "notes")
    (tmp_path / "run.sh").chmod(0o700)
    with tarfile.open(fileobj=io.BytesIO(b"".join(PackedFolder(tmp_path)))) as tar:
        assert {each.name: each.mode for each in tar} == {"notes": 0o644, "run.sh": 0o755}


def test_history_environments_caches_and_the_servers_data_are_left_out(tmp_path):
    write(tmp_path, "train.py", ".git/HEAD", "lib/__pycache__/a.pyc", "any/pyvenv.cfg", "any/bin/python")
    write(tmp_path, "conda/conda-meta/history", "state/admin-token")
    assert list(unpack(PackedFolder(tmp_path, leave_out=[tmp_path / "state"]))) == ["train.py"]


@pytest.mark.parametrize("folder", [".", "runs/first"])
def test_of_a_folder_with_results_only_the_downloaded_files_are_left_out(tmp_path, folder):
    write(tmp_path / folder, "model/net.py", "output/deep/report", "output/notes")
    (tmp_path / folder / ".trainshed-results.json").write_text('["output/deep/report"]')
    own = [os.path.normpath(f"{folder}/{name}") for name in ("model/net.py", "output/notes")]
    assert list(unpack(PackedFolder(tmp_path))) == own


def test_links_are_packed_as_what_they_point_to(tmp_path):
    write(tmp_path, "common/lib.py")
    (code := tmp_path / "code").mkdir()
    (code / "file").symlink_to("../common/lib.py")
    (code / "folder").symlink_to("../common")
    assert unpack(PackedFolder(code)) == {"file": b"common/lib.py", "folder/lib.py": b"common/lib.py"}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.symlink_to("absent"), "is a link to nothing"),
        (lambda path: path.symlink_to(path.name), "is a link to nothing"),
        (lambda path: path.symlink_to("."), "leads back to a folder that holds it"),
        (os.mkfifo, "is neither a file nor a folder"),
    ],
)
def test_what_cannot_be_packed_is_refused_by_name(tmp_path, make, cause):
    write(tmp_path, "train.py")
    make(tmp_path / "odd")
    with pytest.raises(TrainshedError, match=f"odd {cause}"):
        PackedFolder(tmp_path)


def test_a_folder_with_no_files_is_refused(tmp_path):
    with pytest.raises(TrainshedError, match="holds no files"):
        PackedFolder(tmp_path)


@pytest.mark.parametrize("new_content", ["", "much longer than before"])
def test_a_file_that_changes_after_listing_fails_the_upload(tmp_path, new_content):
    write(tmp_path, "data")
    packed = PackedFolder(tmp_path)
    (tmp_path / "data").write_text(new_content)
    with pytest.raises(TrainshedError, match="data changed"):
        list(packed)


@pytest.mark.parametrize("own", ["model/net.py", "output/a/notes.txt", "model"])
def test_an_output_folder_whose_own_files_would_be_lost_is_refused(tmp_path, own):
    write(tmp_path, own)
    with pytest.raises(TrainshedError, match=f"{own} is not from an earlier run"):
        results.require_replaceable(tmp_path)


def test_an_output_folder_below_a_file_is_refused(tmp_path):
    write(tmp_path, "file")
    with pytest.raises(TrainshedError, match="file is not a folder"):
        results.require_replaceable(tmp_path / "file/out")
