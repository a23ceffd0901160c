"""The net that a Caffe model predicts with."""

import pytest

from tests.support.caffe import CLASSIFIER_LAYERS, DATA_LAYERS, NET, images_facts, recipe
from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe import CaffeTrainer
from trainshed.trainers.caffe.predicting import predictor

INPUT = 'layer { type: "Input" top: "data" input_param { shape { dim: [2, 1, 8, 8] } } }'
SCORES = CLASSIFIER_LAYERS.partition("\n}\n")[0] + "}"


def layer(type, bottoms, top, more=""):
    return f'layer {{ name: "{top}" type: "{type}" bottom: {bottoms.split()} top: "{top}" {more} }}\n'


def dense(bottom, top, outputs=3):
    return layer("InnerProduct", bottom, top, f"inner_product_param {{ num_output: {outputs} }}")


def deployed(net=NET, dataset=None, **spec):
    return predictor(recipe(net=net, dataset=dataset or images_facts(), **spec))[0]


def outline(*net, **options):
    deploy = deployed(*net, **options)
    return [each.type for each in deploy.message.layer], deploy.answer


def test_a_classifier_gets_an_input_and_a_softmax_and_loses_what_reads_labels():
    assert outline() == (["Input", "InnerProduct", "Softmax"], "labels")


def test_the_weightiest_loss_has_the_answer_wherever_it_stands():
    side = dense("data", "side") + layer("SoftmaxWithLoss", "side label", "side_loss", "loss_weight: 0.3")
    for net in (NET + side, DATA_LAYERS + side + CLASSIFIER_LAYERS):
        assert [each.name for each in deployed(net).message.layer[1:-1]] == ["scores"]


def test_probabilities_get_no_second_softmax():
    net = (
        DATA_LAYERS
        + SCORES
        + layer("Softmax", "scores", "p")
        + layer("MultinomialLogisticLoss", "p label", "l")
    )
    assert outline(net) == (["Input", "InnerProduct", "Softmax"], "labels")


def test_a_binary_loss_gets_a_sigmoid():
    net = DATA_LAYERS + dense("data", "odds", 1) + layer("SigmoidCrossEntropyLoss", "odds label", "loss")
    assert outline(net, dataset=images_facts(labels="ab")) == (["Input", "InnerProduct", "Sigmoid"], "binary")


def test_an_untested_net_predicts_as_in_the_test_phase():
    in_place = layer("BatchNorm", "data", "data", "batch_norm_param { use_global_stats: false }")
    in_place += layer("Dropout", "data", "data", "phase: TRAIN")
    message = deployed(DATA_LAYERS + in_place + CLASSIFIER_LAYERS, images_facts(train=9)).message
    assert [each.type for each in message.layer[1:3]] == ["BatchNorm", "Dropout"]
    assert "use_global_stats" not in str(message)
    assert "TRAIN" not in str(message)


def test_scores_that_need_the_label_are_refused():
    net = DATA_LAYERS + layer("Concat", "data label", "both") + CLASSIFIER_LAYERS.replace('"data"', '"both"')
    with pytest.raises(InvalidInput, match='does not compute "scores" from the images alone'):
        deployed(net)


@pytest.mark.parametrize(
    "declaration",
    [
        "input: 'data' input_dim: 2 input_dim: 1 input_dim: 8 input_dim: 8",
        "input: 'data' input_shape { dim: [2, 1, 8, 8] }",
    ],
)
def test_the_older_ways_to_declare_an_input_mean_the_same(declaration):
    assert deployed(deploy=f"{declaration} {SCORES}") == deployed(deploy=INPUT + SCORES)


@pytest.mark.parametrize(
    ("deploy", "cause"),
    [
        (NET, "needs one input for the images"),
        (INPUT + INPUT + SCORES, "needs one input for the images"),
        (INPUT, "computes no answer"),
        (INPUT + NET, 'layer "data" reads a dataset'),
        (INPUT + layer("Python", "data", "mine"), "would run code on the worker"),
        (INPUT + dense("data", "fc8"), 'layer "fc8" would predict with untrained weights'),
        (INPUT + layer("Softmax", "typo", "p"), 'reads "typo"'),
    ],
    ids=lambda text: text[:30],
)
def test_a_deploy_net_that_cannot_work_is_refused_with_its_solver(deploy, cause):
    with pytest.raises(InvalidInput) as refusal:
        CaffeTrainer().check_solver(recipe(deploy=deploy))
    assert refusal.value.field == "spec.deploy"
    assert cause in refusal.value.cause
