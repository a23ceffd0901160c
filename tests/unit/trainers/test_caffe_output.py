"""Reading Caffe's log."""

import pytest

from trainshed.trainers.caffe.label_check import LabelCheck
from trainshed.trainers.caffe.output import CaffeReader
from trainshed.trainers.protocol import Point, Progress


def log(*messages, severity="I"):
    return "".join(f"{severity}1225 10:34:54.993876    93 solver.cpp:218] {text}\n" for text in messages)


def reader(retests=False):
    return CaffeReader(start=0, max_iter=100, main_test=0, retests=retests, label_check=LabelCheck({}, ()))


def test_loss_and_learning_rate_are_read_exactly_with_progress():
    caffe = reader()
    points = caffe.read(
        log(
            "Iteration 0 (-nan iter/s, 0s/50 iters), loss = 2.3",
            "Iteration 50 (38.8199 iter/s, 1.288s/50 iters), loss = -7.5e-05",
            "    Train net output #0: accuracy = 1",
            "    Train net output #1: loss = 0.33 (* 1 = 0.33 loss)",
            "Iteration 50, lr = 1e-06",
        )
    )
    assert points == [
        Point("loss", 2.3, 0),
        Point("loss", -7.5e-05, 50),
        Point("train_accuracy", 1, 50),
        Point("learning_rate", 1e-06, 50),
    ]
    assert (caffe.progress, caffe.failure) == (Progress(50, 100), None)


def test_test_outputs_take_the_iteration_of_their_test_however_the_lines_arrive():
    lines = log(
        "Iteration 100, Testing net (#0)",
        "    Test net output #0: loss3/top-1 = 0.9",
        "    Test net output #1: loss = 0.2 (* 1 = 0.2 loss)",
        "    Test net output #2: per_class = 0.8",
        "    Test net output #3: per_class = 1",
        "Iteration 100, Testing net (#1)",
        "    Test net output #0: accuracy = 0.5",
        "Optimization Done.",
    )
    caffe = reader()
    one_by_one = [point for line in lines.splitlines(keepends=True) for point in caffe.read(line)]
    expected = [
        Point("loss3/top-1", 0.9, 100),
        Point("test_loss", 0.2, 100),
        Point("test1_accuracy", 0.5, 100),
    ]
    assert one_by_one == reader().read(lines) == expected


def test_a_retest_replaces_the_last_test_of_training():
    def last_test(accuracy):
        output = f"    Test net output #0: accuracy = {accuracy}"
        return log("Iteration 100, Testing net (#0)", output, "Optimization Done.")

    assert reader(retests=True).read(last_test(0.5) + last_test(0.75)) == [Point("accuracy", 0.75, 100)]


@pytest.mark.parametrize(("value", "word"), [("nan", "NaN"), ("-nan", "NaN"), ("inf", "infinite")])
def test_a_loss_that_is_not_finite_fails_the_job_where_it_first_appears(value, word):
    caffe = reader()
    caffe.read(log(f"Iteration 20 (9 iter/s, 1s/10 iters), loss = {value}", "Iteration 100, loss = nan"))
    assert caffe.failure.code == "diverged"
    assert f"The loss is {word} at iteration 20" in caffe.failure.message


@pytest.mark.parametrize(("iteration", "fails"), [(0, False), (100, True)])
def test_a_nan_test_loss_fails_the_job_only_for_the_final_model(iteration, fails):
    caffe = reader()
    output = "    Test net output #0: loss = nan (* 1 = nan loss)"
    caffe.read(log(f"Iteration {iteration}, Testing net (#0)", output))
    assert (caffe.failure is not None) == fails


def test_a_fatal_line_is_the_cause_and_an_error_line_is_not():
    caffe = reader()
    caffe.read(log("force_color and force_gray only for encoded datum", severity="E"))
    caffe.read(
        log("Check failed: kernel_h_ > 0 (0 vs. 0) ", severity="F") + "*** Check failure stack trace: ***\n"
    )
    assert caffe.failure.message == "Caffe stopped: Check failed: kernel_h_ > 0 (0 vs. 0)"
