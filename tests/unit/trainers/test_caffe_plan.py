"""The prototxt and the steps that the Caffe trainer hands to a worker."""

from pathlib import Path

import pytest

from tests.support.caffe import NET, SOLVER, images_facts, recipe
from trainshed.domain.errors import InvalidInput, JobFailure
from trainshed.trainers.caffe import CaffeSpec, CaffeTrainer
from trainshed.trainers.protocol import JobPaths, Site

PATHS = JobPaths(
    *(
        Path("/job", name)
        for name in ("data", "data", "init", "code", "scratch", "model", "output", "checkpoint")
    )
)
IMAGES = images_facts()


def plan(solver=SOLVER, net=NET, *, dataset=IMAGES, restored=(), init=(), **options):
    return CaffeTrainer().plan(recipe(solver, net, dataset=dataset, **options), Site(PATHS, restored, init))


def after(*messages):
    """A plan whose reader has seen these in the log."""
    planned = plan()
    planned.reader.read("".join(f"I1225 10:34:54.993876 1 solver.cpp:218] {each}\n" for each in messages))
    return planned


def snapshots(*iterations):
    return [f"snapshot_iter_{each}.{kind}" for each in iterations for kind in ("caffemodel", "solverstate")]


def written(*texts, **options):
    return {path.name: text for path, text in plan(*texts, **options).files.items()}


def test_the_spec_names_its_datafiles():
    spec = CaffeSpec(trainer="caffe", solver="", net_datafile_id="one", test_net_datafile_id="two")
    assert CaffeTrainer().datafiles(spec) == {"net_datafile_id": "one", "test_net_datafile_id": "two"}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"# a comment\n{text}".replace("\n", "\r"),
        lambda text: text.replace(" ", "\t").replace('"', "'"),
        lambda text: f"# Größe 大小\n\n{text.rstrip()}",
        lambda text: text.replace("/home", "C:/Users").replace("/", "\\"),
    ],
    ids=["bom", "crlf", "cr", "tabs and single quotes", "comment", "Windows paths"],
)
def test_how_an_editor_saved_the_text_changes_nothing(save):
    assert written(save(SOLVER), save(NET)) == written()


def test_no_path_of_the_author_reaches_caffe():
    stray = """layer {
      name: "relu" type: "ReLU" bottom: "loss" top: "loss"
      transform_param { mean_file: "/home/author/a" }
      data_param { source: "/home/author/b" mean_file: "/home/author/c" }
      image_data_param { root_folder: "/home/author/d" }
      hdf5_output_param { file_name: "/home/author/e" }
    }"""
    net = NET.replace("backend: LMDB", 'mean_file: "/home/author/mean"') + stray
    files = written(SOLVER, net)
    assert 'mean_file: "mean.binaryproto"' in files["train.prototxt"]
    assert "author" not in "".join(files.values())


def test_params_replace_solver_fields():
    params = {"base_lr": 7.5e-05, "max_iter": 1e3, "type": "Adam", "stepvalue": [5, 9], "test_iter": 4}
    lines = written(SOLVER + "solver_type: NESTEROV stepvalue: 1", params=params)["solver.prototxt"].split(
        "\n"
    )
    assert {"base_lr: 7.5e-05", "max_iter: 1000", 'type: "Adam"'} <= set(lines)
    assert [line for line in lines if line.startswith(("stepvalue", "test_iter", "solver_type"))] == [
        "test_iter: 4",
        "stepvalue: 5",
        "stepvalue: 9",
    ]


