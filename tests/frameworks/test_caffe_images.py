"""Solvers and nets in their published forms, trained over images by the real binary."""

import io
import subprocess

import pytest
from PIL import ExifTags, Image

from tests.support.caffe import (
    CLASSIFIER_LAYERS,
    DATA_LAYERS,
    NET,
    SOLVER,
    V1_NET,
    Sources,
    caffe_bin,
    images_facts,
    needs_caffe,
    recipe,
)
from tests.support.caffe_runs import hidden_scores, job_paths, stripe, stripes, train
from trainshed.trainers.caffe import layers, legacy
from trainshed.trainers.caffe.prototxt import Prototxt

pytestmark = needs_caffe

SOLVER_WITHOUT_NET = SOLVER.partition("\n")[2]


def one_phase_net(source, *more_layers):
    data = f"""layer {{
      name: "data" type: "ImageData" top: "data" top: "label" transform_param {{ scale: 0.002 }}
      image_data_param {{ source: "{source}" batch_size: 6 shuffle: true rand_skip: 5000 }}
    }}"""
    return data + CLASSIFIER_LAYERS + "".join(more_layers)


TOP_2 = """layer {
  name: "top2" type: "Accuracy" bottom: "scores" bottom: "label" top: "top2" accuracy_param { top_k: 2 }
}"""


@pytest.fixture
def paths(tmp_path):
    return job_paths(tmp_path, train=stripes(8), test=stripes(4))


def parse(text, message_name):
    return Prototxt("text", text).parse(Sources({}).caffe_schema(), message_name)


@pytest.mark.parametrize(
    ("solver", "net"),
    [
        (SOLVER, NET),
        (SOLVER + "solver_mode: GPU device_id: 3 solver_type: NESTEROV momentum: 0.5", V1_NET),
        (SOLVER + "snapshot_format: HDF5 snapshot_after_train: false", NET),
        (SOLVER_WITHOUT_NET + "train_net: 'net.prototxt' test_net: 'net.prototxt'", one_phase_net("list")),
        (SOLVER_WITHOUT_NET + f"net_param {{ {V1_NET} }}", None),
        (SOLVER_WITHOUT_NET + f"train_net_param {{ {NET} }} test_net_param {{ {NET} }}", None),
    ],
    ids=["modern", "V1 for a GPU", "HDF5 and no snapshot", "one file twice", "net_param", "train_net_param"],
)
def test_a_published_form_trains_unedited(paths, solver, net):
    run = train(recipe(solver, net, dataset=images_facts()), paths)

    assert run.failure is None
    assert run.last["accuracy"] == 1
    assert run.steps_of("accuracy") == run.steps_of("test_loss") == [0, 20, 40]
    assert run.steps_of("loss") == [0, 10, 20, 30, 40]
    assert run.last["learning_rate"] == 0.1
    model = type(parse("", "NetParameter")).FromString(run.model_file("model.caffemodel"))
    assert [len(layer.blobs) for layer in model.layer if layer.name == "scores"] == [2]


def test_a_test_net_in_a_file_of_its_own_is_the_one_that_tests(paths):
    solver = SOLVER_WITHOUT_NET + "train_net: 'train.prototxt' test_net: 'test.prototxt'"
    nets = {"net": one_phase_net("train.txt"), "test_net": one_phase_net("test.txt", TOP_2)}
    assert train(recipe(solver, **nets, dataset=images_facts()), paths).last["top2"] == 1


def test_v1_layers_are_upgraded_as_caffes_own_tool_does_it(tmp_path):
    v1_layer = parse("layers {}", "NetParameter").layers[0]
    types = [name for name in v1_layer.LayerType.keys() if name != "NONE"]  # noqa: SIM118
    text = V1_NET + "".join(f"layers {{ type: {name} }}" for name in types)
    (tmp_path / "old").write_text(text)
    upgrade = [caffe_bin() / "upgrade_net_proto_text", "old", "new"]
    subprocess.run(upgrade, cwd=tmp_path, check=True, capture_output=True)
    theirs = parse((tmp_path / "new").read_text(), "NetParameter")
    for layer in theirs.layer:
        for field, options in layer.ListFields():
            if field.name.endswith("_param") and not options.ListFields():
                layer.ClearField(field.name)

    ours = parse(text, "NetParameter")
    legacy.modernize(ours, Prototxt("text", text))
    assert ours == theirs


