"""HDF5 files and several data layers in a `files` dataset, against the bare binary in the author's folder."""

import io
import subprocess

import h5py
import numpy as np
import pytest

from tests.support.archives import tar_of
from tests.support.caffe import caffe_bin, needs_caffe, recipe
from tests.support.caffe_runs import database, files_facts, job_paths, predict, stripe, train, write_files
from trainshed.trainers.caffe import program_steps

pytestmark = needs_caffe

SOLVER = """net: "net.prototxt" snapshot_prefix: "bare" solver_mode: CPU random_seed: 1
max_iter: 200 display: 100 base_lr: 0.3 lr_policy: "fixed" test_iter: 1 test_interval: 200"""
INPUTS = np.random.default_rng(0).uniform(-1, 1, (47, 4)).astype("float32")


def h5(**arrays):
    saved = io.BytesIO()
    with h5py.File(saved, "w") as file:
        for name, array in arrays.items():
            array(file, name) if callable(array) else file.create_dataset(name, data=array)
    return saved.getvalue()


def both_phases(layer):
    return "".join(
        f"layer {{ include {{ phase: {phase.upper()} }} {layer.replace('PHASE', phase)} }}\n"
        for phase in ("train", "test")
    )


def hdf5_layers(tops="data label", name="PHASE", more=""):
    options = f'source: "data/{name}.txt" batch_size: 4 {more}'
    return both_phases(f'name: "{name}" type: "HDF5Data" top: {tops.split()} hdf5_data_param {{ {options} }}')


def lmdb_layers(tops, name, more=""):
    return both_phases(
        f'name: "{name}" type: "Data" top: {tops.split()} transform_param {{ scale: 0.001 {more} }} '
        f'data_param {{ source: "data/PHASE_{name}" backend: LMDB batch_size: 4 }}'
    )


def dense(bottom="data", top="fit", outputs=2, more=""):
    options = f'inner_product_param {{ num_output: {outputs} weight_filler {{ type: "xavier" }} }} {more}'
    return f'layer {{ name: "{top}" type: "InnerProduct" bottom: "{bottom}" top: "{top}" {options} }}\n'


def loss(type, bottoms="fit label"):
    return f'layer {{ name: "loss" type: "{type}" bottom: {bottoms.split()} top: "loss" }}\n'


def hdf5_files(labels):
    """Two files to train on, and seven examples to test on, which no batch size of the nets divides."""
    parts = {"a": slice(0, 22), "b": slice(22, 40), "c": slice(40, None)}
    files = {f"{name}.h5": h5(data=INPUTS[rows], label=labels[rows]) for name, rows in parts.items()}
    return files | {"train.txt": b"data/b.h5\ndata/a.h5\n", "test.txt": b"data/c.h5\n"}


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def bare_model(folder, net, files):
    texts = {"solver.prototxt": SOLVER.encode(), "net.prototxt": net.encode()}
    write_files(folder, texts | inside("data", files))
    argv = [caffe_bin() / "caffe", "train", "--solver=solver.prototxt"]
    subprocess.run(argv, cwd=folder, env={"OPENBLAS_NUM_THREADS": "1"}, check=True, capture_output=True)
    return folder / "bare_iter_200.caffemodel"


def weights(*models):
    script = (
        "import sys; from programs.messages import caffe_pb2\n"
        "for path in sys.argv[1:]:\n"
        "    net = caffe_pb2.NetParameter.FromString(open(path, 'rb').read())\n"
        "    print(*(value for layer in net.layer for blob in layer.blobs for value in blob.data))"
    )
    folder = program_steps.FOLDER.parent
    printed = subprocess.check_output([caffe_bin() / "python", "-B", "-c", script, *models], cwd=folder)
    return [np.array(line.split(), float) for line in printed.splitlines()]


def trained(folder, net, files, **spec):
    own = recipe(SOLVER, net, dataset=files_facts("train", "test", ready=True), **spec)
    return own, train(own, job_paths(folder, train=files, test=files))


