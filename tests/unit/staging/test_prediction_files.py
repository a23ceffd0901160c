"""What goes into a prediction, and what is accepted as its results."""

import io
import json

import pytest

from tests.support.archives import tar_of
from trainshed.domain.errors import JobFailure
from trainshed.schemas.predictions import ResultCounts
from trainshed_worker.archives import Limits
from trainshed_worker.staging.prediction import results
from trainshed_worker.staging.prediction.gathering import Gathering


def stored(text):
    return [json.loads(line) for line in results.stored_lines(results.read(io.BytesIO(text)), ResultCounts())]


def gather(folder, *archives, max_entries=100):
    gathering = Gathering(folder / "input", folder / "spare", Limits(10**6, max_entries), lambda: None)
    for number, files in enumerate(archives):
        (folder / "download").write_bytes(tar_of(files))
        gathering.add(f"df_{number}", f"{number}.tar", folder / "download")
    paths = (path for path in (folder / "input").rglob("*") if path.is_file())
    return gathering, sorted(str(path.relative_to(folder / "input")) for path in paths)


def test_a_bom_crlf_blank_lines_and_no_final_newline_change_nothing():
    first, second = b'{"input": "a", "label": "x"}', '{"input": "\u2028猫", "error": "no"}'.encode()
    clean = stored(first + b"\n" + second + b"\n")
    assert clean == [{"input": "a", "label": "x"}, {"input": "\u2028猫", "error": "no"}]
    assert stored(b"\xef\xbb\xbf" + first + b"\r\n\r\n \n" + second) == clean


def test_numbers_name_inputs_and_labels_and_what_is_not_finite_is_null():
    line = b'{"input": 0, "label": 7, "scores": {"b": 1, "a": NaN}, "value": [Infinity, {"c": null}]}'
    [result] = stored(line)
    assert result == {"input": "0", "label": "7", "scores": {"b": 1, "a": None}, "value": [None, {"c": None}]}
    assert list(result["scores"]) == ["b", "a"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{'input': 'a'}", "is not JSON (Expecting property name enclosed in double quotes, at column 2)"),
        (b'["a", "cat"]', "is not a JSON object"),
        (b'{"label": "cat"}', "has no valid `input` (Field required)"),
        (b'{"input": "a"}', "has none of label, scores, value, error"),
        (b'{"input": "a", "class": "cat"}', "has the unknown field 'class'"),
        (b'{"input": "a", "scores": [0.1, 0.9]}', "has no valid `scores`"),
        (b'{"input": "a", "scores": {"cat": "0.9"}}', "has no valid `scores.cat`"),
        (b'{"input": "caf\xe9", "label": "x"}', "is not UTF-8"),
        (b'{"input": "\\ud800", "label": "x"}', "contains half of a surrogate pair"),
        (b"[" * 100_000, "is nested too deeply"),
        (b" " * (results.MAX_LINE_BYTES + 1), "is longer than 1,048,576 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_with_its_fault(line, cause):
    with pytest.raises(JobFailure) as failure:
        stored(b'{"input": "a", "value": 1}\n\n' + line)
    assert failure.value.message.startswith(f"Line 3 of results.jsonl {cause}")


def test_archives_share_folders_and_move_aside_whole_when_a_name_is_taken(tmp_path):
    archives = [{"cat/1": b""}, {"cat/2": b""}, {"cat/1": b"", "dog": b""}, {"cat": b""}, {"cat/2/3": b""}]
    _, paths = gather(tmp_path, *archives)
    assert paths == ["cat/1", "cat/2", "df_2/cat/1", "df_2/dog", "df_3/cat", "df_4/cat/2/3"]


def test_an_archive_of_litter_alone_gets_an_error(tmp_path):
    gathering, paths = gather(tmp_path, {"Thumbs.db": b"x"}, {"a": b"x"})
    assert paths == ["a"]
    assert [(each.input, each.error) for each in gathering.refused] == [("0.tar", "'0.tar' holds no files.")]


def test_the_limits_hold_for_all_datafiles_together(tmp_path):
    with pytest.raises(JobFailure, match=r"'1\.tar' goes past the limit of 3 files"):
        gather(tmp_path, {"a": b"", "b": b""}, {"c": b"", "d": b""}, max_entries=3)