def test_the_known_layer_types_are_those_of_the_binary(tmp_path):
    (tmp_path / "net").write_text('layer { type: "None" }')
    timing = subprocess.run([caffe_bin() / "caffe", "time", "--model=net"], cwd=tmp_path, capture_output=True)
    listed = timing.stderr.decode().partition("(known types: ")[2].partition(")")[0]
    assert set(listed.split(", ")) == layers.KNOWN


def test_final_metrics_describe_the_final_model_on_each_test_image_once(tmp_path):
    # Two of the thirteen carry the wrong label, and no number of batches of six covers thirteen evenly.
    test = stripes(4) | {"a/3.png": stripe(1), "a/4.png": stripe(2)}
    paths = job_paths(tmp_path, train=stripes(8), test=test)
    run = train(recipe(dataset=images_facts(train=24, test=13), params={"max_iter": 47}), paths)

    assert run.last["accuracy"] == pytest.approx(11 / 13, abs=1e-6)
    assert run.steps_of("accuracy") == [0, 20, 40, 47]
    assert run.steps_of("loss") == [0, 10, 20, 30, 40, 47]
    assert run.plan.reader.progress.step == 47


def test_a_net_that_fixes_its_batch_size_keeps_it_in_the_final_test(paths):
    reshape = """layer {
      name: "fixed" type: "Reshape" bottom: "scores" top: "fixed" include { phase: TEST }
      reshape_param { shape { dim: 5 dim: 3 } }
    }"""
    net = NET.replace("batch_size: 6", "batch_size: 5") + reshape
    run = train(recipe(net=net, dataset=images_facts()), paths)
    assert (run.failure, run.last["accuracy"]) == (None, 1)
    assert "fixed" not in run.last


def test_labels_keep_their_numbers_when_a_split_lacks_one_and_whatever_their_names(tmp_path):
    labels = ["big cat", "chien écossais", "猫 2"]
    test = {f"{labels[2]}/ΦΩΤΟ {number} .PNG": stripe(2, seed=number) for number in range(12)}
    paths = job_paths(tmp_path, train=stripes(8, labels), validation=test)
    run = train(recipe(dataset=images_facts(labels=labels, train=24, validation=12)), paths)

    assert run.last["accuracy"] == 1
    assert run.model_file("labels.txt").decode().splitlines() == labels


def test_images_of_every_format_and_size_are_read(tmp_path):
    kinds = [("JPEG", "RGB"), ("BMP", "P"), ("GIF", "P"), ("TIFF", "RGB"), ("WEBP", "RGB"), ("PPM", "L")]
    test = {
        f"{label}/{format}.jpg": stripe(place, format=format, mode=mode, size=(16, 24))
        for place, label in enumerate("bc", start=1)
        for format, mode in kinds
    }
    net = one_phase_net("list").replace("shuffle: true", "new_width: 8 new_height: 8")
    paths = job_paths(tmp_path, train=stripes(8, mode="RGBA"), test=test)
    run = train(recipe(net=net, dataset=images_facts(shape=(16, 24, True))), paths)
    assert run.last["accuracy"] == 1


