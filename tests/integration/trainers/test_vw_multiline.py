"""Multi-line and JSON examples on the real program. tests/frameworks has more reductions, and clusters."""

import json
import re

import pytest

from tests.support import multiline, vw
from tests.support.multiline import bandit, costs, decisions, sentences, slots
from tests.support.vw import Run


@pytest.mark.parametrize(
    ("make", "args", "value_of"),
    [
        (bandit, "--cb_explore_adf --softmax -qua --passes=2", multiline.by_action),
        (bandit, "--cb_adf -qua", multiline.first_action),
        (slots, "--ccb_explore_adf --epsilon=0.4 -qua", multiline.by_slot),
        (costs, "--csoaa_ldf=m -qua", multiline.chosen_class),
        (sentences, "--search=3 --search_task=sequence", multiline.by_line),
    ],
)
def test_losses_and_predictions_are_the_bare_programs(tmp_path, make, args, value_of):
    multiline.check_against_the_bare_program(tmp_path, make, args, value_of)


def test_an_example_is_predicted_alike_however_its_file_was_saved_and_whatever_is_near_it(tmp_path):
    run = Run(tmp_path, bandit(200), "--cb_explore_adf", "--epsilon=0.3", "-qua")
    example = "shared |u user1\n|a item0\n'tag |a item1\n|a item2"
    bad = [f"{example}\n{example}", "shared |u user1", "|a x\nno bar", "|a x:1:2\n|a y"]
    text = "\ufeff\n" + "\n \n\n".join([example, *bad, example])

    first, *errors, last = run.predict({"in": text.replace("\n", "\r\n").encode()}, top_k=1)

    expected = {"value": [0.1, 0.8, 0.1], "label": "1", "scores": {"1": 0.8}}
    assert (first, last) == ({"input": "in:2", **expected}, {"input": "in:29", **expected})
    causes = ["line 5 is `shared`", "no actions", "line 2 has no `|`", "malformed example"]
    for result, cause in zip(errors, causes, strict=True):
        assert cause in result["error"]


@pytest.mark.parametrize(
    ("third", "args", "says"),
    [
        ("shared |u a\n0:1:0.5:3 |a b\n\n", "--cb_adf", "stopped reading at line 8 .* malformed cost"),
        (
            "0:1:0.5 |a b:1:2\n|a c\n\n",
            "--cb_adf",
            "1 of the 4 train examples .* line 7 .* malformed example",
        ),
        ("1:0 |a b\n|a c\n\n", "--csoaa_ldf=m", "example at line 7 .* its line 2 has no class"),
        ("0:1:0.5 |a b\n0:1:0.5 |a c\n\n", "--cb_adf", "example at line 7 .* only one line can have a cost"),
        (
            "shared |u a\n1:0 |a b\nshared |u b\n1:0 |a b\n\n",
            "--csoaa_ldf=m",
            "at line 7 .* put a blank line",
        ),
    ],
)
def test_a_bad_example_is_named_by_its_line(tmp_path, third, args, says):
    good = "0:1:0.5 |a b\n|a c\n\n" if "cb" in args else "1:0 |a b\n2:1 |a c\n\n"

    run = Run(tmp_path, [good, good, third, good], args)

    assert re.search(says, run.failure.message if run.failure else run.warnings[0])


def test_an_example_that_a_blank_line_cuts_in_two_is_pointed_out(tmp_path):
    whole = "shared |u a\n0:1:0.5 |a b\n|a c\n\n"

    [warning] = Run(tmp_path, [whole, whole.replace("b\n", "b\n\n"), whole], "--cb_adf").warnings

    assert "not the one at line 8 of the train split" in warning


def test_the_model_of_init_decides_whether_examples_have_several_lines(tmp_path):
    examples = bandit(60)
    model = Run(tmp_path / "a", examples[:30], "--cb_explore_adf", "-qua").model
    (tmp_path / "own.vw").write_bytes(model)

    tuned = Run(tmp_path / "b", examples[30:], init=model)

    assert tuned.metrics["average_loss"] == vw.loss_in(vw.bare(tmp_path, examples[30:], "-i", "own.vw"))
    assert "has dropped the blank lines" in Run(tmp_path / "c", vw.examples(9), init=model).failure.message
    assert "add a multi-line reduction" in Run(tmp_path / "d", examples).failure.message


def test_json_classes_from_zero_train_and_a_tag_cannot_make_the_program_write_a_file(tmp_path):
    lines = [f"{json.dumps({'_label': label, f'word{label}': 1})}\n" for label in (1, 0, 2)] * 9
    forms = ['{"_tag":"save_%s"}\n', '{ "_TAG" : "\\u0073ave_%s"}\n', '{"_t\\u0061g":"save_%s"}\n']
    commands = [form % (tmp_path / f"written-{index}") for index, form in enumerate(forms)]

    run = Run(tmp_path, lines + commands, "--json", "--oaa=3", test=lines + commands)

    assert run.metrics["test_loss"] == 0
    *results, bad = run.predict({"in": b'{"word0": 1}\n {"word2": 1}\n1 | a'})
    assert [each["value"] for each in results] == [0, 2]
    assert "not JSON" in bad["error"]
    assert not list(tmp_path.glob("written-*"))
    vw.bare(tmp_path, commands, "--json")
    assert len(list(tmp_path.glob("written-*"))) == len(forms)


@pytest.mark.parametrize("bad", ["1 | a\n", '{"_label": 1,\n'])
def test_a_line_that_is_no_json_is_named_whether_the_program_stops_or_crashes(tmp_path, bad):
    good = '{"_multi": [{"_label": "0:1:0.5", "a": 1}, {"b": 1}]}\n'

    failure = Run(tmp_path, [good, good, bad, good], "--json", "--cb_adf").failure

    assert re.search("line 3 of the train split, .* not JSON", failure.message)


def test_events_whose_labels_dsjson_would_miss_do_not_pass_for_training(tmp_path):
    backwards = [f"{json.dumps(dict(reversed(json.loads(each).items())))}\n" for each in decisions(3)]

    failure = Run(tmp_path, backwards, "--dsjson", "--cb_adf").failure

    assert (failure.code, "put the `_label` fields first" in failure.message) == ("bad_dataset", True)


def test_events_that_dsjson_would_skip_in_silence_are_read_or_reported(tmp_path):
    first, *others = decisions(9)
    left_out = first.replace("{", '{"_skipLearn": true, ', 1)
    no_actions = re.sub(r'"a": \[.*?\], ', "", first)

    run = Run(tmp_path, [f"  {first}", *others, left_out, no_actions, "# end\n"], "--dsjson", "--cb_adf")

    bare = vw.bare(tmp_path, [first, *others], "--dsjson", "--cb_adf")
    assert run.metrics["average_loss"] == vw.loss_in(bare)
    [warning] = run.warnings
    assert re.match("2 of the 12 train lines are malformed.* line 11 .* lists no actions", warning)
