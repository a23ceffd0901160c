import pytest

from tests.support.vw import recipe
from trainshed.domain.errors import InvalidInput
from trainshed.trainers.vw import VwTrainer
from trainshed.trainers.vw.arguments import options_of
from trainshed.trainers.vw.programs.options import to_arguments


def arguments(*args, **params):
    return to_arguments(options_of(recipe(*args, **params)))


def refusal(*args, **params):
    with pytest.raises(InvalidInput) as refused:
        arguments(*args, **params)
    return refused.value


@pytest.mark.parametrize(
    "args",
    [
        ["-b", "20", "-q", "ab", "-q", "cd", "--l2", "1e-6", "--sgd"],
        ["-b20", "-qab", "cd", "--l2=1e-6", "--sgd", "--sgd"],
        ["--bit_precision", "20", "--quadratic=ab", "cd", "--l2", "1e-6", "--sgd", "-b", "20"],
    ],
)
def test_every_spelling_gives_one_command_line(args):
    assert arguments(*args) == [
        "--bit_precision=20",
        "--quadratic=ab",
        "--quadratic=cd",
        "--l2=1e-6",
        "--sgd",
    ]


def test_a_value_may_be_negative():
    assert arguments("--classweight", "1:2", "-1:0.5", "--min_prediction", "-.5", "--affix", "-3a") == [
        "--classweight=1:2",
        "--classweight=-1:0.5",
        "--min_prediction=-.5",
        "--affix=-3a",
    ]


@pytest.mark.parametrize(
    ("args", "params"),
    [
        (["--readable_model", "/etc/my model", "--invert_hash=../x", "--sgd"], {}),
        (["--readable_model", "--invert_hash", "--sgd"], {}),
        ([], {"readable_model": True, "invert_hash": "names.txt", "sgd": True}),
    ],
)
def test_the_name_of_an_output_is_dropped(args, params):
    assert arguments(*args, **params) == ["--readable_model", "--invert_hash", "--sgd"]


@pytest.mark.parametrize(
    ("args", "multiline", "why"),
    [
        ("--cb_explore_adf", False, "--cb_explore_adf reads examples of several lines"),
        ("--search 3 --search_task sequence", False, "with `lines: {multiline: true}`"),
        ("--cb_explore_adf --dsjson", True, "without `lines: {multiline: true}`"),
    ],
)
def test_a_dataset_that_the_options_would_misread_is_refused(args, multiline, why):
    VwTrainer().check_job(recipe(*args.split(), multiline=not multiline))
    with pytest.raises(InvalidInput) as refused:
        VwTrainer().check_job(recipe(*args.split(), multiline=multiline))

    assert refused.value.field == "dataset_id"
    assert why in refused.value.cause


def test_params_replace_and_remove_the_solvers_options():
    args = ["-l", "1", "-q", "ab", "--sgd", "--l1", "0.1"]
    params = {"learning_rate": 1e-7, "q": ["cd", "ef"], "sgd": False, "l1": None, "b": 20.0, "binary": True}

    assert arguments(*args, **params) == [
        "--learning_rate=1e-07",
        "--quadratic=cd",
        "--quadratic=ef",
        "--bit_precision=20",
        "--binary",
    ]


@pytest.mark.parametrize(
    ("args", "why"),
    [
        (["-d", "x"], "supplies the data"),
        (["-dx"], "supplies the data"),
        (["--data=x"], "supplies the data"),
        (["train.txt"], "neither an option nor"),
        (["--sgd", "train.txt"], "neither an option nor"),
        (["--", "train.txt"], "neither an option nor"),
        (["-c"], "makes the cache"),
        (["-q", "ab", "-fmodel"], "saves the model"),
        (["--node", "1"], "`nodes`"),
        (["--feature_mask=x"], "a file on the worker"),
        (["--dictionary", "a:x"], "a file on the worker"),
        (["--daemon"], "daemon"),
        (["--quiet"], "usual log"),
        (["--search", "2", "--search_task", "hook"], "code of your own"),
        (["--search_interpolation", "policy"], "saved model"),
        (["--OjaNewton"], "saved model"),
        (["--autolink", "2"], "saved model"),
        (["--memory_tree", "9"], "saved model"),
        (["--readable", "x"], "no option --readable"),
        (["--learning-rate", "1"], "did you mean --learning_rate?"),
        (["--link", "-fx"], "looks like an option"),
        (["--named_labels=--daemon"], "looks like an option"),
        (["--id", "a --readable_model x"], "an item of its own"),
        (["-q", " a"], r"\x20"),
        (["-b 20"], "no shell reads"),
        (["--passes 2 --sgd"], "no shell reads"),
        (["-l=0.5"], "takes a number"),
        (["-l", "0,5"], "takes a number"),
        (["-l", "1", "-l", "2"], "'1' and '2'"),
        (["--oaa"], "given none"),
        (["--sgd=1"], "takes no value"),
        (["--passes", "0"], "at least 1"),
    ],
)
def test_a_refused_argument_is_told_why(args, why):
    refused = refusal(*args)

    assert refused.field == "spec.args"
    assert why in refused.cause


@pytest.mark.parametrize(
    ("param", "value", "why"),
    [
        ("extra_metrics", "x", "a file on the worker"),
        ("f", "x", "saves the model"),
        ("data=x", True, "no option"),
        ("quadratic", ["ab", "--daemon"], "looks like an option"),
        ("passes", 2.5, "whole number"),
        ("passes", True, "whole number"),
        ("sgd", "yes", "no value"),
        ("link", {"a": 1}, "not an object"),
    ],
)
def test_a_refused_param_is_named(param, value, why):
    refused = refusal(**{param: value})

    assert refused.field == f"params.{param}"
    assert why in refused.cause


def test_an_option_cannot_be_a_param_under_both_its_names():
    assert "same option as params.l" in refusal(l=1, learning_rate=2).cause


@pytest.mark.parametrize(
    "args", [["--ftrl"], ["--sparse_weights"], ["--holdout_after", "9"], ["--boosting=3"], ["--squarecb"]]
)
def test_what_a_cluster_gets_wrong_is_refused_only_there(args):
    assert arguments(*args)
    assert "in a cluster" in refusal(*args, nodes=2).cause
