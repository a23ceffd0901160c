"""The vw trainer's plans on the real program, with no sandbox, as any user's may run."""

import re
import socket
import struct
import threading
from dataclasses import fields

import pytest

from tests.support import vw
from tests.support.vw import Run, examples
from trainshed.trainers.protocol import JobPaths, Progress, Site
from trainshed.trainers.vw import VwTrainer
from trainshed.trainers.vw.programs import catalog, rendezvous, snapshots
from trainshed.trainers.vw.programs.catalog import Kind

LINES = examples(300)
UNSEEN = examples(40, seed=1)


def test_every_option_of_the_program_is_either_described_rightly_or_refused(tmp_path):
    kinds = {"bool": Kind.FLAG, "float": Kind.NUMBER, "str": Kind.TEXT, "list": Kind.LIST}
    # A task of --search, and a metatask, list their options only when they are in use.
    tasks = ["argmax", "dep_parser", "entity_relation", "graph", "sequencespan"]
    uses = [f"--search 4 --search_task {task} --search_metatask selective_branching" for task in tasks]
    helps = [vw.start(tmp_path, *args.split(), "--help") for args in ["--help", *uses]]
    help = re.sub(r"\n {20,}", " ", "".join(map(vw.finish, helps)))
    listed = re.findall(r"^ +(?:-(\w), )?--([\w-]+) .*\(type: +(\w+)", help, re.MULTILINE)

    real = {name: kinds.get(kind, Kind.INTEGER) for _, name, kind in listed}
    real |= {name: Kind.OUTPUT for name in ("readable_model", "invert_hash") if real[name] is Kind.TEXT}
    assert {name: kind for name, kind in real.items() if name not in catalog.REFUSALS} == catalog.KINDS
    assert catalog.REFUSALS.keys() <= real.keys()
    assert catalog.KINDS.keys() >= catalog.CLUSTER_SAFE
    assert {short: name for short, name, _ in listed if short} == catalog.LONG_NAMES


@pytest.mark.parametrize(
    ("args", "for_testing"),
    [
        ("--passes 3 -q ab --ngram 2 --loss_function logistic", "--loss_function logistic"),
        ("--bfgs --passes 6", "--predict_only_model"),
    ],
)
def test_both_losses_are_the_bare_programs(tmp_path, args, for_testing):
    run = Run(tmp_path, LINES, *args.split(), test=UNSEEN)

    trained = vw.bare(tmp_path, LINES, *args.split(), "-c", "-f", "own.vw", "--predict_only_model")
    tested = vw.bare(tmp_path, UNSEEN, "-i", "own.vw", "-t", *for_testing.split())
    assert run.metrics["average_loss"] == vw.loss_in(trained)
    assert run.metrics["test_loss"] == vw.loss_in(tested)
    assert run.warnings == []


def test_a_very_long_job_reports_early_and_its_metrics_stay_few(tmp_path):
    paths = JobPaths(*[tmp_path] * len(fields(JobPaths)))
    plan = VwTrainer().plan(vw.recipe(counts={"train": 10**10}), Site(paths))
    assert '"progress": ["100000"]' in plan.files[tmp_path / "task.json"]

    steps = range(100_000, 10**10 + 1, 100_000)
    points = plan.reader.read("".join(f"0.5 0.5 {step} {step}.0 1 1 9\n" for step in steps))

    kept = [point.step for point in points if point.name == "average_loss"]
    assert kept[:1000] == list(steps[:1000])
    assert (len(kept) < 6000, kept[-1] > 0.999 * 10**10) == (True, True)
    assert plan.reader.progress == Progress(10**10, 10**10)


def test_a_loss_that_the_log_cuts_short_is_no_metric(tmp_path):
    run = Run(tmp_path, ["10000000 | a\n", "-10000000 | b\n"] * 2)

    assert [point.value > 1e13 for point in run.points if point.name == "average_loss"] == [True]


def test_each_malformed_line_is_counted_once_however_many_passes_meet_it(tmp_path):
    bad = {3: "yes | a\n", 10: "1 | a:1:2 b:3:4\n", 11: "1 3:0.5\n", 200: "5 | a\n"}
    lines = [bad.get(number, line) for number, line in enumerate(LINES, 1)]

    run = Run(tmp_path, lines, "--loss_function=logistic", passes=3)

    [warning] = run.warnings
    assert warning.startswith("4 of the 300 train lines are malformed")
    assert "line 3 of the train split, 'yes | a': 'yes' is not a good float" in warning
    listed = (run.paths.output / "malformed-lines.txt").read_text()
    assert list(map(int, re.findall(r"^line (\d+)", listed, re.MULTILINE))) == list(bad)


