"""From an upload, through a real worker, to the files that a job finds."""

import gzip

import pytest

from tests.support.archives import image, labelled_images, tar_of, windows_zip_of, zip_of
from tests.support.datasets import hashes, seen_by_a_job
from tests.support.user import command, python


def test_images_zipped_on_a_mac_are_split_for_each_label(user):
    pets = labelled_images(**{"tabby cat": 10, "犬": 5})
    litter = {"__MACOSX/pets/._README": b"?", "pets/.DS_Store": b"?", "pets/README": b"Pets"}
    datafile = user.upload(zip_of({f"pets/{name}": data for name, data in pets.items()} | litter))
    dataset = user.dataset("images", {"train": [datafile]}, test_fraction=0.2, seed=3)

    seen = seen_by_a_job(user, dataset)
    assert (dataset["labels"], dataset["counts"]) == (["tabby cat", "犬"], {"train": 12, "test": 3})
    assert all(name in " ".join(dataset["warnings"]) for name in litter)
    assert seen["train"] | seen["test"] == hashes(pets)
    assert len(seen["train"]) == 12
    assert sorted(name.split("/")[0] for name in seen["test"]) == ["tabby cat", "tabby cat", "犬"]


def test_a_flat_folder_zipped_on_a_chinese_windows_gets_its_labels_from_a_table(user):
    table = "\ufeff图片;类别\r\n小猫.png;猫\r\n飞机.png;车\r\n".encode()
    files = {"图/小猫.png": image(1), "图/飞机.png": image(2), "标签.csv": table}
    options = {"images": {"labels_file": "标签.csv"}, "name_encoding": "gbk"}
    dataset = user.dataset("images", {"train": [user.upload(windows_zip_of(files, "gbk"))]}, **options)

    assert seen_by_a_job(user, dataset) == {
        "train": hashes({"猫/小猫.png": image(1), "车/飞机.png": image(2)})
    }
    assert (dataset["name_encoding"], dataset["images"]["labels_file"]) == ("gbk", "标签.csv")
    assert dataset["warnings"] == []


IMAGE_SHAPES = """
import os, pathlib, struct
for file in sorted(pathlib.Path(os.environ["SM_CHANNEL_VAL"]).rglob("*.png")):
    print(file.name, *struct.unpack(">IIxB", file.read_bytes()[16:26]))
"""


def test_an_archives_folders_give_the_splits_and_a_job_sees_the_size_that_was_asked_for(user):
    files = {
        "train/cat/a.png": image(1),
        "train/cat/broken.png": b"?",
        "train/dog/b.png": image(2, size=(30, 9)),
        "val/cat/c.jpg": image(3, size=(5, 50), format="JPEG"),
    }
    options = {"width": 12, "height": 10, "color": True, "skip_broken": True}
    dataset = user.dataset("images", {"train": [user.upload(zip_of(files))]}, images=options)

    assert (dataset["images"], dataset["image_shape"]) == (
        options,
        {"width": 12, "height": 10, "color": True},
    )
    assert dataset["label_counts"] == {"train": {"cat": 1, "dog": 1}, "val": {"cat": 1, "dog": 0}}
    assert all(text in " ".join(dataset["warnings"]) for text in ("broken.png", "'dog' in 'val'"))
    assert user.log(user.succeed(python(IMAGE_SHAPES), dataset_id=dataset["id"])) == b"c.jpg.png 12 10 2\n"


@pytest.mark.parametrize(
    ("format", "field", "options"),
    [
        ("images", "images", {"width": 8}),
        ("images", "images", {"label_column": "class"}),
        ("lines", "images", {"color": True}),
        ("files", "lines", {"multiline": True}),
    ],
)
def test_options_that_cannot_apply_are_refused(user, format, field, options):
    body = {"format": format, "splits": {"train": {"datafile_ids": ["df_1"]}}, field: options}
    [error] = user.expect(422, "POST", "/v1/datasets", json=body).json()["errors"]
    assert error["field"] == field


def test_lines_of_several_datafiles_reach_the_job_as_one_clean_file(user):
    windows = user.upload("\ufeffcafé\r\n\r\nb".encode(), "windows.txt")
    packed = user.upload(gzip.compress(b"c\n"), "more.txt.gz")
    dataset = user.dataset("lines", {"train": [windows, packed], "held out.pt": [packed]})

    assert seen_by_a_job(user, dataset) == {
        "train": hashes({"data.txt": "café\nb\nc\n".encode()}),
        "held out.pt": hashes({"data.txt": b"c\n"}),
    }
    assert dataset["counts"] == {"train": 3, "held out.pt": 1}
    assert dataset["progress"] == {"step": 100, "total": 100}
    assert "'windows.txt'" in user.expect(200, "GET", f"/v1/datasets/{dataset['id']}/logs/stdout").text


def test_files_reach_the_job_unpacked_or_under_their_own_names(user):
    packed, arrays = {"db/data.mdb": b"\0\1", "README": b"hi"}, zip_of({"x.npy": b"1"})
    nameless = user.upload(b"a,b\r\n")
    datafiles = [user.upload(tar_of(packed, "xz"), "db.tar.xz"), user.upload(arrays, "x.npz"), nameless]

    seen = seen_by_a_job(user, user.dataset("files", {"train": datafiles}))
    assert seen == {"train": hashes(packed | {"x.npz": arrays, nameless: b"a,b\r\n"})}


@pytest.mark.parametrize(
    ("format", "data", "code", "culprit"),
    [
        ("images", tar_of({"cat/1.png": image(), "cat/2.png": image()[:45]}), "broken_image", "'cat/2.png'"),
        ("lines", "a\ncafé\n".encode("cp1252"), "not_utf8", "Line 2"),
        ("files", tar_of({"../\0\udcff": b""}), "bad_archive", r"'../\x00\udcff'"),
    ],
    ids=["images", "lines", "files"],
)
def test_bad_data_fails_the_dataset_by_name(user, format, data, code, culprit):
    dataset = user.dataset(format, {"train": [user.upload(data, "upload")]})
    assert (dataset["state"], dataset["reason"]["code"]) == ("failed", code)
    assert culprit in dataset["reason"]["message"]
    assert "'upload'" in dataset["reason"]["message"]


def test_a_script_in_a_code_archive_is_still_executable(user):
    code = user.upload(zip_of({"run.sh": b"#!/bin/sh\necho ran\n"}, executable={"run.sh"}), "code.zip")
    assert user.log(user.succeed(command("./run.sh", code_datafile_id=code))) == b"ran\n"


def test_a_code_archive_that_points_outside_fails_the_job(user):
    code = user.upload(tar_of({"../escaped": b"!"}), "code.tar")
    job = user.run(command("true", code_datafile_id=code))
    assert (job["state"], job["reason"]["code"]) == ("failed", "bad_archive")
    assert "'../escaped' in 'code.tar' points outside" in job["reason"]["message"]
