from pathlib import Path

import pytest
from pydantic import ValidationError

from trainshed.domain.errors import InvalidInput
from trainshed.trainers.command.spec import CommandSpec
from trainshed.trainers.command.trainer import CommandTrainer
from trainshed.trainers.protocol import JobPaths, Recipe, Site


def recipe(command, params, **spec):
    return Recipe(CommandSpec(trainer="command", command=command, **spec), params, None, None)


def argv(*arguments, **spec):
    [step] = CommandTrainer().plan(recipe(*arguments, **spec), Site(JobPaths(*[Path("/x")] * 8))).steps
    return step.argv


def test_a_string_goes_in_as_it_is_and_anything_else_as_json():
    params = {"s": "a b; $(id)", "f": -7.5e-05, "t": True, "n": None, "l": ["é", 1]}
    assert argv(["p", "{{s}}", "--lr={{ f }}", "{{t}}{{n}}", "{{l}}"], params) == [
        *("p", "a b; $(id)", "--lr=-7.5e-05", "truenull", '["é", 1]')
    ]


def test_a_value_is_never_itself_substituted():
    assert argv(["p", "{{a}}"], {"a": r"{{b}} \1", "b": "no"}) == ["p", r"{{b}} \1"]


def test_flags_follow_for_the_params_that_have_no_placeholder():
    assert argv(["p", "{{a}}"], {"z": 1, "a": 2, "b": ""}, params_as_flags=True) == [
        "p",
        "2",
        "--z",
        "1",
        "--b",
        "",
    ]


def test_a_solver_may_leave_a_placeholder_open_but_a_job_may_not():
    CommandTrainer().check_solver(recipe(["p", "{{lr}}"], {}))
    with pytest.raises(InvalidInput, match=r"params\.lr"):
        CommandTrainer().check_job(recipe(["p", "{{lr}}"], {}))


def test_a_command_that_would_grow_past_the_limit_is_refused():
    with pytest.raises(InvalidInput, match="too long"):
        CommandTrainer().check_job(recipe(["p", "{{a}}" * 10_000], {"a": "x" * 60_000}))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"metrics": {"loss": r"loss \S+"}}, "has 0 groups"),
        ({"metrics": {"loss": r"(train|val) (\S+)"}}, "has 2 groups"),
        ({"metrics": {"loss": r"(?<=loss )(\S+)"}}, "not an RE2 expression"),
        ({"env": {"TRAINSHED_RANK": "1"}}, "the service sets"),
        ({"env": {"A=B": "1"}}, "pattern"),
        ({"env": {"A": "\0"}}, "NUL"),
    ],
)
def test_a_bad_spec_says_why(spec, cause):
    with pytest.raises(ValidationError, match=cause):
        recipe(["p"], {}, **spec)


@pytest.mark.parametrize(
    "line",
    [
        "-r requirements.txt",
        "six\n-c pins.txt",
        "-e .",
        ".",
        "./lib[gpu]",
        "requirements.txt",
        "a-1-py3-none-any.whl",
        "a @ file:///a",
    ],
)
def test_a_requirement_that_names_a_local_path_is_refused(line):
    with pytest.raises(ValidationError, match="names a local path"):
        recipe(["p"], {}, requirements=[line])


def test_other_lines_of_a_requirements_file_are_taken():
    lines = ["", "# see notes.txt", "six>=1 # as in old.txt", "--extra-index-url https://example.com/simple"]
    lines += ["-e git+https://example.com/a.git#egg=a", "a @ https://example.com/a.whl", "--pre"]
    assert recipe(["p"], {}, requirements=lines).spec.requirements == lines


def test_a_whole_command_line_in_one_item_is_explained():
    with pytest.raises(InvalidInput, match="make each argument an item"):
        CommandTrainer().check_solver(recipe(["python src/train.py"], {}))
    CommandTrainer().check_solver(recipe(["./my train.sh"], {}))
