import argparse
from dataclasses import fields, replace
from pathlib import Path

import pytest
from pydantic import ValidationError

from trainshed.domain.errors import InvalidInput
from trainshed.trainers.command.spec import CommandSpec
from trainshed.trainers.command.trainer import CommandTrainer
from trainshed.trainers.protocol import JobPaths, Recipe, Site

SITE = Site(JobPaths(*(Path("/", field.name) for field in fields(JobPaths))))


def recipe(command, params, **spec):
    return Recipe(CommandSpec(trainer="command", command=command, **spec), params, None, None)


def plan(command, params, site=SITE, **spec):
    return CommandTrainer().plan(recipe(command, params, **spec), site)


def argv(*arguments, **spec):
    [step] = plan(*arguments, **spec).steps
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


def test_folders_go_into_arguments_and_variables_unless_a_param_has_the_name():
    env = {"OUT": "{{dirs.output}}/a", "INIT": "{{ dirs.init }}", "TEMPLATE": "{{lr}}"}
    command = ["p", "{{dirs.data}}/train", "--to={{dirs.model}}", "{{dirs.checkpoint}}", "{{dirs.init}}"]
    made = plan(command, {"dirs.init": "mine", "lr": 1}, env=env)
    assert made.steps[0].argv == ["p", "/shard/train", "--to=/model", "/checkpoint", "mine"]
    assert made.env == {"OUT": "/output/a", "INIT": "mine", "TEMPLATE": "{{lr}}"}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"command": ["p", "{{dirs.models}}"]}, "folders are dirs.data"),
        ({"command": ["p", "{{checkpoint.latest}}"]}, "only in `resume_args`"),
        ({"command": ["p"], "resume_args": ["{{epoch}}"]}, "params.epoch"),
        ({"command": ["p"], "flag_style": "hydra"}, "without `params_as_flags"),
    ],
)
def test_what_could_not_work_later_is_refused_at_submission(spec, cause):
    with pytest.raises(InvalidInput, match=cause):
        CommandTrainer().check_job(recipe(params={}, **spec))


def test_resume_args_are_appended_only_when_there_is_something_to_resume_from():
    spec = {"resume_args": ["--resume", "{{checkpoint.latest}}"], "params_as_flags": True}
    restored = replace(SITE, restored=["step-5/w"], latest_checkpoint=Path("/checkpoint/step-5"))
    only_logs = replace(SITE, restored=["train.log"])

    assert argv(["p"], {"lr": 1}, **spec) == ["p", "--lr", "1"]
    assert argv(["p"], {"lr": 1}, restored, **spec) == ["p", "--lr", "1", "--resume", "/checkpoint/step-5"]
    assert argv(["p"], {}, only_logs, **spec) == ["p"]
    assert "without `resume_args`" in plan(["p"], {}, only_logs, **spec).warnings[0]
    assert argv(["p"], {}, only_logs, resume_args=["--resume"]) == ["p", "--resume"]


def test_argparse_reads_back_switches_lists_and_negative_numbers():
    parser = argparse.ArgumentParser()
    parser.add_argument("--amp", action="store_true")
    parser.add_argument("--debug", action="store_true")
    parser.add_argument("--layers", type=int, nargs="+")
    parser.add_argument("--bounds", type=float, nargs=2)
    parser.add_argument("--shift", type=float)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--name")
    parser.add_argument("--limit")
    params = {"amp": True, "debug": False, "layers": [64, 32], "bounds": [-1e-05, 1e-05], "shift": -1e-05}
    params |= {"seed": 0, "name": "-x y", "limit": None}
    flags = argv(["p"], params, params_as_flags=True, flag_style="argparse")[1:]
    assert vars(parser.parse_args(flags)) == params


