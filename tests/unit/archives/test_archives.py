import bz2
import gzip
import io
import lzma
import os
import random
import stat
import struct
import tarfile
import tempfile
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import pytest

from tests.support.archives import ROOMY, tar_of, zip_of
from trainshed.domain.errors import JobFailure
from trainshed.domain.fields import require_storable
from trainshed_worker.archives import Intake, Limits, read_entries, unpack

CODE = {"run.sh": b"echo hi\n", "pkg/模型 one.py": b"x = 1\n", "README.md": b"# Hi", ".env": b"A=1"}
NAMELESS = "df_0123456789"
both_kinds = pytest.mark.parametrize("pack", [tar_of, zip_of])


@pytest.fixture
def destination(tmp_path):
    return tmp_path / "a" / "b" / "code"


@pytest.fixture
def unpacked(tmp_path, destination):
    def run(data, name=NAMELESS, limits=ROOMY):
        (tmp_path / "source").write_bytes(data)
        warnings = unpack(tmp_path / "source", name, destination, limits)
        return files_under(destination), warnings

    return run


@pytest.fixture
def refused(unpacked):
    def run(data, name=NAMELESS, limits=ROOMY):
        with pytest.raises(JobFailure) as caught:
            unpacked(data, name, limits)
        require_storable(caught.value.message)
        assert name in caught.value.message
        return caught.value

    return run