def saved(picture, format, **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def as_caffe_reads(tmp_path, contents):
    """The grey pixels of the mean of a split of these images."""
    net = NET.replace("scale: 0.004", "mean_file: 'mean'")
    dataset = images_facts(labels=["a"], shape=(8, 8, False), train=len(contents))
    paths = job_paths(tmp_path, train={f"a/{number}": each for number, each in enumerate(contents)})
    run = train(recipe(net=net, dataset=dataset, params={"max_iter": 1}), paths)
    return list(type(parse("", "BlobProto")).FromString(run.model_file("mean.binaryproto")).data)


def test_an_image_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    on_its_side = Image.open(io.BytesIO(stripe(0))).transpose(Image.Transpose.ROTATE_90)
    formats = ["JPEG", "PNG", "TIFF", "WEBP"]
    pixels = as_caffe_reads(tmp_path, [saved(on_its_side, format, exif=exif) for format in formats])
    # One of the four that still lay on its side would bring a pixel of the band down to about 200.
    assert (min(pixels[:16]) > 240, max(pixels[16:]) < 50) == (True, True)


def half_lit(mode, format, place):
    picture = Image.new(mode, (8, 8))
    picture.putpixel((place, 0), 0x8000)
    return saved(picture, format)


def twelve_bit_tiff():
    """Pillow reads these, but writes only the same file with 16 bits."""
    packed = (b"\x80\x00\x00" + bytes(93)).ljust(128, b"\0")
    tiff = saved(Image.frombytes("I;16", (8, 8), packed), "TIFF")
    bits_a_sample = b"\x02\x01\x03\x00\x01\x00\x00\x00"
    return tiff.replace(bits_a_sample + b"\x10", bits_a_sample + b"\x0c")


def test_pixels_are_scaled_by_the_white_that_their_file_declares(tmp_path):
    # Each is black but for one pixel of its own, at half of white.
    contents = [
        twelve_bit_tiff(),
        b"P5 8 8 1023\n\0\0\x02\0" + bytes(124),
        b"P5\n# 7\n8 8\n199\n\0\0\x64" + bytes(61),
        half_lit("I;16", "TIFF", 3),
        half_lit("I;16B", "TIFF", 4),
        half_lit("I;16", "PNG", 5),
        half_lit("I;16", "PPM", 6),
    ]
    assert [round(7 * mean) for mean in as_caffe_reads(tmp_path, contents)] == [128] * 7 + [0] * 57


@pytest.mark.parametrize("mode", ["F", "I"])
def test_an_image_whose_pixels_have_no_fixed_range_fails_the_job_by_name(tmp_path, mode):
    paths = job_paths(tmp_path, train=stripes(8) | {"b/deep.tif": stripe(1, mode=mode, format="TIFF")})
    run = train(recipe(dataset=images_facts(train=25)), paths)
    assert run.failure.code == "bad_dataset"
    assert "'train/b/deep.tif' has floating-point, signed or 32-bit pixels" in run.failure.message


@pytest.mark.parametrize("how", ["Reshape", "Flatten"])
def test_too_few_outputs_that_only_caffe_can_count_fail_the_job(tmp_path, how):
    def run(outputs):
        paths = job_paths(tmp_path / str(outputs), train=stripes(8), test=stripes(4))
        return train(recipe(net=hidden_scores(outputs, how), dataset=images_facts()), paths)

    failure, enough = run(2).failure, run(3)
    assert failure.code == "bad_dataset"
    assert (
        '"loss" gets 2 scores an example from "scores", but the dataset has labels up to 2' in failure.message
    )
    assert (enough.failure, enough.last["accuracy"]) == (None, 1)


def test_the_outputs_of_a_test_net_are_counted_too(paths):
    solver = SOLVER_WITHOUT_NET + "train_net: 'train.prototxt' test_net: 'test.prototxt'"
    run = train(recipe(solver, test_net=hidden_scores(2), dataset=images_facts()), paths)
    assert 'layer "accuracy" gets 2 scores' in run.failure.message


@pytest.mark.parametrize(("mode", "channels"), [("L", 1), ("RGB", 3)])
def test_the_mean_is_that_of_the_training_split(tmp_path, mode, channels):
    paths = job_paths(tmp_path, train=stripes(8, "ab", mode=mode), test=stripes(4, mode=mode))
    net = NET.replace("scale: 0.004", "scale: 0.004 mean_file: '/home/author/mean.binaryproto'")
    run = train(recipe(net=net, dataset=images_facts(shape=(8, 8, mode == "RGB"), train=16, test=12)), paths)

    mean = type(parse("", "BlobProto")).FromString(run.model_file("mean.binaryproto"))
    assert (mean.channels, mean.height, mean.width) == (channels, 8, 8)
    # Half of the training images are bright in the first row, and only test images in the last.
    assert 127 < mean.data[0] < 148
    assert mean.data[-1] < 40


def test_without_a_test_split_nothing_is_reported_as_a_test(tmp_path):
    solver = SOLVER.replace("display: 10", "")
    run = train(recipe(solver, dataset=images_facts(train=24)), job_paths(tmp_path, train=stripes(8)))
    assert set(run.last) == {"loss", "learning_rate"}
    assert run.steps_of("loss")[-1] == 40


def test_a_test_on_the_training_data_stays_one_and_gets_other_names(tmp_path):
    on_train = DATA_LAYERS.replace("TRAIN", "TEST stage: 'on-train'").partition("}\nlayer")[0] + "}\n"
    net = on_train + NET.replace("TEST }\n  transform", "TEST stage: 'on-test' }\n  transform")
    solver = SOLVER + "test_iter: 2 test_state { stage: 'on-train' } test_state { stage: 'on-test' }"
    paths = job_paths(tmp_path, train=stripes(8), test=stripes(4, "bca"))
    run = train(recipe(solver, net, dataset=images_facts()), paths)
    assert (run.last["test0_accuracy"], run.last["accuracy"]) == (1, 0)


def test_an_autoencoder_trains_without_labels(paths):
    net = """
      layer { name: "data" type: "Data" top: "data" data_param { batch_size: 6 scale: 0.001 } }
      layer { type: "InnerProduct" bottom: "data" top: "out" inner_product_param { num_output: 64 } }
      layer { name: "l2" type: "EuclideanLoss" bottom: "out" bottom: "data" top: "l2" }
    """
    run = train(recipe(net=net, dataset=images_facts()), paths)
    first, *_, last = (point.value for point in run.points if point.name == "test_l2")
    assert last < first / 2


def test_a_net_that_makes_its_own_data_needs_no_dataset(tmp_path):
    data = """layer {
      name: "data" type: "DummyData" top: "data" top: "label"
      dummy_data_param { shape { dim: 4 dim: 5 } shape { dim: 4 } }
    }"""
    run = train(recipe(net=data + CLASSIFIER_LAYERS, params={"max_iter": 25}), job_paths(tmp_path))
    assert (run.last["accuracy"], run.steps_of("accuracy")[-1]) == (1, 25)


def test_a_seed_gives_the_same_model_every_time(tmp_path):
    def model(folder, seed):
        paths = job_paths(tmp_path / folder, train=stripes(8), test=stripes(4))
        run = train(recipe(dataset=images_facts(), params={"random_seed": seed}), paths)
        return run.model_file("model.caffemodel")

    assert model("first", 7) == model("again", 7) != model("other", 8)


def test_a_stopped_job_resumes_from_its_snapshot_in_another_folder(tmp_path):
    first_paths, second_paths = (job_paths(tmp_path / name, train=stripes(8)) for name in ("first", "second"))
    dataset = images_facts(train=24)
    endless = recipe(dataset=dataset, params={"max_iter": 10**9})
    first = train(endless, first_paths, stop_when=lambda run: run.plan.reader.progress.step >= 30)
    saved = first.plan.select_checkpoint([file.name for file in first_paths.checkpoint.iterdir()])
    for name in saved:
        (first_paths.checkpoint / name).rename(second_paths.checkpoint / name)
    stopped_at = int(saved[0].removeprefix("snapshot_iter_").partition(".")[0])
    assert first.plan.reader.progress.step <= stopped_at

    rest = recipe(dataset=dataset, params={"max_iter": stopped_at + 3, "display": 1})
    second = train(rest, second_paths, restored=saved)
    assert second.steps_of("loss") == list(range(stopped_at, stopped_at + 4))
    assert second.points[0].value < first.points[0].value / 2
