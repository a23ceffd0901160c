import pytest
from pydantic import ValidationError

from tests.support.archives import image, prepared, refusal, windows_zip_of, zip_of
from trainshed.schemas.datasets import DatasetRequest

# In GBK the first also passes for UTF-8.
CHINESE = ["小猫", "汽车", "飞机"]


def labelled(labels, code_page):
    return windows_zip_of({f"{label}/{at}.png": image(at) for at, label in enumerate(labels)}, code_page)


# The second byte of 表 is that of a backslash.
@pytest.mark.parametrize(
    ("code_page", "labels"), [("gbk", CHINESE), ("cp932", ["表", "猫"]), ("cp866", ["кот", "пёс"])]
)
def test_names_are_read_in_the_stated_code_page_unless_they_are_marked_as_utf8(code_page, labels):
    datafiles = {"windows.zip": labelled(labels, code_page), "marked.zip": zip_of({"café/9.png": image(9)})}

    summary = prepared("images", datafiles, name_encoding=code_page).summary

    assert (summary.labels, summary.warnings) == (sorted([*labels, "café"]), [])


def test_without_one_every_doubtful_name_is_in_a_warning_that_names_the_option():
    summary = prepared("images", {"a.zip": labelled(CHINESE, "gbk")}).summary

    assert ["name_encoding" in warning for warning in summary.warnings] == [True, True]
    assert all(label in " ".join(summary.warnings) for label in summary.labels)


def test_a_refusal_that_such_a_name_may_have_caused_names_the_option():
    too_long_as_code_page_437 = {"a.zip": labelled(["飞" * 60], "gbk")}

    assert prepared("images", too_long_as_code_page_437, name_encoding="gbk").summary.labels == ["飞" * 60]
    assert "name_encoding" in refusal("images", too_long_as_code_page_437).message
    wrong = refusal("images", {"a.zip": labelled(["café"], "cp1252")}, name_encoding="gbk")
    assert "is not gbk. Set name_encoding" in wrong.message


@pytest.mark.parametrize("name", ["klingon", "utf-16", "base64", "rot13", "unicode_escape", "idna", "a\0"])
def test_what_is_no_code_page_is_refused(name):
    with pytest.raises(ValidationError, match="name_encoding"):
        DatasetRequest(format="files", splits={"train": {"datafile_ids": ["df_1"]}}, name_encoding=name)
