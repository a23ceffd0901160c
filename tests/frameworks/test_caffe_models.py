"""Trained models put to use by the real runtime: predicting with them, and fine-tuning them."""

import io
import math
import random
from dataclasses import replace

import pytest
from PIL import Image

from tests.support.caffe import CLASSIFIER_LAYERS, DATA_LAYERS, NET, images_facts, needs_caffe, recipe
from tests.support.caffe_runs import database, files_facts, job_paths, predict, stripe, stripes, train
from trainshed.domain.datasets import DatasetSummary

pytestmark = needs_caffe

DEPLOY = """
input: "data" input_dim: 2 input_dim: 1 input_dim: 8 input_dim: 8
layers {
  name: "scores" type: INNER_PRODUCT bottom: "data" top: "scores" inner_product_param { num_output: 3 }
}
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    paths = job_paths(tmp_path_factory.mktemp("trained"), train=stripes(8), test=stripes(4))
    return train(recipe(dataset=images_facts()), paths)


def tinted_noise(per_label, seed, size):
    """A label is the channel that is a little brighter, so that many pictures are close calls."""
    chance, files = random.Random(seed), {}
    for channel, label in enumerate("abc"):
        for number in range(per_label):
            count = size[0] * size[1] * 3
            values = bytes(chance.randrange(200) + 25 * (index % 3 == channel) for index in range(count))
            saved = io.BytesIO()
            Image.frombytes("RGB", size, values).save(saved, "PNG")
            files[f"{label}/{number}.png"] = saved.getvalue()
    return files


def accuracy_and_loss(results):
    hits = [result["label"] == name[0] for name, result in results.items()]
    losses = [-math.log(result["scores"][name[0]]) for name, result in results.items()]
    return sum(hits) / len(hits), sum(losses) / len(losses)


@pytest.mark.parametrize("mean", ["mean_file: 'mean'", "mean_value: [90, 100, 120]"])
def test_predictions_reproduce_caffes_own_test_of_a_colour_net_with_mean_and_crop(tmp_path, mean):
    test = tinted_noise(40, 1, (13, 17))
    paths = job_paths(tmp_path, train=tinted_noise(60, 0, (13, 17)), test=test)
    net = NET.replace("scale: 0.004", f"scale: 0.004 crop_size: 6 {mean}")
    colour = recipe(net=net, dataset=images_facts(shape=(11, 9, True), train=180, test=120))
    run = train(colour, paths)
    prediction = predict(colour, run, test)

    assert 0.45 < run.last["accuracy"] < 0.95
    # The loss would show a crop that is one pixel off, or any other small difference.
    expected = run.last["accuracy"], run.last["test_loss"]
    assert accuracy_and_loss(prediction.results) == pytest.approx(expected, abs=1e-5)
    assert prediction.plan.reader.progress.step == 120


def test_any_image_is_brought_to_trainings_shape_and_a_bad_one_spoils_no_other(trained):
    good = {
        "large colour.jpg": stripe(1, size=(50, 70), mode="RGB", format="JPEG"),
        "猫/alpha\n.png": stripe(1, mode="RGBA"),
        "misnamed.png": stripe(1, mode="P", format="GIF"),
        "webp": stripe(1, mode="RGB", format="WEBP"),
    }
    bad = {
        "README": (b"Stripes", "is no JPEG, PNG"),
        "empty.png": (b"", "is no JPEG, PNG"),
        "mid-way.jpg": (stripe(1, size=(99, 99), format="JPEG")[:-200], "truncated"),
        "real.tif": (stripe(1, mode="F", format="TIFF"), "floating-point"),
    }
    files = good | {name: content for name, (content, _) in bad.items()}
    results = predict(recipe(dataset=images_facts()), trained, files, top_k=2).results

    assert results.keys() == files.keys()
    for name in good:
        (label, first), (_, second) = results[name]["scores"].items()
        assert results[name]["label"] == label == "b"
        assert 1 >= first > 0.5 > second > 0
    for name, (_, cause) in bad.items():
        assert cause in results[name]["error"]


def test_a_deploy_net_that_ends_in_no_softmax_gives_its_numbers(trained):
    results = predict(recipe(dataset=images_facts(), deploy=DEPLOY), trained, stripes(1)).results
    assert [each["value"].index(max(each["value"])) for each in results.values()] == [0, 1, 2]


def test_a_deploy_net_for_other_images_fails_with_both_shapes(trained):
    deploy = DEPLOY.replace("input_dim: 1", "input_dim: 3")
    failure = predict(recipe(dataset=images_facts(), deploy=deploy), trained, stripes(1)).failure
    assert failure.code == "bad_model"
    assert "3x8x8 (channels, height, width), but training gave the net 1x8x8" in failure.message


@pytest.mark.parametrize("options", [[], ["--encoded", "--encode_type=png"]], ids=["raw", "encoded"])
def test_a_model_of_a_database_answers_with_its_label_numbers(tmp_path, options):
    paths = job_paths(tmp_path, train=database(tmp_path / "source", "lmdb", 7, *options))
    of_database = recipe(dataset=replace(files_facts("train"), summary=DatasetSummary({"train": 2})))
    results = predict(of_database, train(of_database, paths), stripes(1, size=(20, 30), mode="RGB")).results
    assert [each["label"] for each in results.values()] == ["0", "1", "2"]


def test_a_binary_net_scores_both_labels(tmp_path):
    head = CLASSIFIER_LAYERS.partition("\n}\n")[0].replace("num_output: 3", "num_output: 1")
    loss = '} layer { type: "SigmoidCrossEntropyLoss" bottom: "scores" bottom: "label" top: "loss" }'
    binary = recipe(net=DATA_LAYERS + head + loss, dataset=images_facts(labels="ab", train=16))
    run = train(binary, job_paths(tmp_path, train=stripes(8, "ab")))
    results = predict(binary, run, stripes(1, "ab")).results.values()
    assert [list(each["scores"]) for each in results] == [["a", "b"], ["b", "a"]]
    assert [sum(each["scores"].values()) for each in results] == pytest.approx([1, 1])


def test_a_regression_gives_its_estimate_as_the_value(tmp_path):
    head = CLASSIFIER_LAYERS.partition("\n}\n")[0].replace("num_output: 3", "num_output: 1")
    loss = '} layer { type: "EuclideanLoss" bottom: "label" bottom: "scores" top: "loss" }'
    regression = recipe(
        net=DATA_LAYERS + head + loss, dataset=images_facts(train=24), params={"base_lr": 0.05}
    )
    run = train(regression, job_paths(tmp_path, train=stripes(8)))
    results = predict(regression, run, stripes(1)).results.values()
    assert [each["value"] for each in results] == pytest.approx([0, 1, 2], abs=0.3)


def fine_tune(folder, weights, net=NET):
    paths = job_paths(folder, train=stripes(8), test=stripes(4))
    return train(
        recipe(net=net, dataset=images_facts(), params={"max_iter": 20}), paths, init={"a,b": weights}
    )


def test_fine_tuning_starts_from_the_weights_and_names_the_layers_that_get_none(tmp_path, trained):
    extra = 'layer { name: "offset" type: "Bias" bottom: "data" top: "shifted" }\n'
    net = DATA_LAYERS + extra + CLASSIFIER_LAYERS.replace('bottom: "data"', 'bottom: "shifted"')
    run = fine_tune(tmp_path, trained.model_file("model.caffemodel"), net)
    first_test = next(point for point in run.points if point.name == "test_loss")
    assert (first_test.step, first_test.value) == (0, pytest.approx(trained.last["test_loss"], abs=1e-6))
    assert run.plan.reader.warnings == [
        "These layers get no weights from `init`, and start afresh: 'offset'."
    ]


def test_weights_that_would_go_unused_fail_the_job(tmp_path, trained):
    weights = trained.model_file("model.caffemodel")
    renamed = fine_tune(tmp_path / "renamed", weights, NET.replace('name: "scores"', 'name: "fc"')).failure
    assert (renamed.code, "has 'scores' and the net has 'fc'" in renamed.message) == ("bad_init", True)
    assert "is no caffemodel, or was cut short" in fine_tune(tmp_path / "cut", weights[:500]).failure.message


def test_a_caffe_without_gpu_support_trains_on_the_cpu_and_says_so(tmp_path):
    run = train(
        recipe(dataset=images_facts()), job_paths(tmp_path, train=stripes(8), test=stripes(4)), gpus=1
    )
    [warning] = run.plan.reader.warnings
    assert ("CPU-only" in warning, run.last["accuracy"]) == (True, 1)
