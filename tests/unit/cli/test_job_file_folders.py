import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest

from trainshed.cli.files import results
from trainshed.cli.files.packing import PackedFolder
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


def test_the_same_files_make_the_same_tar_whenever_they_were_touched(tmp_path):
    write(tmp_path / "one", "a", "b/c")
    write(tmp_path / "two", "b/c", "a")
    os.utime(tmp_path / "two/a", (1, 1))
    assert list(PackedFolder(tmp_path / "one")) == list(PackedFolder(tmp_path / "two"))


def packed_files(folder):
    return {
        name for name, content in unpack(PackedFolder(folder, gitignore=True)).items() if content is not None
    }


PATTERNS = [
    *[
        "*.o",
        "!*.o",
        "b",
        "!b",
        "b/",
        "!b/",
        "/b",
        "b/*",
        "b/**",
        "!b/**",
        "b/**/",
        "**/b/x.o",
        "a/**/x.o",
        "!*/",
    ],
    *[
        "!x.?",
        "x.[co]",
        "c/b",
        "src/a/b",
        "/a/x.c",
        "#n",
        "\\#n",
        "x.c  ",
        "*.*",
        "bad\\",
        "[",
        "",
        "!",
        "/",
        "!/c/",
    ],
]


@pytest.mark.skipif(not shutil.which("git"), reason="git is what this compares with")
def test_gitignore_leaves_out_what_git_does(tmp_path):
    git = ["git", "-c", "core.excludesFile=", "-C", tmp_path]
    subprocess.run([*git, "init", "--quiet", "--template="], check=True)
    folders = ["", "a/", "b/", "a/b/", "a/b/b/", "c/"]
    write(
        tmp_path / "src",
        "kept",
        "c/b",
        *(folder + name for folder in folders for name in ("x.o", "x.c", "#n")),
    )
    draw = random.Random(0)
    for _ in range(100):
        rules = {folder: draw.sample(PATTERNS, 4) for folder in (".", "src", "src/a")}
        for folder, lines in rules.items():
            (tmp_path / folder / ".gitignore").write_bytes("\r\n".join([*lines, ""]).encode("utf-8-sig"))
        listed = subprocess.check_output(
            [*git, "-C", "src", "ls-files", "-o", "--exclude-standard"], text=True
        )
        assert packed_files(tmp_path / "src") == set(listed.splitlines()), rules


def test_a_folder_that_git_ignores_is_packed_when_it_is_named_itself(tmp_path):
    write(tmp_path, ".git/HEAD", "build/app.py", "build/app.log")
    (tmp_path / ".gitignore").write_text("*\n")
    (tmp_path / "build/.gitignore").write_text("*.log\n")
    assert packed_files(tmp_path / "build") == {".gitignore", "app.py"}


def test_a_gitignore_above_the_repository_counts_for_nothing(tmp_path):
    write(tmp_path, "plain/train.py", "repository/.git/HEAD", "repository/train.py")
    (tmp_path / ".gitignore").write_text("*.py\n")
    assert packed_files(tmp_path / "plain") == packed_files(tmp_path / "repository") == {"train.py"}


def test_what_is_ignored_is_named_and_cannot_stop_the_upload(tmp_path):
    write(tmp_path, "train.py", "logs/1.log", "wandb/run")
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / ".gitignore").write_text("pipe\n*.log\nwandb/\n")
    packed = PackedFolder(tmp_path, gitignore=True)
    assert list(unpack(packed)) == [".gitignore", "logs", "train.py"]
    assert packed.ignored == ["logs/1.log", "pipe", "wandb/"]


def test_a_script_stays_executable(tmp_path):
    write(tmp_path, "run.sh", "notes")
    (tmp_path / "run.sh").chmod(0o700)
    with tarfile.open(fileobj=io.BytesIO(b"".join(PackedFolder(tmp_path)))) as tar:
        assert {each.name: each.mode for each in tar} == {"notes": 0o644, "run.sh": 0o755}


def test_history_environments_caches_and_the_servers_data_are_left_out(tmp_path):
    write(tmp_path, "train.py", ".git/HEAD", "lib/__pycache__/a.pyc", "any/pyvenv.cfg", "any/bin/python")
    write(tmp_path, "conda/conda-meta/history", "state/admin-token")
    assert list(unpack(PackedFolder(tmp_path, leave_out=[tmp_path / "state"]))) == ["train.py"]
    with pytest.raises(TrainshedError, match="may hold a token"):
        PackedFolder(tmp_path / "state", leave_out=[tmp_path / "state"])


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
