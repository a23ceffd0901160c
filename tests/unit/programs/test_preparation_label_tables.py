import pytest

from tests.support.archives import image, prepared, refusal, tar_of, zip_of

IMAGES = {f"pets/images/{name}": image(shade) for shade, name in enumerate(["01.png", "b.PNG", "é 3.png"])}
CLEAN = "filename,label\n01.png,cat\nb.PNG,dog\né 3.png,cat\n"
LABELLED = dict(zip(["cat/01.png", "dog/b.PNG", "cat/é 3.png"], IMAGES.values(), strict=True))


def pets(table, images=IMAGES):
    content = table if isinstance(table, bytes) else table.encode()
    return {"pets.zip": zip_of({**images, "pets/labels.csv": content})}


def with_table(datafiles, **options):
    return prepared("images", datafiles, labels_file="labels.csv", **options)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r").rstrip(),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,\n"),
        "Our pets, 2024\n\nExported on Monday,\n" + CLEAN,
        CLEAN + CLEAN,
        CLEAN.partition("\n")[2],
        '01.png cat\nb.PNG dog\n"é 3.png" cat\n',
        '"类别","图片"\n"cat","01.png"\n"dog","b.PNG"\n"cat","e\u0301 3.png"\n',
        ",file,breed\n0,01.png,cat\n1,b.PNG,dog\n2,é 3.png,cat\n",
        'id,Image Name,note,Class\n1,01.png,"a,\nb",cat\n2,B.png,x;y,dog\n3,é 3.png,,cat\n',
        "id,breed\n01,cat\nb,dog\né 3,cat\n",
        "path,label\n./images/01.png,cat\nimages\\b.PNG,dog\nC:\\Users\\me\\data\\images\\é 3.png,cat\n",
    ],
)
def test_the_way_a_table_was_saved_changes_nothing(table):
    dataset = with_table(pets(table))

    assert dataset.files() == LABELLED
    assert (dataset.summary.labels, dataset.summary.warnings) == (["cat", "dog"], [])


def test_the_table_may_come_first_or_be_a_datafile_of_its_own():
    packed_first = {"a.tar": tar_of({"labels.csv": CLEAN.encode(), **IMAGES})}
    apart = {"a.zip": zip_of(IMAGES), "labels.csv": CLEAN.encode()}

    assert with_table(packed_first).tars == with_table(apart).tars == with_table(pets(CLEAN)).tars


def test_columns_can_be_named():
    table = "Mask,Photo,label,Size\nx.png,01.png,a,cat\nx.png,b.PNG,a,dog\nx.png,é 3.png,a,cat\n"

    assert with_table(pets(table), file_column="photo", label_column="size").files() == LABELLED


def test_missing_unlisted_and_unlabelled_images_are_named():
    images = IMAGES | {"pets/images/extra.png": image(9, size=(30, 30))}
    table = CLEAN.replace("é 3.png,cat", "é 3.png\ngone.png,fish")

    summary = with_table(pets(table, images)).summary

    assert (summary.labels, summary.counts, summary.image_shape.width) == (["cat", "dog"], {"train": 2}, 8)
    empty, missing, unlisted = summary.warnings
    assert "label is empty: 'é 3.png' on line 4" in empty
    assert "missing: 'gone.png' on line 5 of 'pets/labels.csv'" in missing
    assert "does not list: 'pets/images/extra.png'" in unlisted


@pytest.mark.parametrize(
    ("table", "options", "says"),
    [
        (CLEAN.encode("cp1252"), {}, "Line 4 of 'pets/labels.csv' in 'pets.zip' is not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "Save the table as CSV UTF-8"),
        ("", {}, "is empty"),
        ("filename\n01.png\n", {}, "no column that is plainly one of image files, beside one of labels"),
        (
            "file,cat,dog\n01.png,1,0\n",
            {},
            "'cat', 'dog'. Give each a header of its own, and set images.label_",
        ),
        ("image,mask,label\n01.png,b.PNG,cat\n", {}, "set images.file_column"),
        (CLEAN, {"label_column": "breed"}, "no column 'breed' for images.label_column: its header has 'file"),
        (CLEAN, {"file_column": "photo"}, "no column 'photo'"),
        (CLEAN.replace("dog", "dog, big"), {}, "Line 3 of 'pets/labels.csv' in 'pets.zip' has more than"),
        (CLEAN.replace("dog", '"dog'), {}, "cannot be a folder's name"),
        (CLEAN.replace("dog", "N/A"), {}, "'N/A' on line 3"),
        (CLEAN.replace("dog", ".."), {}, "'..' on line 3"),
        (CLEAN + "01.png,dog\n", {}, "'cat' on line 2, and 'dog' on line 5"),
        ("id,label\n1,cat\n", {}, "No row names an image of the split 'train'. The rows name '1' on line 2"),
        (CLEAN + "x" * 100_001, {}, "Line 5 of 'pets/labels.csv' in 'pets.zip' is over"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_table_that_is_open_to_doubt_is_refused_with_the_cause(table, options, says):
    assert says in refusal("images", pets(table), labels_file="labels.csv", **options).message


@pytest.mark.parametrize("label", ["CAT", "\uff43\uff41\uff54"])
def test_a_label_that_was_typed_in_two_ways_is_warned_of(label):
    [warning] = with_table(pets(CLEAN.replace("dog", label))).summary.warnings

    assert all(repr(each) in warning for each in ("cat", label))


def test_a_table_that_is_not_named_or_not_there_is_pointed_out():
    assert "images.labels_file: 'pets/labels.csv'" in prepared("images", pets(CLEAN)).summary.warnings[0]
    assert "images.labels_file" in refusal("images", {"a.zip": zip_of({"1.png": image()})}).message
    failure = refusal("images", pets(CLEAN), labels_file="train.csv")
    assert failure.code == "bad_labels_file"
    assert all(name in failure.message for name in ("no file 'train.csv'", "'pets/labels.csv'"))


def test_images_of_one_name_need_their_folders_and_keep_apart():
    images = {"pets/a/1.png": image(1), "pets/b/1.png": image(2)}

    failure = refusal("images", pets("1.png,cat", images), labels_file="labels.csv")
    dataset = with_table(pets("a/1.png,cat\nb/1.png,cat", images))

    assert "may be 'pets/a/1.png' in 'pets.zip' or 'pets/b/1.png'" in failure.message
    assert dataset.files() == {"cat/pets_a_1.png": image(1), "cat/pets_b_1.png": image(2)}


def test_folders_of_splits_may_each_have_a_table():
    files = {
        "train/x/1.png": image(1),
        "train/labels.csv": b"1.png,valid",
        "test/x/1.png": image(2),
        "test/labels.csv": b"1.png,invalid",
    }

    summary = with_table({"all.zip": zip_of(files)}).summary

    assert summary.label_counts == {"train": {"invalid": 0, "valid": 1}, "test": {"invalid": 1, "valid": 0}}


def test_listed_images_are_converted_and_carved_as_any_others():
    dataset = with_table(pets(CLEAN), width=4, height=4, test_fraction=0.5)

    assert dataset.summary.label_counts == {"train": {"cat": 1, "dog": 1}, "test": {"cat": 1, "dog": 0}}
    assert dataset.files()["dog/b.PNG"] != LABELLED["dog/b.PNG"]