def files_under(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def special(name, kind, target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("code.zip", zip_of(CODE)),
        ("code.tar", tar_of(CODE)),
        ("CODE.TGZ", tar_of(CODE, "gz")),
        ("code.tar.bz2", tar_of(CODE, "bz2")),
        ("code.tar.xz", tar_of(CODE, "xz")),
        ("gunzipped-by-a-browser.tar.gz", tar_of(CODE)),
        ("code.tar (1).gz", tar_of(CODE, "gz")),
        ("portuguese.pt.tar", tar_of(CODE)),
        ("code-v1.2", zip_of(CODE)),
        (NAMELESS, zip_of(CODE)),
        (NAMELESS, tar_of(CODE, "gz")),
        ("dot.tar", tar_of({"./": None} | {f"./{name}": data for name, data in CODE.items()})),
        ("dropbox.zip", zip_of({"/": None} | CODE)),
        ("powershell.zip", zip_of({name.replace("/", "\\"): data for name, data in CODE.items()})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_archive_gives_the_same_files(unpacked, name, data):
    assert unpacked(data, name) == (CODE, [])


@both_kinds
def test_executable_bits_and_empty_folders_are_kept(unpacked, destination, pack):
    unpacked(pack(CODE | {"logs": None}, executable={"run.sh"}))
    assert os.access(destination / "run.sh", os.X_OK)
    assert not os.access(destination / "README.md", os.X_OK)
    assert (destination / "logs").is_dir()


@both_kinds
def test_only_the_operating_systems_litter_is_dropped(unpacked, pack):
    litter = dict.fromkeys(["__MACOSX/pkg/x", "._run.sh", "pkg/.DS_Store", "Thumbs.db", "Desktop.ini"], b"?")
    files, [warning] = unpacked(pack(CODE | litter))
    assert files == CODE
    assert all(name in warning for name in litter)


def test_warnings_stay_short_however_much_is_ignored(unpacked):
    _, [warning] = unpacked(tar_of({f"._{number}": b"" for number in range(500)}))
    assert warning.endswith("and 495 more.")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_lone_compressed_file_is_decompressed(unpacked, suffix, module):
    assert unpacked(module.compress(b"a,b\n"), f"table.csv.{suffix}") == ({"table.csv": b"a,b\n"}, [])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("train.py", b"print(1)"),
        ("empty", b""),
        ("BZh.txt", b"BZh1 is how this text starts"),
        ("arrays.npz", zip_of({"x.npy": b"1"})),
        ("model.PT", zip_of({"model/data.pkl": b"1"})),
        ("best.pth.tar", zip_of({"best/data.pkl": b"1"})),
        ("old.pth.tar", b"\x80\x02 a pickle"),
        ("sheet.xlsx", zip_of({"xl/workbook.xml": b"1"})),
        ("frame.rds", gzip.compress(b"X\n")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_meant_as_one_appears_under_its_name(unpacked, name, data):
    assert unpacked(data, name) == ({name: data}, [])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("shard.tfrecord", gzip.compress(b"records")),
        ("code.7z", b"7z\xbc\xaf\x27\x1c"),
        (NAMELESS, zip_of({"x.npy": b"1", "y.npy": b"2"})),
        (NAMELESS, zip_of({"model/data.pkl": b"1", "model/version": b"3", "model/data/0": b"2"})),
    ],
    ids=["unknown extension", "7z", "nameless npz", "nameless checkpoint"],
)
def test_a_doubtful_file_stays_whole_with_a_warning(unpacked, name, data):
    files, [warning] = unpacked(data, name)
    assert files == {name: data}
    assert name in warning


def test_a_nameless_zip_of_code_is_not_mistaken_for_a_checkpoint(unpacked):
    code = {"project/train.py": b"", "project/data.pkl": b"1", "project/data/0": b"2"}
    assert unpacked(zip_of(code)) == (code, [])


@pytest.mark.parametrize(("encoding", "warned"), [("utf-8", 0), ("cp437", 1)])
def test_zip_names_without_the_utf8_flag_are_read(unpacked, encoding, warned):
    stored = "café".encode(encoding)
    placeholder = "X" * len(stored)
    files, warnings = unpacked(zip_of({placeholder: b"1"}).replace(placeholder.encode(), stored))
    assert (files, len(warnings)) == ({"café": b"1"}, warned)


@pytest.mark.parametrize(("spelled_for", "name"), [(b"??.txt", "写真.txt"), (b"renamed", "??.txt")])
def test_a_zip_from_windows_is_read_by_its_unicode_names_unless_they_are_stale(unpacked, spelled_for, name):
    member, packed = zipfile.ZipInfo("??.txt"), io.BytesIO()
    field = struct.pack("<BI", 1, zlib.crc32(spelled_for)) + "写真.txt".encode()
    member.extra = struct.pack("<HH", 0x7075, len(field)) + field
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(member, b"1")
        archive.comment = b"Packed on Windows"
    assert unpacked(packed.getvalue()) == ({name: b"1"}, [])


def test_what_was_piped_into_zip_is_a_file(unpacked):
    data = bytearray(zip_of({"-": b"1"}))
    struct.pack_into("<H", data, data.index(b"PK\x01\x02") + 40, stat.S_IFIFO | 0o600)
    assert unpacked(data) == ({"-": b"1"}, [])


def test_a_zip_with_the_records_of_a_huge_one_is_read(unpacked, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
    data = zip_of(CODE)
    assert b"PK\x06\x06" in data
    assert unpacked(data) == (CODE, [])


def test_a_zip_is_read_in_less_memory_than_its_list_of_files_takes(tmp_path):
    names = [f"{number:0250}/{number:0250}" for number in range(6000)]
    (tmp_path / "zip").write_bytes(zip_of(dict.fromkeys(names, b""), method=zipfile.ZIP_STORED))
    with (tmp_path / "zip").open("rb") as file:
        tracemalloc.start()
        try:
            entries = read_entries(file, "a.zip", Intake(ROOMY))
            assert all(entry.path == name for entry, name in zip(entries, names, strict=True))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 1_500_000


def test_a_zip_whose_files_share_their_bytes_is_refused(refused):
    data = bytearray(zip_of({"a": b"1", "b": b"2"}))
    directory = data.index(b"PK\x01\x02")
    struct.pack_into("<I", data, directory + 20, directory)
    assert "overlap" in refused(data).message


@both_kinds
@pytest.mark.parametrize("name", ["../out", "pkg/../../out", "{tmp}/out", "C:/out", "__MACOSX/../../out"])
def test_an_entry_that_points_outside_is_refused(refused, tmp_path, pack, name):
    failure = refused(pack({name.format(tmp=tmp_path): b"!"}))
    assert "/out' in" in failure.message
    assert "points outside" in failure.message
    assert list(files_under(tmp_path)) == ["source"]


def test_backslashes_hide_no_way_out_of_a_zip(refused):
    assert "points outside" in refused(zip_of({"..\\out": b"!"})).message


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tar_of({}, extra=[special("odd", tarfile.SYMTYPE, "..")]), "is a link"),
        (tar_of(CODE, extra=[special("odd", tarfile.LNKTYPE, "run.sh")]), "is a link"),
        (zip_of({"odd": b".."}, links={"odd"}), "is a link"),
        (tar_of({}, extra=[special("odd", tarfile.CHRTYPE)]), "is a device"),
        (tar_of({}, extra=[special("odd", tarfile.FIFOTYPE)]), "a pipe"),
        (zip_of({"odd": b"1"}, method=zipfile.ZIP_BZIP2), "compressed with bzip2"),
        (tar_of({"odd\udce9": b""}), "not UTF-8"),
        (tar_of({"oddé\0": b""}), "no file can have"),
        (tar_of({"odd" * 100: b""}), "too long"),
        (tar_of({"odd/" * 100 + "x": b""}), "too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_entry_that_cannot_be_a_plain_file_is_refused_by_name(refused, data, cause):
    failure = refused(data)
    assert failure.message.startswith("'odd")
    assert cause in failure.message


def test_a_datafile_cannot_be_named_after_the_parent_folder(refused):
    assert "points outside" in refused(b"text", "..").message


@both_kinds
@pytest.mark.parametrize("names", [("a", "./a"), ("a", "a/b"), ("a", "a/b/c"), ("a/b", "a")])
def test_colliding_names_are_refused(refused, pack, names):
    failure = refused(pack(dict.fromkeys(names, b"1")))
    assert failure.code == "name_collision"
    assert failure.message.startswith(repr(names[1]))


def test_an_encrypted_zip_is_refused(refused):
    data = bytearray(zip_of({"secret.txt": b"1"}))
    data[data.index(b"PK\x01\x02") + 8] |= 1
    assert "'secret.txt' in 'a.zip' is encrypted" in refused(data, "a.zip").message


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
def test_an_error_page_saved_as_an_archive_is_refused(refused, name):
    assert "<!DOCTYPE html>" in refused(b"<!DOCTYPE html><title>404</title>", name).message


@pytest.mark.parametrize(
    "data",
    [
        tar_of(CODE)[:1024],
        tar_of(CODE)[:515],
        tar_of(CODE)[:1024] + b"?" * 512 + tar_of(CODE)[1536:],
        tar_of(CODE) + tar_of({"more": b"1"}),
        tar_of(CODE, "gz")[:-4],
        tar_of(CODE, "gz")[:-8] + bytes(8),
        tar_of(CODE, "xz")[:-20],
        gzip.compress(b"text" * 1000)[:-10],
        zip_of(CODE) + zip_of({"more": b"1"}),
        zip_of(CODE)[:-30],
        zip_of(CODE, method=zipfile.ZIP_STORED).replace(b"echo hi", b"echo ho"),
    ],
    ids=[
        *("tar cut between entries", "tar cut in a file", "tar with a broken header", "joined tars"),
        *("gzip cut short", "gzip checksum", "xz cut short", "lone gzip"),
        *("joined zips", "zip cut short", "zip checksum"),
    ],
)
def test_a_damaged_archive_is_refused(refused, data):
    assert "truncated or corrupt" in refused(data).message


@pytest.mark.parametrize("compression", ["zip", "", "gz", "bz2", "xz"])
def test_damage_anywhere_gives_a_clear_failure_or_the_right_contents(tmp_path, compression):
    whole = zip_of(CODE) if compression == "zip" else tar_of(CODE, compression)
    source, choose = tmp_path / "source", random.Random(0)
    failures = []
    for _ in range(100):
        place = choose.randrange(len(whole.rstrip(b"\0")))
        flipped = whole[:place] + bytes([whole[place] ^ choose.randrange(1, 256)]) + whole[place + 1 :]
        source.write_bytes(choose.choice([whole[:place], flipped]))
        destination = Path(tempfile.mkdtemp(dir=tmp_path))
        try:
            unpack(source, "code.zip" if compression == "zip" else "code.tar", destination, ROOMY)
        except JobFailure as failure:
            failures.append(failure.message)
        else:
            # A plain tar has no checksum of its contents.
            assert files_under(destination) == CODE or (
                not compression and len(files_under(destination)) == 4
            )
    require_storable(failures)
    assert len(failures) > 50


@both_kinds
def test_an_archive_exactly_at_the_limits_is_unpacked(unpacked, pack):
    files = {"a": b"123", "b": b"45"}
    assert unpacked(pack(files), limits=Limits(max_bytes=5, max_entries=2)) == (files, [])


@both_kinds
@pytest.mark.parametrize(
    ("limits", "cause"), [(Limits(4, 2), "4 unpacked bytes"), (Limits(5, 1), "1 files and folders")]
)
def test_an_archive_past_a_limit_is_refused_before_the_entry_is_written(
    refused, destination, pack, limits, cause
):
    failure = refused(pack({"a": b"123", "b": b"45"}), limits=limits)
    assert failure.code == "archive_too_large"
    assert cause in failure.message
    assert not (destination / "b").exists()


def huge_header():
    member = tarfile.TarInfo("a")
    member.pax_headers = {"comment": "x" * 20_000_000}
    return tar_of({}, "gz", extra=[member])


@pytest.mark.parametrize(
    "build",
    [
        lambda: gzip.compress(bytes(20_000_000), 1),
        huge_header,
        lambda: zip_of({str(number): b"" for number in range(10_000)}, method=zipfile.ZIP_STORED),
    ],
    ids=["gzip bomb", "huge tar header", "zip with many entries"],
)
def test_a_bomb_is_refused_in_little_memory(refused, build):
    data = build()
    tracemalloc.start()
    try:
        failure = refused(data, limits=Limits(max_bytes=1_000_000, max_entries=100))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert failure.code == "archive_too_large"
    assert peak < 2_000_000


def test_unpacking_can_be_given_up_between_entries(tmp_path):
    (tmp_path / "source").write_bytes(tar_of({"first": b"", "second": b""}))

    def give_up_after_the_first():
        if (tmp_path / "out" / "first").exists():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        unpack(tmp_path / "source", "code.tar", tmp_path / "out", ROOMY, give_up_after_the_first)
    assert not (tmp_path / "out" / "second").exists()
