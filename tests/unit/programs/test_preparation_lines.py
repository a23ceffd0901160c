import gzip

import pytest

from tests.support.archives import prepared, refusal, tar_of, zip_of
from trainshed.domain.datasets import DatasetSummary
from trainshed_worker.programs.preparation.formats.lines import MAX_LINE_CHARACTERS

CLEAN = "1 | café\n-1 | b\n1 | c\n".encode()
FIRST, REST = CLEAN.split(b"\n", 1)
BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    "datafiles",
    [
        {"clean.txt": CLEAN},
        {"crlf.txt": CLEAN.replace(b"\n", b"\r\n")},
        {"cr.txt": CLEAN.replace(b"\n", b"\r")},
        {"bom.txt": BOM + CLEAN},
        {"joined.txt": BOM + FIRST + b"\n" + BOM + REST},
        {"blank.txt": b"\n" + CLEAN.replace(b"\n", b"\n\n \t\n")},
        {"unfinished.txt": CLEAN.rstrip()},
        {"z.txt": BOM + FIRST, "a.txt": BOM + REST},
        {"lines.txt.gz": gzip.compress(CLEAN)},
        {"gzipped-unawares.txt": gzip.compress(CLEAN)},
        {"lines.zip": zip_of({"wrapper/lines.txt": CLEAN})},
        {"README": CLEAN},
    ],
    ids=lambda datafiles: next(iter(datafiles)),
)
def test_the_way_text_was_saved_changes_nothing(datafiles):
    dataset = prepared("lines", datafiles)
    assert dataset.files() == {"data.txt": CLEAN}
    assert dataset.summary == DatasetSummary({"train": 3}, [], [])


def test_a_line_keeps_its_spaces_and_unicode_separators():
    line = " a\tb\x0c\x85\u2028c \n".encode()
    assert prepared("lines", {"a.txt": line}).files() == {"data.txt": line}


def test_an_archives_files_are_joined_by_name_without_its_readme():
    files = {"part-2": BOM + REST, "README.md": b"# About", ".git/HEAD": b"ref", "part-1": BOM + FIRST}
    dataset = prepared("lines", {"parts.tar": tar_of(files)})
    assert dataset.files() == {"data.txt": CLEAN}
    assert all(name in " ".join(dataset.summary.warnings) for name in files)


@pytest.mark.parametrize(
    ("name", "data", "doubt"),
    [("a.csv", b"x,y\n1,2\n", "a header too"), ("a.txt", b"one\rexample\n", "carriage return")],
)
def test_a_doubtful_reading_is_warned_of(name, data, doubt):
    [warning] = prepared("lines", {name: data}).summary.warnings
    assert doubt in warning


@pytest.mark.parametrize("names", [("train.txt", "test.txt"), ("d/train/a.txt", "d/valid/a.txt")])
def test_an_archive_of_several_splits_is_not_joined_into_one(names):
    assert refusal("lines", {"all.zip": zip_of(dict.fromkeys(names, CLEAN))}).code == "several_splits"


@pytest.mark.parametrize(
    ("encoding", "line"), [("cp1252", 3), ("utf-16", 1), ("utf-16-le", 1), ("utf-32", 1)]
)
def test_text_that_is_not_utf8_is_refused_by_file_and_line(encoding, line):
    failure = refusal("lines", {"a.zip": zip_of({"b.txt": "one\r\n\r\ncafé\r\n".encode(encoding)})})
    assert failure.code == "not_utf8"
    assert failure.message.startswith(f"Line {line} of 'b.txt' in 'a.zip' is not UTF-8")


def test_a_line_may_be_as_long_as_the_limit_and_no_longer():
    longest = b"x" * MAX_LINE_CHARACTERS
    assert prepared("lines", {"a.txt": BOM + longest + b"\r\nb"}).summary.counts == {"train": 2}
    assert "Line 2 of 'a.txt' is over" in refusal("lines", {"a.txt": b"a\n" + longest + b"x\n"}).message


@pytest.mark.parametrize("data", [b"", BOM + b"\r\n \n"])
def test_a_split_with_no_lines_fails(data):
    assert refusal("lines", {"a.txt": data}).code == "empty_split"


GROUPS = b"shared | a\n1 | b\n\n| c\n\nshared | d\n| e\n| f\n\n"


@pytest.mark.parametrize(
    "datafiles",
    [
        {"clean.txt": GROUPS},
        {"windows.txt": BOM + GROUPS.replace(b"\n", b"\r\n")},
        {"roomy.txt": b"\n" + GROUPS.replace(b"\n\n", b"\n \t\n\n")},
        {"unfinished.txt": GROUPS.rstrip()},
        {"z.txt": GROUPS[:21], "a.txt": GROUPS[23:] + b" "},
    ],
    ids=lambda datafiles: next(iter(datafiles)),
)
def test_multiline_examples_end_at_a_blank_line_or_with_their_file(datafiles):
    dataset = prepared("lines", datafiles, multiline=True)
    assert (dataset.files(), dataset.summary.counts) == ({"data.txt": GROUPS}, {"train": 3})


@pytest.mark.parametrize(
    ("data", "multiline", "doubt"),
    [
        (GROUPS, False, "set lines.multiline"),
        (GROUPS.replace(b"\n\n", b"\n"), True, "each one example"),
        (GROUPS.replace(b"\n", b"\n\n"), True, "an example a line"),
    ],
)
def test_blank_lines_that_were_lost_or_doubled_are_warned_of(data, multiline, doubt):
    [warning] = prepared("lines", {"a.txt": data}, multiline=multiline).summary.warnings
    assert doubt in warning


def test_carving_keeps_each_multiline_example_whole():
    examples = ["\n".join([f"{number} | x"] * (1 + number % 4)) for number in range(50)]

    dataset = prepared("lines", {"a.txt": "\n\n".join(examples).encode()}, multiline=True, test_fraction=0.2)

    train, test = (
        dataset.files(split)["data.txt"].decode().split("\n\n")[:-1] for split in ("train", "test")
    )
    assert dataset.summary.counts == {"train": len(train), "test": len(test)} == {"train": 40, "test": 10}
    assert train == [each for each in examples if each not in test]


def test_one_line_cannot_be_carved():
    assert refusal("lines", {"a.txt": b"alone\n"}, test_fraction=0.5).code == "cannot_split"


def test_lines_are_carved_by_the_seed_and_keep_their_order():
    def carved(seed, *parts):
        datafiles = {str(part): "\n".join(map(str, part)).encode() for part in parts}
        dataset = prepared("lines", datafiles, test_fraction=0.3, seed=seed)
        assert dataset.summary.counts == {"train": 70, "test": 30}
        return [list(map(int, dataset.files(split)["data.txt"].split())) for split in ("train", "test")]

    train, test = carved(1, range(100))
    assert (len(train), len(test)) == (70, 30)
    assert sorted(train + test) == list(range(100))
    assert [train, test] == [sorted(train), sorted(test)]
    assert carved(1, range(40), range(40, 100)) == [train, test]
    assert carved(2, range(100)) != [train, test]
