from collections import Counter
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainshed.domain.splitting import held_out, split_suggested_by

group_sizes = st.dictionaries(st.text(max_size=4), st.integers(1, 200), min_size=1, max_size=5)
fractions = st.floats(0, 1, exclude_min=True, exclude_max=True)


@given(group_sizes, fractions, st.integers())
def test_each_group_is_carved_in_proportion_and_as_if_it_were_alone(sizes, fraction, seed):
    draw = held_out(sizes, fraction, seed)
    for group, size in sizes.items():
        chosen = list(islice(draw, size))
        assert len(chosen) == size
        assert abs(sum(chosen) - size * fraction) <= 1
        assert not all(chosen)
        assert any(chosen) or size == 1
        assert chosen == list(held_out({group: size}, fraction, seed))
    assert list(draw) == []


def test_every_example_is_as_likely_to_be_held_out():
    times_held_out = Counter(
        place for seed in range(2000) for place, chosen in enumerate(held_out({"": 10}, 0.3, seed)) if chosen
    )
    assert all(520 < times_held_out[place] < 680 for place in range(10))


def test_a_seed_gives_the_same_split_in_every_release():
    assert [place for place, chosen in enumerate(held_out({"cat": 20}, 0.25, 7)) if chosen] == [
        2,
        10,
        12,
        15,
        16,
    ]


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("Training", "train"),
        ("train2017", "train"),
        ("test_set", "test"),
        ("valid", "val"),
        ("test_tube", None),
        ("train station", None),
        ("valley", None),
    ],
)
def test_names_of_splits_are_told_from_labels_that_resemble_them(name, split):
    assert split_suggested_by(name) == split
