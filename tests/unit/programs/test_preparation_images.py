import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.support.archives import image, labelled_images, prepared, refusal, tar_of, zip_of
from trainshed.domain.datasets import DatasetSummary, ImageShape

PETS = labelled_images(cat=3, dog=2)


def under(prefix, files):
    return {f"{prefix}{name}": data for name, data in files.items()}


def from_files(files, **options):
    return prepared("images", {"pets.tar": tar_of(files)}, **options)


def refusal_of(files, **options):
    return refusal("images", {"pets.tar": tar_of(files)}, **options)


def test_a_folder_is_a_label_and_the_bytes_are_kept():
    dataset = from_files(PETS)
    assert dataset.files() == PETS
    assert dataset.summary == DatasetSummary(
        {"train": 5}, ["cat", "dog"], [], ImageShape(8, 8, color=False), {"train": {"cat": 3, "dog": 2}}
    )


@pytest.mark.parametrize("pack", [tar_of, zip_of])
@pytest.mark.parametrize(
    "files",
    [
        under("pets/", PETS),
        under("./home/me/My Pets/", PETS),
        under("train/", PETS),
        dict(reversed(PETS.items())),
        {"cat": None, "dog": None} | PETS,
    ],
    ids=["wrapper", "deep wrapper", "wrapper named train", "reversed", "folder entries"],
)
def test_the_way_an_archive_was_packed_changes_nothing(pack, files):
    assert prepared("images", {"pets.v2": pack(files)}) == from_files(PETS)