def as_bare_caffe_does(folder, net, files, **spec):
    own, run = trained(folder / "job", net, files, **spec)
    assert run.failure is None
    ours, bare = weights(run.plan.model_files["model.caffemodel"], bare_model(folder / "bare", net, files))
    assert len(bare)
    np.testing.assert_array_equal(ours, bare)
    return own, run


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return database(tmp_path_factory.mktemp("pictures"), "lmdb", 7)


def test_a_regression_on_hdf5_files_runs_through_the_service(user, tmp_path):
    targets = INPUTS[:, :2] * 2 + INPUTS[:, 2:] ** 2
    net, files = hdf5_layers() + dense() + loss("EuclideanLoss"), hdf5_files(targets)
    upload = [user.upload(tar_of(files))]
    data = user.dataset("files", {"train": upload, "test": upload})
    job = user.succeed({"spec": {"trainer": "caffe", "solver": SOLVER, "net": net}}, dataset_id=data["id"])

    (tmp_path / "model").write_bytes(user.model(job))
    ours, bare = weights(tmp_path / "model", bare_model(tmp_path, net, files))
    np.testing.assert_array_equal(ours, bare)
    errors = INPUTS[40:] @ bare[:8].reshape(2, 4).T + bare[8:] - targets[40:]
    assert job["metrics"]["test_loss"] == pytest.approx((errors**2).sum() / 2 / 7, rel=1e-4)
    assert job["warnings"] == []


def test_a_multi_label_net_trains_and_gives_each_row_its_probabilities(tmp_path):
    labels = (INPUTS[:, :2] > 0).astype("int64")
    net = hdf5_layers("label data") + dense() + loss("SigmoidCrossEntropyLoss")
    own, run = as_bare_caffe_does(tmp_path, net, hdf5_files(labels))

    clear = np.array([[1, -1, 0, 0]] * 4 + [[-1, 1, 0, 0]], "float64")
    inputs = {"new.h5": h5(data=clear), "wide.h5": h5(data=np.ones((1, 5))), "x.png": stripe(0)}
    results = predict(own, run, inputs).results
    assert list(results) == [*(f"new.h5:{row}" for row in range(1, 6)), "wide.h5", "x.png"]
    assert results["new.h5:1"]["value"] == pytest.approx([1, 0], abs=0.05)
    assert results["new.h5:5"]["value"] == pytest.approx([0, 1], abs=0.05)
    assert "takes rows of the shape [4]" in results["wide.h5"]["error"]
    assert "no HDF5 file" in results["x.png"]["error"]


def test_a_siamese_net_pairs_two_databases_with_an_hdf5_file(tmp_path, pictures):
    right = database(tmp_path / "right", "lmdb", 7, "--resize_width=8", "--resize_height=8", "--shuffle")
    files = {"pairs.h5": h5(alike=np.arange(21) % 2)}
    for phase in ("train", "test"):
        files |= inside(f"{phase}_left", pictures) | inside(f"{phase}_right", right)
        files[f"{phase}_pairs.txt"] = b"data/pairs.h5"
    shared = 'param { name: "w" } param { name: "b" }'
    net = hdf5_layers("alike", "PHASE_pairs") + lmdb_layers("data", "left") + lmdb_layers("other", "right")
    net += dense(more=shared) + dense("other", "other_fit", more=shared)
    _, run = as_bare_caffe_does(tmp_path, net + loss("ContrastiveLoss", "fit other_fit alike"), files)
    assert not run.plan.reader.warnings
    assert run.steps_of("test_loss") == [0, 200]


def test_each_database_has_its_own_mean_and_images_stand_in_for_the_input(tmp_path, pictures):
    small = database(tmp_path / "small", "lmdb", 7, "--resize_width=1", "--resize_height=3")
    files = {}
    for phase in ("train", "test"):
        files |= inside(f"{phase}_inputs", pictures) | inside(f"{phase}_targets", small)
    net = lmdb_layers("label", "targets", 'mean_file: "t"') + lmdb_layers("data", "inputs", 'mean_file: "i"')
    own, run = trained(tmp_path, net + dense(outputs=3) + loss("EuclideanLoss"), files)

    assert {"mean.binaryproto", "mean-2.binaryproto"} <= set(run.plan.model_files)
    results = predict(own, run, {f"{place}.png": stripe(place) for place in range(3)}).results
    assert [np.argmax(result["value"]) for result in results.values()] == [0, 1, 2]


