"""What the Caffe trainer refuses at submission, and how it says so."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.caffe import CLASSIFIER_LAYERS, DATA_LAYERS, NET, SOLVER, images_facts, recipe
from trainshed.domain.datasets import DatasetFacts, DatasetFormat
from trainshed.domain.errors import InvalidInput
from trainshed.trainers.caffe import CaffeSpec, CaffeTrainer
from trainshed.trainers.caffe.prototxt import MAX_CHARACTERS, MAX_LAYERS

IMAGES = images_facts()
PYTHON_LAYER = 'layer { name: "mine" type: "Python" python_param { module: "mine" layer: "Mine" } }\n'
HDF5_LAYER = 'layer { type: "HDF5Data" top: "more" hdf5_data_param { batch_size: 1 }'
SOLVER_WITHOUT_NET = SOLVER.partition("\n")[2]


def refusal(solver=SOLVER, net=NET, *, dataset=IMAGES, **options):
    with pytest.raises(InvalidInput) as caught:
        CaffeTrainer().check_job(recipe(solver, net, dataset=dataset, **options))
    return caught.value.message


@pytest.mark.parametrize(
    "fields",
    [{}, {"solver": "", "solver_datafile_id": "d"}, {"solver": "", "net": "", "net_datafile_id": "d"}],
)
def test_a_spec_gives_each_text_once(fields):
    with pytest.raises(ValidationError, match="one of"):
        CaffeSpec(trainer="caffe", **fields)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "max_iter: 5\n  base_lrr: 0.1",
            'line 2, column 3: Message type "caffe.SolverParameter" has no field',
        ),
        ("max_iter: many", "line 1, column 11: Couldn't parse integer: many"),
        ("max_iter: 5\nmax_iter: 6", "line 2, column 11: Message type"),
        ("lr_policy: “fixed”", "line 1, column 12: Expected string"),
        ('lr_policy: "fixed', "line 1, column 12: String missing ending quote"),
        ("solver_mode: TPU", "line 1, column 14: Enum type"),
        ("net_param {\n  name: 'n'", 'line 2, column 9: Expected "}"'),
        ("net_param { " * 5000, "line 1, column 13: Message type"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_prototxt_is_reported_with_line_and_column(text, expected):
    assert refusal(text).startswith(f"spec.solver: {expected}")


def test_a_mistake_in_a_datafile_names_its_field():
    message = refusal(net=None, net_datafile_id="d", texts={"net_datafile_id": "\n\nlayer { nam: 'x' }"})
    assert message.startswith("spec.net_datafile_id: line 3, column 9: ")


def test_a_layer_is_pointed_at_only_where_its_name_is_unique():
    unsized = NET.replace("batch_size: 6", "")
    assert refusal(net=unsized).startswith('spec.net: layer "data" needs')
    assert refusal(net=unsized.replace('name: "data"', 'name: "d"', 1)).startswith(
        "spec.net: line 7, column 3"
    )


def test_text_past_the_size_limit_is_refused():
    assert "longer than 2,000,000 characters" in refusal(net="#" * (MAX_CHARACTERS + 1))


@pytest.mark.parametrize(
    "net",
    # The first would not even parse, which shows that the limit comes before that slow step.
    ["layer { typo } " * (MAX_LAYERS + 1), "layers: [" + "{}, " * MAX_LAYERS + "{}]"],
    ids=["one by one", "as a list"],
)
def test_more_layers_than_the_limit_are_refused(net):
    assert refusal(net=net) == "spec.net: has 10,001 layers, and the limit is 10,000"


def test_a_net_at_the_layer_limit_is_accepted_whatever_its_comments_and_names_hold():
    relu = "layer { name: 'layer {' type: 'ReLU' bottom: 'scores' top: 'scores' }  # layer {\n"
    CaffeTrainer().check_job(recipe(net=NET + relu * (MAX_LAYERS - NET.count("layer {")), dataset=IMAGES))


@pytest.mark.parametrize("field", ["solver", "net", "test_net"])
@pytest.mark.parametrize("name", ["s.prototxt", "../my nets/a.pt\n", r"C:\nets\a.prototxt", "df_0a1b2c"])
def test_a_name_in_place_of_prototxt_is_pointed_to_the_datafile_field(field, name):
    message = refusal(**{field: name})
    assert message.startswith(f"spec.{field}: takes the prototxt itself")
    assert f"`{field}_datafile_id`" in message


def test_a_long_line_does_not_make_a_long_message():
    assert len(refusal("max_iter: " + "x" * 100_000)) < 500


@pytest.mark.filterwarnings("ignore:invalid (octal )?escape sequence")  # protobuf keeps such a backslash
@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data())
def test_damaged_prototxt_is_accepted_or_refused_and_never_crashes(data):
    texts = {"solver": SOLVER, "net": NET}
    name = data.draw(st.sampled_from(sorted(texts)))
    start = data.draw(st.integers(0, len(texts[name])))
    end = start + data.draw(st.integers(0, 30))
    texts[name] = (
        texts[name][:start] + data.draw(st.text("{}[]<>:\"'\\#-.0x9 \né", max_size=3)) + texts[name][end:]
    )
    try:
        CaffeTrainer().check_job(recipe(**texts, dataset=IMAGES))
    except InvalidInput as error:
        assert error.field in {"spec.solver", "spec.net"}  # noqa: PT017


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (PYTHON_LAYER, 'line 1, column 22: layer "mine" has type Python, which would run code'),
        (f"{HDF5_LAYER} transform_param {{ scale: 2 }} }}", "a transform_param, which HDF5Data refuses"),
        (f"{HDF5_LAYER} }}", "a split of `images` can feed only one"),
        ('layer { type: "WindowData" }', "window file, which the service cannot supply"),
        ('layer { type: "HDF5Output" }', "writes to a path of its own"),
        ('layer { type: "MemoryData" }', "filled by a program of your own"),
        ('layer { type: "Input" }', "belongs in a deploy net"),
        ('input: "data"', "is a deploy net"),
        ('layer { type: "InfogainLoss" bottom: "a" bottom: "b" }', "reads its matrix from a file"),
        ('layer { type: "Relu" }', 'Caffe 1.0 does not have. Did you mean "ReLU"?'),
        ('layer { type: "ReLU" bottom: "typo" }', 'reads "typo", which no earlier layer of the TRAIN phase'),
        ('layer { type: "ReLU" include {} exclude {} }', "both include and exclude"),
        ('layer { type: "Data" data_param { batch_size: 1 } }', "needs a top"),
        (f'{HDF5_LAYER} top: "data" }}', 'second data layer in the TRAIN phase that produces "data"'),
        ("layers { type: RELU }", "mixes V1"),
        (r'layer { type: "ReLU" top: "a\000" }', "control character"),
    ],
)
def test_a_layer_that_cannot_run_here_is_refused_with_the_reason(layer, expected):
    assert expected in refusal(net=f"{layer}\n{NET}")


@pytest.mark.parametrize("field", ["net_param", "train_net_param", "test_net_param"])
def test_a_python_layer_inside_the_solver_is_refused(field):
    solver = f"{SOLVER_WITHOUT_NET} {field} {{ {NET}{PYTHON_LAYER} }}"
    if field == "train_net_param":
        solver += 'test_net: "test.prototxt"'
    with pytest.raises(InvalidInput, match=r"spec\.solver: line \d+.*would run code"):
        CaffeTrainer().check_solver(recipe(solver, None if field == "net_param" else NET))


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        ("", "has no layers for the TRAIN phase"),
        (DATA_LAYERS, "has no loss in the TRAIN phase"),
        (NET.replace("batch_size: 8", ""), "needs a batch_size"),
        (NET.replace("phase: TEST }\n  transform", "stage: 'x' }\n  transform"), "Add a data layer for TEST"),
        (NET.replace("scale: 0.004", "crop_size: 9"), "crops 9 pixels from images of 8x8"),
        (NET.replace("scale: 0.004", "mean_file: 'm' mean_value: 1"), "both mean_file and mean_value"),
        ("layers { layer { type: 'data' } }", "V0 form"),
    ],
    ids=lambda value: value[:20],
)
def test_a_net_that_cannot_train_is_refused(net, expected):
    assert expected in refusal(net=net)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("max_iter: 40", "", "has no max_iter"),
        ("base_lr: 0.1", "", "has no base_lr"),
        ("max_iter: 40", "max_iter: 0", "line 3, column 1: max_iter must be at least 1"),
        ('"fixed"', '"cosine"', "line 5, column 1: lr_policy must be one of fixed, step"),
        ('"fixed"', '"step" gamma: 0.1', 'has no stepsize, which lr_policy "step" needs'),
        ('"fixed"', '"step" stepsize: 10', 'has no gamma, which lr_policy "step" needs'),
        ("test_interval: 20", "", "has test_iter but no test_interval"),
        ("test_iter: 2", "test_iter: 1 " * 9, "more than 8 test nets"),
        ("display", "test_state {} test_state {} display", "has 2 test_state for 1 test nets"),
        ("net: ", "train_net: ", "has 1 test_iter for 0 test nets"),
        ("display", "train_net: 'x' display", "has both net and train_net"),
    ],
)
def test_a_solver_that_cannot_train_is_refused(old, new, expected):
    assert expected in refusal(SOLVER.replace(old, new))


def test_a_net_is_neither_missing_nor_silently_unused():
    assert "needs a net" in refusal(net=None)
    assert refusal(f"{SOLVER_WITHOUT_NET} net_param {{ {NET} }}").startswith("spec.net: would not be used")
    assert refusal(test_net=NET).startswith("spec.test_net: would not be used")


@pytest.mark.parametrize("train_field", ["net", "train_net"])
def test_the_training_net_stands_for_the_test_net_only_if_their_paths_are_the_same(train_field):
    solver = f"{SOLVER_WITHOUT_NET} {train_field}: 'train.prototxt' test_net: 'test.prototxt'"
    assert refusal(solver).startswith("spec.test_net: is required")
    CaffeTrainer().check_job(recipe(solver, test_net=NET, dataset=IMAGES))
    CaffeTrainer().check_job(recipe(solver.replace("test.prototxt", "./train.prototxt"), dataset=IMAGES))


def test_a_solver_may_leave_its_dataset_and_some_fields_to_its_jobs():
    incomplete = SOLVER.replace("max_iter: 40", "")
    CaffeTrainer().check_solver(recipe(incomplete))
    CaffeTrainer().check_job(recipe(incomplete, dataset=IMAGES, params={"max_iter": 5}))
    assert refusal(dataset=None).startswith("dataset_id: is required")


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("baselr", 1, "is not a field of Caffe's solver. Did you mean base_lr?"),
        ("base_lr", "0.1", 'must be a number, not "0.1"'),
        ("base_lr", True, "must be a number, not true"),
        ("base_lr", [0.1], "must be a number"),
        ("base_lr", 1e300, "is out of range"),
        ("max_iter", 1.5, "must be a whole number"),
        ("max_iter", None, "must be a whole number, not null"),
        ("max_iter", 2**31, "is out of range"),
        ("max_iter", 0, "must be at least 1"),
        ("test_initialization", 0, "must be true or false"),
        ("stepvalue", [1, "2"], "must be a whole number"),
        ("type", "adam", "must be one of SGD, Nesterov"),
        ("solver_type", "LBFGS", "must be one of SGD, NESTEROV"),
        ("train_state", {}, "has fields of its own"),
        ("snapshot_prefix", "elsewhere", "is set by the service"),
        ("net", "other.prototxt", "is set by the service"),
        ("solver_mode", "GPU", "is set by the service"),
    ],
)
def test_a_bad_param_is_refused_by_name(name, value, expected):
    assert refusal(params={name: value}).startswith(f"params.{name}: {expected}")


@pytest.mark.parametrize(
    "head",
    [
        'layer { name: "scores" type: "InnerProduct" bottom: "data" top: "scores"'
        " inner_product_param { num_output: 2 } }",
        'layer { name: "scores" type: "Convolution" bottom: "data" top: "maps"'
        " convolution_param { num_output: 2 kernel_size: 1 } }"
        'layer { type: "ReLU" bottom: "maps" top: "maps" }'
        'layer { type: "Pooling" bottom: "maps" top: "pool" pooling_param { global_pooling: true } }'
        'layer { type: "Flatten" bottom: "pool" top: "scores" }',
    ],
    ids=["dense", "pooled"],
)
def test_fewer_outputs_than_labels_are_refused(head):
    net = DATA_LAYERS + head + CLASSIFIER_LAYERS.splitlines()[-1]
    assert 'layer "scores" has 2 outputs, but the dataset has labels up to 2' in refusal(net=net)
    CaffeTrainer().check_job(recipe(net=net, dataset=images_facts(labels=["a", "b"])))


def net_with(loss, outputs, options=""):
    return f"""{DATA_LAYERS}
      layer {{ type: "InnerProduct" bottom: "data" top: "out"
        inner_product_param {{ num_output: {outputs} }} }}
      layer {{ name: "loss" type: "{loss}" bottom: "out" bottom: "label" loss_param {{ {options} }} }}"""


def test_a_sigmoid_loss_takes_two_labels_and_no_more():
    net = net_with("SigmoidCrossEntropyLoss", 1)
    assert "for the labels 0 and 1, but the dataset has labels up to 2" in refusal(net=net)
    CaffeTrainer().check_job(recipe(net=net, dataset=images_facts(labels=["a", "b"])))


@pytest.mark.parametrize(("loss", "outputs"), [("SoftmaxWithLoss", 2), ("SigmoidCrossEntropyLoss", 1)])
def test_an_ignored_last_label_needs_no_output(loss, outputs):
    CaffeTrainer().check_job(recipe(net=net_with(loss, outputs, "ignore_label: 2"), dataset=IMAGES))
    assert "labels up to 2" in refusal(net=net_with(loss, outputs, "ignore_label: 0"))


def test_ignore_label_excuses_nothing_in_a_loss_that_does_not_heed_it():
    assert "labels up to 2" in refusal(net=net_with("HingeLoss", 2, "ignore_label: 2"))


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (DatasetFacts(DatasetFormat.LINES, ["train"]), "has the format `lines`"),
        (images_facts(test=5), "has no split named train"),
    ],
)
def test_a_dataset_that_cannot_feed_the_net_is_refused(dataset, expected):
    assert refusal(dataset=dataset).startswith(f"dataset_id: {expected}")


def test_a_pending_dataset_is_accepted_on_what_is_known():
    pending = DatasetFacts(DatasetFormat.IMAGES, ["train", "test"])
    CaffeTrainer().check_job(recipe(net=NET.replace("num_output: 3", "num_output: 1"), dataset=pending))
    assert "needs a batch_size" in refusal(net=NET.replace("batch_size: 6", ""), dataset=pending)
    # Its archive's folders may yet give it a split named train.
    CaffeTrainer().check_job(recipe(dataset=DatasetFacts(DatasetFormat.IMAGES, ["all"])))


def test_several_nodes_are_refused():
    with pytest.raises(InvalidInput, match="nodes: must be 1"):
        CaffeTrainer().check_job(replace(recipe(dataset=IMAGES), nodes=2))