@pytest.mark.parametrize(
    ("style", "params", "flags"),
    [
        ("hydra", {"opt.lr": 3e-05, "+amp": True, "db": "mysql"}, ["opt.lr=3e-05", "+amp=true", "db=mysql"]),
        ("hydra", {"a": [1, "x y"], "b": {"k": None}}, ["a=[1,'x y']", "b={k:null}"]),
        ("hydra", {"a": "007", "b": "true", "c": "it's,\\"}, ["a='007'", "b='true'", r"c='it\'s,\\'"]),
        ("sagemaker", {"use": True, "n": None, "ls": ["a"]}, ["--ls", "['a']", "-n", "", "--use", "True"]),
        ("sagemaker", {"opt": {"b": 1, "a": "x"}}, ["--opt", "a=x,b=1"]),
    ],
)
def test_a_flag_style_spells_params_as_its_parser_expects(style, params, flags):
    assert argv(["p"], params, params_as_flags=True, flag_style=style) == ["p", *flags]


@pytest.mark.parametrize(
    ("command", "started"),
    [
        ("python3 t.py --log 1", "python3 -m torch.distributed.run --no-python -- python3 t.py --log 1"),
        ("t.py", "python -m torch.distributed.run -- t.py"),
        ("bash t.sh", "python -m torch.distributed.run --no-python -- bash t.sh"),
        ("torchrun t.py", "torchrun t.py"),
    ],
)
def test_the_torchrun_launcher_wraps_a_command_once(command, started):
    assert argv(command.split(), {}, launcher="torchrun") == started.split()


def test_a_command_that_is_torchrun_keeps_its_variables_under_the_launcher_none():
    assert plan(["torchrun", "t.py"], {}, launcher="none").launcher == "torchrun"


@pytest.mark.parametrize(
    ("command", "spec", "words"),
    [
        (["python", "t.py", "--out", "$TRAINSHED_MODEL_DIR"], {}, "Write {{dirs.model}}"),
        (["python", "t.py", "-c", "${TRAINSHED_DATA_DIR}/c.yaml"], {}, "Write {{dirs.data}}"),
        (["p", "--id=$TRAINSHED_JOB_ID"], {}, "Read the variable in the program"),
        (["p"], {"env": {"OUT": "$TRAINSHED_OUTPUT_DIR"}}, "Write {{dirs.output}}"),
        (["sh", "-c", "python t.py"], {"params_as_flags": True}, "go to the shell"),
        (["/bin/bash", "-eo", "pipefail", "-lc", "t", "bash"], {"params_as_flags": True}, "go to the shell"),
        (["sh", "-c", 't "$@"'], {"params_as_flags": True}, "go to the shell"),
        (["sh", "-c", "t"], {"resume_args": ["--resume"]}, "`resume_args` go to the shell"),
        (["p"], {"requirements": ["six", "PyTorch-Lightning[extra]>=2"]}, "launcher: none"),
    ],
)
def test_a_likely_mistake_gets_a_warning_with_the_cure(command, spec, words):
    [warning] = plan(command, {"lr": 1}, **spec).warnings
    assert words in warning


@pytest.mark.parametrize(
    ("command", "spec"),
    [
        (["bash", "-ec", "echo > $TRAINSHED_MODEL_DIR/m"], {}),
        (["python", "-c", "os.system('ls $TRAINSHED_DATA_DIR')"], {"params_as_flags": True}),
        (["sh", "-c", 't "$@"', "sh"], {"params_as_flags": True}),
        (["sh", "-c", "t {{lr}}"], {"params_as_flags": True}),
        (["sh", "t.sh", "-c", "x"], {"params_as_flags": True}),
        (["p"], {"requirements": ["lightning"], "launcher": "env"}),
        (["p"], {"requirements": ["lightning-utilities"]}),
    ],
)
def test_what_works_gets_no_warning(command, spec):
    assert plan(command, {"lr": 1}, **spec).warnings == []


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ({"checkpoint": "/out"}, "inside the working directory"),
        ({"model": ["a/../../b"]}, "inside the working directory"),
        ({"model": ["{{dirs.checkpoint}}/a"]}, "inside the working directory"),
        ({"checkpoint": "./"}, "working directory itself"),
        ({"model": ["out\\a.pt"]}, "backslash"),
        ({"data": "data/*"}, "cannot be a glob"),
        ({"data": "out/data", "checkpoint": "./out/"}, "neither inside the other"),
    ],
)
def test_a_bad_path_says_why(paths, cause):
    with pytest.raises(ValidationError, match=cause):
        recipe(["p"], {}, paths=paths)