@pytest.mark.parametrize(
    ("lines", "args", "code", "says"),
    [
        (
            ["1 | a\n", "1.5 | b\n", "2 | c\n"],
            "--oaa 2",
            "truncated_read",
            "line 2 of the train split, '1.5 | b'",
        ),
        (["1 | a\n", "1 | a\n", "1 | a:1:2\n"], "--strict_parse", "truncated_read", "line 3 of the train"),
        (["1,0.5,2\n", "0,0.1,3\n"], "", "empty_data", "has a label"),
        (["1| a\n", "'tag | b\n"], "", "empty_data", "a space before the bar"),
        (["1 3:0.5 7:1\n", "-1 2:1 4:1\n"], "", "bad_dataset", "2 of the 2 train lines are malformed"),
        (["1 | a\n", "2 | b\n"], "--csoaa 2", "empty_data", "a label needs a cost"),
        (LINES, "--link sigmoid", "vw_error", "'sigmoid' is not a valid choice"),
    ],
)
def test_a_run_that_the_program_would_let_pass_or_not_explain_fails(tmp_path, lines, args, code, says):
    failure = Run(tmp_path, lines, *args.split()).failure

    assert failure.code == code
    assert says in failure.message


PETS = ["cat | a b\n", "dog | c d\n", "bird | e f\n"] * 4


@pytest.mark.parametrize(
    ("lines", "args", "says"),
    [
        (PETS, "--oaa 3", r"'cat' on line 1 of the train split .* add --named_labels cat,dog,bird$"),
        (PETS, "--csoaa 3", r"'cat' on line 1 .* --named_labels cat,dog,bird\. Each also needs a cost"),
        (["1:0 2:1 | a\n", "1:1 dog:0 | b\n"], "--csoaa 2", r"'dog' on line 2 .* --named_labels"),
        (PETS, "--oaa 2 --named_labels cat,dog --probabilities", r"'bird' on line 3 .* --named_labels\. Add"),
        (PETS, "", r"line 1 .* 'cat' is not a good float.* --oaa .* --named_labels"),
        (
            ["1,cat | a\n"],
            "--multilabel_oaa 3",
            r"'cat' on line 1 .* Number the labels, since --named_labels",
        ),
        (["1:0:1 | a\n", "up:0:1 | a\n"], "--cb 2", r"'up' on line 2 .* Number the labels"),
        (["1 | a\n2 | b\n\n", "1 | a\nV | b\n\n"], "--search 2 --search_task sequence", r"'V' on line 5 "),
        (['{"_label": "cat", "a": 1}\n'], "--json --oaa 2", r"'cat' on line 1 .* --named_labels cat"),
    ],
)
def test_a_word_as_a_label_is_named_with_its_line_and_the_remedy(tmp_path, lines, args, says):
    assert re.search(says, Run(tmp_path, lines, *args.split()).failure.message)


def test_named_labels_train_and_an_unlisted_one_stops_neither_late_nor_a_prediction(tmp_path):
    args = ["--oaa=3", "--named_labels=cat,dog,bird", "--probabilities", "--loss_function=logistic"]
    tagged = [*PETS, "cat 2 'word | a\n", "dog word| c\n", "word| e\n"]
    run = Run(tmp_path / "a", tagged, *args, test=PETS)

    assert (run.metrics["test_loss"], run.warnings) == (0, [])
    unlisted, fine = run.predict({"in": b"fish | e\n| e f"})
    assert unlisted["error"] == "The label 'fish' is not among the --named_labels"
    assert fine["label"] == "bird"

    stopped = Run(tmp_path / "b", PETS, *args, test=[*PETS, "fish | a\n"])
    assert "'fish' on line 13 of the test split" in stopped.failure.message
    assert stopped.points == []


