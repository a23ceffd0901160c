"""Vowpal Wabbit's other multi-line reductions, and each that can be averaged on two nodes."""

from functools import partial

import pytest

from tests.support import multiline, vw
from tests.support.multiline import (
    bandit,
    by_action,
    by_line,
    by_slot,
    costs,
    decisions,
    sentences,
    slates,
    slots,
)
from tests.support.predictions import predict

EXPLORE = "--cb_explore_adf -qua"


@pytest.mark.parametrize(
    ("make", "args", "value_of"),
    [
        *(
            (bandit, f"{EXPLORE} {way}", by_action)
            for way in (
                *("--bag=3", "--cover=3", "--squarecb", "--regcb", "--rnd=2", "--first=20", "--synthcover"),
                *(
                    "--cb_type=dr",
                    "--cb_dro",
                    "--automl=3",
                    "--epsilon_decay",
                    "--large_action_space",
                    "--explore_eval",
                ),
            )
        ),
        (decisions, f"--dsjson {EXPLORE}", by_action),
        (bandit, "--cb_adf --rank_all -qua", multiline.first_action),
        (slates, "--slates -qua", by_slot),
        (costs, "--csoaa_ldf=m --csoaa_rank -qua", multiline.first_action),
        (costs, "--csoaa_ldf=mc --probabilities --loss_function=logistic -qua", by_line),
        (costs, "--wap_ldf=m -qua", multiline.chosen_class),
        (sentences, "--search=3 --search_task=sequencespan --passes=2", by_line),
        (sentences, "--search=3 --search_task=sequence_demoldf", by_line),
        (sentences, "--search=3 --search_task=sequence_ctg", by_line),
        (multiline.parses, "--search=12 --search_task=dep_parser", by_line),
        (partial(sentences, tags=(1, 2)), "--search=2 --search_task=argmax", by_line),
        (partial(sentences, tags="NVD"), "--search=3 --search_task=sequence --named_labels=N,V,D", by_line),
    ],
)
def test_one_node_equals_the_bare_program(tmp_path, make, args, value_of):
    multiline.check_against_the_bare_program(tmp_path, make, args, value_of)


@pytest.mark.parametrize(
    ("make", "args", "value_of"),
    [
        (bandit, f"{EXPLORE} --bag=3 --cb_type=dr", by_action),
        (bandit, "--cb_adf -qua", multiline.first_action),
        (slots, "--ccb_explore_adf --softmax -qua", by_slot),
        (slates, "--slates -qua", by_slot),
        (costs, "--csoaa_ldf=m -qua", multiline.chosen_class),
        (costs, "--wap_ldf=m -qua", multiline.chosen_class),
        (sentences, "--search=3 --search_task=sequence --search_neighbor_features=-1:a", by_line),
        (decisions, f"--dsjson {EXPLORE} --softmax", by_action),
    ],
)
def test_two_nodes_equal_a_bare_cluster_whose_nodes_agree(user, tmp_path, make, args, value_of):
    train, test, is_json = make(121), make(15, seed=1), make is decisions
    args = [*args.split(), "--passes=3", "--holdout_off"]
    dataset = vw.lines_dataset(user, multiline=not is_json, train=train, test=test)

    job = user.succeed(vw.solver(*args), dataset_id=dataset, nodes=2)

    models = vw.cluster(tmp_path, [train[0::2], train[1::2]], *args)
    first, second = (multiline.tested(tmp_path, model, test, *["--dsjson"] * is_json) for model in models)
    assert first == second
    loss, printed = first
    assert (job["metrics"]["test_loss"], job["warnings"]) == (loss, [])
    results = predict(user, job, user.upload("".join(test).encode()))
    assert [each["value"] for each in results] == list(map(value_of, printed))