@pytest.mark.parametrize(
    ("stray", "data"),
    [
        ("README.md", b"# Pets"),
        ("pets/cat/notes", b"BMI of each cat"),
        ("pets/docs/LICENSE", b""),
        ("__MACOSX/pets/cat/._0.png", b"\0\5\x16\7"),
        ("pets/dog/Thumbs.db", b"?"),
        ("pets/cat/.ipynb_checkpoints/0-checkpoint.png", image()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_stray_file_is_ignored_with_a_warning(stray, data):
    dataset = from_files({stray: data} | under("pets/", PETS))
    assert dataset.tars == from_files(PETS).tars
    [warning] = dataset.summary.warnings
    assert stray in warning


def test_names_may_have_spaces_any_script_and_any_extension():
    files = {"猫/写真 1.PNG": image(1), "big dog/a b.JPeG": image(2, format="JPEG"), "big dog/bare": image(3)}
    dataset = from_files(files)
    assert dataset.files() == files
    assert dataset.summary.labels == ["big dog", "猫"]


def test_a_label_spelled_as_macos_does_is_the_same_label():
    decomposed = unicodedata.normalize("NFD", "café")
    dataset = prepared(
        "images",
        {"a.tar": tar_of({"café/1.png": image()}), "b.zip": zip_of({f"{decomposed}/2.png": image()})},
    )
    assert list(dataset.files()) == ["café/1.png", "café/2.png"]


def test_a_lone_label_folder_is_no_wrapper():
    cats, dogs = labelled_images(cat=2), labelled_images(dog=1)
    dataset = prepared("images", {"cats.zip": zip_of(cats), "dogs.zip": zip_of(under("pets/", dogs))})
    assert dataset.files() == cats | dogs
    assert from_files(cats).summary.warnings == ["There is only one label: 'cat'."]


def test_labels_are_numbered_once_over_all_splits():
    summary = from_files(
        PETS, test={"test.zip": zip_of({"dog/0.png": image(8), "ant/0.png": image(9)})}
    ).summary
    assert summary.labels == ["ant", "cat", "dog"]
    assert summary.label_counts == {
        "train": {"ant": 0, "cat": 3, "dog": 2},
        "test": {"ant": 1, "cat": 0, "dog": 1},
    }
    assert summary.warnings == ["Labels with no image in a split: 'ant' in 'train', 'cat' in 'test'."]


OTHER_PETS = {"cat/0.png": image(100), "dog/0.png": image(101)}
BOTH = under("train/", PETS) | under("test/", OTHER_PETS)


@pytest.mark.parametrize(
    "datafiles",
    [
        {"all.zip": zip_of(BOTH)},
        {"all.tar": tar_of(under("./pets/", BOTH))},
        {"all.tar": tar_of(under("Training/", PETS) | under("TEST/", OTHER_PETS))},
        {"all.tar": tar_of(under("train/images/", PETS) | under("test/test/", OTHER_PETS))},
        {"test.zip": zip_of(under("test/", OTHER_PETS)), "rest.zip": zip_of(PETS)},
    ],
    ids=["plain", "wrapped", "spelled otherwise", "nested", "two datafiles"],
)
def test_top_folders_give_the_same_splits_as_separate_datafiles(datafiles):
    assert prepared("images", datafiles) == from_files(PETS, test={"t.zip": zip_of(OTHER_PETS)})


def test_one_archive_may_be_named_under_each_of_its_splits():
    datafile = {"all.zip": zip_of(BOTH)}
    assert prepared("images", datafile, test=datafile) == prepared("images", datafile)


@pytest.mark.parametrize(
    ("folder", "split"), [("val", "val"), ("valid", "val"), ("Validation", "validation")]
)
def test_a_validation_folder_leaves_train_to_be_carved(folder, split):
    dataset = from_files(under("train/", PETS) | under(f"{folder}/", OTHER_PETS), test_fraction=0.4)
    assert dataset.summary.counts == {"train": 3, "test": 2, split: 2}
    assert dataset.files(split) == OTHER_PETS


def test_a_lone_split_folder_goes_where_the_request_says_with_a_warning():
    dataset = from_files(PETS, test={"val.zip": zip_of(under("val/", OTHER_PETS))})
    assert dataset.files("test") == OTHER_PETS
    [warning] = dataset.summary.warnings
    assert warning.endswith("'val' as 'test'.")


@pytest.mark.parametrize(
    ("files", "options", "code"),
    [
        (BOTH, {"test_fraction": 0.5}, "cannot_split"),
        (under("val/", PETS) | under("dev/", OTHER_PETS), {"test_fraction": 0.5}, "cannot_split"),
        (BOTH, {"test": {"more.zip": zip_of(OTHER_PETS)}}, "several_splits"),
        (under("train/", PETS) | {"test/1.png": image()}, {}, "bad_layout"),
        (PETS | under("test/", OTHER_PETS), {}, "bad_layout"),
        (labelled_images(train=2, test=1), {}, "several_splits"),
        (labelled_images(train=2), {}, "several_splits"),
    ],
    ids=[
        "carved too",
        "no train",
        "test twice",
        "unlabelled test",
        "beside labels",
        "flat",
        "flat and alone",
    ],
)
def test_splits_that_could_be_read_in_two_ways_are_refused(files, options, code):
    assert refusal_of(files, **options).code == code


def test_the_same_image_in_two_splits_is_warned_of_whatever_its_name():
    dataset = from_files(PETS, test={"t.zip": zip_of(OTHER_PETS | {"dog/copy.png": PETS["dog/1.png"]})})
    assert dataset.summary.warnings == [
        "The same image is in two splits: 'train/dog/1.png' is 'test/dog/copy.png'."
    ]


def test_a_train_among_other_vehicles_is_a_label_with_a_warning():
    summary = from_files(labelled_images(bus=1, train=1)).summary
    assert summary.labels == ["bus", "train"]
    assert "named like a split" in summary.warnings[0]


@pytest.mark.parametrize("odd", ["cover.png", "pets/cover.png", "pets/cat/more/1.png", "pets/cat/a\nb.png"])
def test_an_image_with_no_clear_label_is_refused_by_name(odd):
    failure = refusal_of(under("pets/", PETS) | {odd: image()})
    assert failure.code == "bad_layout"
    assert repr(odd) in failure.message


def test_one_name_in_two_datafiles_is_refused():
    failure = refusal("images", {"a.zip": zip_of(PETS), "b.zip": zip_of(under("more/", PETS))})
    assert "'more/cat/0.png' in 'b.zip' collides" in failure.message


def test_broken_images_fail_the_dataset_by_name():
    photo = image(size=(200, 200), format="JPEG")
    broken = {
        "cat/cut.jpg": photo[:-50],
        "cat/page.png": b"<html>",
        "dog/empty.png": b"",
        "dog/bare": photo[:-50],
    }
    failure = refusal_of(PETS | broken)
    assert failure.code == "broken_image"
    assert all(name in failure.message for name in broken)

    skipped = from_files(PETS | broken, skip_broken=True)
    assert skipped.tars == from_files(PETS).tars
    assert all(name in skipped.summary.warnings[0] for name in broken)


@pytest.mark.parametrize("side", [1_001, 60_000])
def test_an_image_past_the_pixel_limit_is_refused_by_its_header(side):
    failure = refusal_of({"cat/huge.pgm": f"P5 {side} {side} 255 ".encode()})
    assert "'cat/huge.pgm' in 'pets.tar' (it has over 1,000,000 pixels, " in failure.message


def turned_photo():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return image(size=(4, 6), format="JPEG", exif=exif)


@pytest.mark.parametrize(
    ("other", "shape"),
    [
        (image(size=(6, 4), mode="LA"), ImageShape(6, 4, color=False)),
        (image(size=(6, 4), mode="P"), ImageShape(6, 4, color=False)),
        (image(size=(6, 4), mode="RGBA"), ImageShape(6, 4, color=True)),
        (image(size=(6, 4), mode="CMYK", format="JPEG"), ImageShape(6, 4, color=True)),
        (turned_photo(), ImageShape(6, 4, color=False)),
    ],
    ids=["alpha", "grey palette", "color", "cmyk", "exif rotation"],
)
def test_the_shape_covers_the_images_of_every_split(other, shape):
    dataset = from_files({"cat/1.png": image(size=(6, 4))}, test={"t.tar": tar_of({"cat/2": other})})
    assert dataset.summary.image_shape == shape


def test_a_split_with_no_images_fails_and_says_what_was_ignored():
    failure = refusal_of(PETS, test={"photos.rar": b"Rar!"})
    assert failure.code == "empty_split"
    assert "split 'test' holds no images" in failure.message
    assert "photos.rar" in failure.message


def test_one_image_of_each_label_cannot_be_carved():
    assert refusal_of(labelled_images(cat=1, dog=1), test_fraction=0.5).code == "cannot_split"


@settings(max_examples=25)
@given(
    st.dictionaries(st.sampled_from(["cat", "cat 2", "cat0", "犬"]), st.integers(2, 12), min_size=1),
    st.floats(0.05, 0.95),
    st.integers(0, 2**32),
    st.randoms(use_true_random=True),
)
def test_a_carved_split_is_disjoint_complete_proportional_and_blind_to_order(counts, fraction, seed, random):
    files = labelled_images(**counts)
    dataset = from_files(files, test_fraction=fraction, seed=seed)
    train, test = dataset.files("train"), dataset.files("test")

    assert train.keys().isdisjoint(test)
    assert train | test == files
    assert dataset.summary.counts == {"train": len(train), "test": len(test)}
    held_out = Counter(name.split("/")[0] for name in test)
    for label, count in counts.items():
        assert held_out[label] == min(max(round(count * fraction), 1), count - 1)

    shuffled = random.sample(list(files.items()), len(files))
    datafiles = {"one.zip": zip_of(shuffled[:1]), "rest.tgz": tar_of(shuffled[1:], "gz")}
    assert prepared("images", datafiles, test_fraction=fraction, seed=seed) == dataset


def test_labels_that_are_probably_one_stay_apart_with_a_warning():
    summary = prepared(
        "images", {"a.tar": tar_of(labelled_images(**{"Cat": 1, "cat ": 1, "dog": 1}))}
    ).summary
    assert summary.labels == ["Cat", "cat ", "dog"]
    assert summary.warnings == [
        "Labels that differ only in case, width or spaces were kept apart: 'Cat' and 'cat '."
    ]