@pytest.mark.parametrize("passes", [1, 3])
def test_readable_models_are_outputs_with_the_bare_programs_weights(tmp_path, passes):
    args = ["--holdout_off", f"--passes={passes}", "-qab"]
    run = Run(tmp_path, LINES, *args, "--readable_model", f"{tmp_path}/mine", invert_hash=True, test=UNSEEN)

    vw.bare(tmp_path, LINES, *args, "-c", "-f", "own.vw", "--readable_model", "own.txt")
    vw.bare(tmp_path, LINES, "-i", "own.vw", "-t", "--invert_hash", "names.txt")

    def weights(file):
        return re.findall(r"^(?:\S+:)?\d+:-?\d\S*", file.read_text(), re.MULTILINE)

    assert sorted(path.name for path in run.paths.output.iterdir()) == [
        "invert_hash.txt",
        "readable_model.txt",
    ]
    assert weights(run.paths.output / "readable_model.txt") == weights(tmp_path / "own.txt") != []
    named = weights(run.paths.output / "invert_hash.txt")
    assert named == weights(tmp_path / "names.txt")
    assert any(each.startswith("a^w0x1*b^n:") for each in named)
    assert run.points[-1].step == 300 * passes
    assert not (tmp_path / "mine").exists()


def test_labels_of_zero_and_one_under_logistic_loss_get_advice_that_works(tmp_path):
    lines, args = ["0 | no\n", "1 | yes\n"] * 200, ["--loss_function=logistic", "--link=logistic"]
    [warning] = Run(tmp_path / "a", lines, *args).warnings
    assert "Add --logistic_min 0." in warning

    advised = Run(tmp_path / "b", lines, *args, logistic_min=0)

    assert advised.warnings == []
    values = [each["value"] for each in advised.predict({"in": b"| no\n| yes"})]
    assert values == pytest.approx([0, 1], abs=0.1)


def test_a_tag_cannot_make_the_program_write_a_file(tmp_path):
    forms = ["save_{}|", "1 'save_{} |", "save_{}", "\ufeffsave_{}|", "1 x\t'save_{}  |", "1 save_{}|a b"]
    commands = [form.format(tmp_path / f"written-{index}") + "\n" for index, form in enumerate(forms)]

    run = Run(tmp_path, LINES + commands, "--noconstant", test=UNSEEN + commands)

    assert run.failure is None
    assert not list(tmp_path.glob("written-*"))
    vw.bare(tmp_path, commands, "--noconstant")
    assert len(list(tmp_path.glob("written-*"))) == len(forms)


def test_a_label_or_feature_called_save_stays(tmp_path):
    run = Run(tmp_path, ["save | save\n", "drop | x\n"] * 20, "--oaa=2", "--named_labels=drop,save")

    assert run.warnings == []
    assert run.predict({"in": b"| save"}) == [{"input": "in:1", "value": 2, "label": "save"}]


def test_an_uploaded_model_is_refused_for_the_options_that_it_carries(tmp_path):
    vw.bare(tmp_path, LINES, "-f", "own.vw", "--id", f"x --readable_model {tmp_path}/written")

    run = Run(tmp_path / "a", LINES, init=(tmp_path / "own.vw").read_bytes())

    assert run.failure.code == "bad_model"
    assert "--readable_model is not allowed" in run.failure.message
    assert not (tmp_path / "written").exists()
    assert "not a model of Vowpal Wabbit" in Run(tmp_path / "b", LINES, init=b"1 | a\n").failure.message


def test_training_on_from_a_model_equals_training_on_all_the_lines(tmp_path):
    args = ["-q", "ab", "--ngram", "2"]
    first = Run(tmp_path / "first", LINES[:200], *args)

    tuned = Run(tmp_path / "tuned", LINES[200:], *args, init=first.model, test=UNSEEN)

    assert tuned.metrics["test_loss"] == Run(tmp_path / "all", LINES, *args, test=UNSEEN).metrics["test_loss"]


def test_resuming_after_a_pass_gives_the_model_of_an_unbroken_run(tmp_path):
    args = ["--passes=4", "--holdout_off", "--quadratic=ab", "--l2=1e-5", "--progress=100"]
    vw.bare(tmp_path, LINES, *args, "-c", "--save_per_pass", "-f", "own.vw")

    run = Run(tmp_path, LINES, *args, checkpoint={"pass-3.vw": (tmp_path / "own.vw.3").read_bytes()})

    unbroken = (tmp_path / "own.vw").read_bytes()
    assert vw.predictions(tmp_path, run.model, UNSEEN) == vw.predictions(tmp_path, unbroken, UNSEEN)
    assert 900 < run.points[0].step <= 1000