@pytest.mark.parametrize(
    ("rule", "in_train", "in_test"),
    [
        ("", True, True),
        ("exclude { phase: TEST }", True, False),
        ("include { stage: 'warm' }", True, False),
        ("include { not_stage: 'warm' }", False, True),
        ("include { min_level: 2 }", True, False),
        ("include { max_level: 1 }", False, True),
        ("include { phase: TEST stage: 'warm' }", False, False),
        ("include { phase: TEST } include { stage: 'warm' }", True, True),
    ],
)
def test_include_and_exclude_rules_choose_each_phases_layers(rule, in_train, in_test):
    layer = f'layer {{ name: "extra" type: "ReLU" bottom: "loss" top: "loss" {rule} }}'
    files = written(SOLVER + "train_state { stage: 'warm' level: 2 }", NET + layer)
    assert ("extra" in files["train.prototxt"], "extra" in files["test.prototxt"]) == (in_train, in_test)


def test_the_deploy_stage_of_an_all_in_one_net_is_left_out():
    deploy = 'layer { name: "input" type: "Input" top: "data" include { stage: "deploy" } }'
    assert written(SOLVER, deploy + NET) == written()


@pytest.mark.parametrize(
    ("params", "runs_again"),
    [({}, False), ({"max_iter": 50}, True), ({"test_iter": 3}, True), ({"display": 7}, True)],
)
def test_caffe_runs_a_second_time_only_if_the_first_leaves_final_metrics_out(params, runs_again):
    assert (plan(params=params).steps[-1].phase == "testing") == runs_again


def test_departures_from_the_text_become_warnings():
    hidden = 'layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" }\nlayer {\n  name: "scores"'
    net = NET.replace('layer {\n  name: "scores"', hidden)
    gpu, zeros, untested = plan(
        SOLVER + "solver_mode: GPU", net, dataset=images_facts(train=9)
    ).reader.warnings
    assert "trains on the CPU" in gpu
    assert '"fc" has no weight_filler' in zeros
    assert "no test split" in untested
    assert not plan().reader.warnings


def test_a_test_that_would_mislead_or_not_happen_becomes_a_warning():
    two_files = SOLVER.replace("net: ", "test_net: 'test' train_net: ")
    [renamed] = plan(two_files, test_net=NET.replace('name: "scores"', 'name: "fc"')).reader.warnings
    assert 'The training net has no layer "fc"' in renamed
    [unused] = plan(SOLVER.replace("test_iter: 2", "")).reader.warnings
    assert "no test_iter" in unused


def test_a_checkpoint_is_the_newest_model_with_its_state():
    names = snapshots(9, 10)
    unmatched = ["snapshot_iter_20.caffemodel", "snapshot_iter_30.solverstate"]
    assert after("Iteration 30, loss = 1").select_checkpoint(names + unmatched) == names[2:]
    assert after("Iteration 30, loss = 1").select_checkpoint(unmatched) == []
    assert plan(restored=unmatched).steps == plan().steps


@pytest.mark.parametrize(
    ("messages", "iteration"),
    [
        (["Iteration 10, loss = 1"], 10),
        (["Iteration 19, loss = 1", "Optimization Done."], 10),
        (["Iteration 10, loss = 1", "Optimization stopped early."], 30),
        (["Iteration 20, loss = 1", "Iteration 25, loss = nan", "Optimization stopped early."], 20),
    ],
)
def test_a_snapshot_is_a_checkpoint_once_a_finite_loss_or_a_clean_stop_follows_it(messages, iteration):
    assert after(*messages).select_checkpoint(snapshots(10, 20, 30)) == snapshots(iteration)


def test_a_checkpoint_wins_over_init():
    init = ["README", "weights/a,b.caffemodel"]
    assert plan(init=init).steps[1].argv[3:] == ["--weights=init.caffemodel"]
    assert plan(init=init, restored=snapshots(10)).steps == plan(restored=snapshots(10)).steps


def test_an_init_with_several_models_is_refused():
    with pytest.raises(JobFailure, match=r"it has 2 files named \*\.caffemodel"):
        plan(init=["a.caffemodel", "b.caffemodel"])


def test_a_checkpoint_past_max_iter_is_refused():
    with pytest.raises(InvalidInput, match="is 40, but the checkpoint is at iteration 50"):
        plan(restored=snapshots(50))
