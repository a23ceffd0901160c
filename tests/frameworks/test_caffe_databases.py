"""A ready LMDB or LevelDB in a `files` dataset, trained on by the real binary."""

import pytest

from tests.support.caffe import NET, needs_caffe, recipe
from tests.support.caffe_runs import database, files_facts, hidden_scores, job_paths, stripes, train

pytestmark = needs_caffe


@pytest.fixture(scope="module")
def databases(tmp_path_factory):
    return {kind: database(tmp_path_factory.mktemp(kind), kind, 7) for kind in ("lmdb", "leveldb")}


def inside(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def failure(tmp_path, files, net=NET):
    run = train(recipe(net=net, dataset=files_facts("train")), job_paths(tmp_path, train=files))
    assert run.failure.code == "bad_dataset"
    return run.failure.message


@pytest.mark.parametrize(("train_kind", "test_kind"), [("lmdb", "leveldb"), ("leveldb", "lmdb")])
def test_a_database_is_found_at_any_depth_whatever_the_backend_says(
    tmp_path, databases, train_kind, test_kind
):
    deep = inside("données/my set/db", databases[train_kind]) | {"README": b"Stripes"}
    paths = job_paths(tmp_path, train=deep, test=databases[test_kind])
    before = {path: path.read_bytes() for path in paths.data.rglob("*") if path.is_file()}
    net = NET.replace("scale: 0.004", "scale: 0.004 mean_file: 'mean'")
    run = train(recipe(net=net, dataset=files_facts("train", "test")), paths)

    assert (run.failure, run.last["accuracy"]) == (None, 1)
    assert run.steps_of("accuracy") == [0, 20, 40]
    assert {path: path.read_bytes() for path in paths.data.rglob("*") if path.is_file()} == before


def test_a_database_of_encoded_images_trains(tmp_path):
    files = database(tmp_path / "source", "lmdb", 7, "--encoded", "--encode_type=png")
    paths = job_paths(tmp_path, train=files, test=files)
    assert train(recipe(dataset=files_facts("train", "test")), paths).last["accuracy"] == 1


def test_a_label_beyond_the_nets_outputs_fails_before_training(tmp_path, databases):
    message = failure(tmp_path, databases["lmdb"], NET.replace("num_output: 3", "num_output: 2"))
    assert 'layer "scores" has 2 outputs, but the dataset has labels up to 2' in message


def test_a_label_beyond_outputs_that_only_caffe_can_count_fails(tmp_path, databases):
    assert 'gets 2 scores an example from "scores"' in failure(tmp_path, databases["lmdb"], hidden_scores(2))


def test_an_ignored_label_needs_no_output(tmp_path, databases):
    net = hidden_scores(2).replace('top: "loss"', 'top: "loss" loss_param { ignore_label: 2 }')
    run = train(recipe(net=net, dataset=files_facts("train")), job_paths(tmp_path, train=databases["lmdb"]))
    assert run.failure is None
    assert run.last["loss"] < 0.1


def test_a_split_without_a_database_says_which_format_to_use(tmp_path):
    assert "create the dataset with the format `images`" in failure(tmp_path, stripes(1))


def test_a_split_with_two_databases_names_them(tmp_path, databases):
    files = inside("one", databases["lmdb"]) | inside("два", databases["leveldb"])
    assert "has 2 databases ('train/one', 'train/два')" in failure(tmp_path, files)


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("lmdb", lambda content: b"x" * len(content)),
        ("lmdb", lambda content: content[:8192]),
        ("leveldb", lambda content: content[:10]),
    ],
    ids=["overwritten", "cut short", "LevelDB cut short"],
)
def test_a_damaged_database_is_named(tmp_path, databases, kind, damage):
    files = {name: damage(content) for name, content in databases[kind].items()}
    assert "the database 'train/db' is damaged" in failure(tmp_path, inside("db", files))