def test_a_checkpoint_of_more_passes_than_are_wanted_is_not_used(tmp_path):
    run = Run(tmp_path, LINES, "--holdout_off", passes=2, checkpoint={"pass-3.vw": b"never read"})

    assert run.failure is None
    assert run.points[-1].step == 600


def test_the_newest_pass_is_the_checkpoint():
    assert snapshots.newest(["pass-9.vw", "pass-10.vw", "next.tmp"]) == ["pass-10.vw"]


def test_classes_that_count_from_zero_are_predicted_as_such(tmp_path):
    lines = ["1 | one\n", "0 | zero\n", "2 | two\n"] * 20
    run = Run(tmp_path, lines, "--oaa=3", "--probabilities", "--loss_function=logistic", test=lines)

    results = run.predict({"in": b"| zero\n| one\n| two\n"}, top_k=2)

    assert run.metrics["test_loss"] == 0
    assert [(each["value"], each["label"]) for each in results] == [(0, "0"), (1, "1"), (2, "2")]
    for each in results:
        assert len(each["scores"]) == 2
        assert next(iter(each["scores"].items())) == (each["label"], max(each["scores"].values()))


def test_a_prediction_does_not_depend_on_how_the_file_was_saved_or_on_bad_lines_near_it(tmp_path):
    run = Run(tmp_path, LINES, "--loss_function=logistic", "--link=logistic", "-qab")
    first, second = (line.strip().partition(" ")[2].encode() for line in UNSEEN[:2])
    bad = [b"| a:1:2", b"no bar", b"| caf\xe9", b"|z n:inf", b"\xef\xbb\xbf| " + b"x" * 10_000_000]
    files = {
        "a/windows.txt": b"\xef\xbb\xbf" + first + b"\r\n\r\n  \r\n0 " + second,
        "b.txt": b"\n".join([first, *bad, second]) + b"\n",
    }

    results = {each.pop("input"): each for each in run.predict(files)}

    expected = [
        {"value": pytest.approx(each, abs=1e-6)} for each in vw.predictions(tmp_path, run.model, UNSEEN)
    ]
    assert [results.pop(name) for name in ("a/windows.txt:1", "a/windows.txt:4")] == expected[:2]
    assert [results.pop(name) for name in ("b.txt:1", "b.txt:7")] == expected[:2]
    causes = ["malformed example", "no `|`", "column 6 is not UTF-8", "not a number", "characters long"]
    assert list(results) == [f"b.txt:{number}" for number in range(2, 7)]
    for result, cause in zip(results.values(), causes, strict=True):
        assert list(result) == ["error"]
        assert cause in result["error"]


def test_a_cluster_of_five_averages_what_each_node_learns_alone(tmp_path):
    args = ["--sgd", "-l0.05", "--min_prediction=-9", "--max_prediction=9"]
    shards = [LINES[node::5] for node in range(5)]
    alone = []
    for shard in shards:
        vw.bare(tmp_path, shard, *args, "-f", "own.vw")
        alone.append(vw.predictions(tmp_path, (tmp_path / "own.vw").read_bytes(), UNSEEN))

    models = vw.cluster(tmp_path, shards, *args)

    means = [sum(each) / 5 for each in zip(*alone, strict=True)]
    assert vw.predictions(tmp_path, models[4], UNSEEN) == pytest.approx(means, abs=1e-5)


def test_strangers_do_not_disturb_the_rendezvous():
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()
    serving = threading.Thread(target=rendezvous.serve, args=(listener, 7, 1), daemon=True)
    serving.start()
    for greeting in (b"", b"GET /", struct.pack("=QQQ", 6, 1, 0), struct.pack("=QQQ", 7, 1, 1)):
        with socket.create_connection(address) as stranger:
            stranger.sendall(greeting)

    with socket.create_connection(address, timeout=60) as node, node.makefile("rb") as answers:
        node.sendall(struct.pack("=QQQH", 7, 1, 0, 0))
        assert answers.read() == struct.pack("=iH", 1, 0) + b"\xff" * 6
    serving.join()
