import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.trainers.metric_lines import MetricLines
from trainshed.trainers.protocol import Point, Progress


def test_a_line_gives_each_metric_at_its_step_wherever_step_stands():
    reader = MetricLines({})
    points = reader.read("noise\nmetrics: loss=0.25 step=3 val/acc=.5\n")
    assert points == [Point("loss", 0.25, 3), Point("val/acc", 0.5, 3)]
    assert reader.progress == Progress(3)


@given(st.floats(allow_nan=False))
def test_every_float_is_read_back_exactly(value):
    assert MetricLines({}).read(f"metrics: x={value!r}\n") == [Point("x", value)]


@pytest.mark.parametrize("spelling", ["nan", "NaN", "-nan"])
def test_nan_is_a_value(spelling):
    [point] = MetricLines({}).read(f"metrics: loss={spelling}\n")
    assert math.isnan(point.value)


@pytest.mark.parametrize("line", ["metrics: a=1, b=2", "  metrics:a=1\tb=2;", "metrics: a=1.0 b=+2E0 "])
def test_lines_as_people_print_them_read_alike(line):
    assert MetricLines({}).read(line + "\n") == [Point("a", 1), Point("b", 2)]


@pytest.mark.parametrize(
    "pair", ["x=0,25", "x=91%", "x=1_000", "x=tensor(0.25)", "x=", "x", "step=1.5", "x=1,y=2"]
)
def test_what_is_no_number_is_warned_of_rather_than_misread(pair):
    reader = MetricLines({})
    assert reader.read(f"metrics: {pair} good=1\n") == [Point("good", 1)]
    assert pair in reader.warnings[0]


@pytest.mark.parametrize(
    "prefix", ["10%|#   | 1/9 [00:01, 4.5it/s]", "INFO:root:", "12:00 - INFO - ", "[rank 0] "]
)
def test_a_progress_bar_or_a_logger_s_prefix_may_come_first(prefix):
    assert MetricLines({}).read(f"{prefix}metrics: loss=3\n") == [Point("loss", 3)]


def test_other_words_may_change_the_meaning_so_they_get_a_warning():
    reader = MetricLines({})
    assert reader.read("previous metrics: loss=3\ncomputing metrics: done\neval_metrics: loss=3\n") == []
    assert reader.warnings == ["Ignored a `metrics:` that follows 'previous'; start the line with it."]


def test_an_expression_captures_each_match_and_never_spans_lines():
    reader = MetricLines({"loss": r"^loss:\s*(\S+)$"})
    assert reader.read("loss: -7.5e-05\nloss:\n12\nloss: 2\n") == [Point("loss", -7.5e-05), Point("loss", 2)]


def test_an_expression_that_would_backtrack_for_ever_ends():
    assert MetricLines({"x": r"(?:a+)+b(\d)"}).read("a" * 50_000 + "\n") == []