def test_layers_that_fall_out_of_step_get_warnings(tmp_path, pictures):
    files = inside("db", pictures) | {"any name.hdf5": h5(label=np.ones((20, 2)))}
    net = lmdb_layers("data", "inputs") + hdf5_layers("label", more="shuffle: true")
    _, run = trained(tmp_path, net + dense() + loss("EuclideanLoss"), files)
    assert run.failure is None
    warnings = " ".join(run.plan.reader.warnings)
    assert '"train" shuffles its examples' in warnings
    assert '"inputs" has 21, "train" has 20' in warnings


def test_a_list_reads_the_same_however_it_was_saved(tmp_path):
    files = hdf5_files(INPUTS[:, :2])
    net = hdf5_layers() + dense() + loss("EuclideanLoss")
    _, clean = trained(tmp_path / "clean", net, files)
    files["zoë's b.h5"], files["old/a.h5"] = files.pop("b.h5"), b"stale"
    files["train.txt"] = "\ufeffC:\\Users\\zoë\\zoë's b.h5 \r\n\r\n/home/author/a.h5".encode()
    _, messy = trained(tmp_path / "messy", net, inside("données", files))
    assert messy.model_file("model.caffemodel") == clean.model_file("model.caffemodel")


def compressed(file, name):
    file.create_dataset(name, data=INPUTS[:2], compression="lzf")


def external(file, name):
    file.create_dataset(name, (2, 4), "float32", external=[("task.json", 0, 32)])


def linked(file, name):
    file[name] = h5py.ExternalLink("b.h5", "data")


def virtual(file, name):
    layout = h5py.VirtualLayout((18, 4), "float32")
    layout[:] = h5py.VirtualSource("b.h5", "data", (18, 4))
    file.create_virtual_dataset(name, layout)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"a.h5": None}, "'train/train.txt' names 'data/a.h5', which is not in the split train"),
        ({"train.txt": None}, "lacks 'data/train.txt', the list of files that layer \"train\" reads"),
        ({"train.txt": b"one/a.h5 two/a.h5"}, "only 'train/a.h5' matches both 'one/a.h5' and 'two/a.h5'"),
        (
            {"a.h5": h5(data=INPUTS, label=np.ones(47))[:900]},
            "'train/a.h5' is no HDF5 file, or was cut short",
        ),
        ({"a.h5": h5(data=INPUTS, y=np.ones(47))}, "no dataset 'label'. Each top"),
        ({"a.h5": h5(data=INPUTS, label=np.ones(46))}, "and has data [47, 4], label [46]"),
        ({"a.h5": h5(data=INPUTS[:, :3], label=np.ones(47))}, "data [3], label [] against data [4]"),
        ({"a.h5": h5(data=INPUTS, label=np.ones(47, bool))}, "neither booleans nor text"),
        ({"a.h5": h5(data=INPUTS, label=np.full(47, 2))}, '"fit" has 2 outputs, but the dataset has labels'),
        ({"a.h5": h5(data=compressed)}, "Use gzip"),
        *(({"a.h5": h5(data=each)}, "keeps 'data' in another file") for each in (external, linked, virtual)),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_hdf5_files_that_would_abort_or_mislead_fail_with_the_cause(tmp_path, change, cause):
    files = {name: content for name, content in (hdf5_files(np.ones(47)) | change).items() if content}
    _, run = trained(tmp_path, hdf5_layers() + dense() + loss("SoftmaxWithLoss"), files)
    assert run.failure.code == "bad_dataset"
    assert cause in run.failure.message


def test_one_database_does_not_stand_in_for_two(tmp_path, pictures):
    net = lmdb_layers("data", "inputs") + lmdb_layers("label", "targets") + dense() + loss("EuclideanLoss")
    _, run = trained(tmp_path, net, inside("train_inputs", pictures))
    assert "none of them can be 'data/train_targets', which layer \"targets\" reads" in run.failure.message
