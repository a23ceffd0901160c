import math
import random

import pytest

from tests.support import stored
from tests.support.rig import ADMIN
from trainshed.control_plane.messages import Sample
from trainshed.domain.errors import InvalidInput
from trainshed.domain.states import Outcome
from trainshed.schemas.metrics import MetricQuery
from trainshed.services.telemetry import metrics

COUNT = 9000
SPIKES = {3: 50, 17: -50, 300: 60, 2500: math.nan, 4095: -70, 4096: 70, 6001: math.inf, 8990: 80}


def listed(backend, job_id, **query):
    return metrics.list_(backend, ADMIN, job_id, MetricQuery(**query))


def report_in_overlapping_batches(backend, claim, values, dice):
    """As a worker does after lost answers. Another metric's points lie between those of `loss`."""
    points = [point for step, value in values for point in (("loss", step, value), ("other", step, 99))]
    samples = [Sample(seq, *point) for seq, point in enumerate(points, 1)]
    sent = 0
    while sent < len(samples):
        size = dice.randint(1, 1500)
        stored.record(backend, claim, samples[max(0, sent - dice.randrange(40)) : sent + size], None)
        sent += size


def test_a_thinned_curve_keeps_its_ends_its_spikes_and_its_nulls(backend, rig):
    dice, worker, job = random.Random(1), rig.join(), rig.submit()
    values = [(step, SPIKES.get(step, dice.random())) for step in range(COUNT)]
    for part in (values[:5000], values[5000:]):
        claim = rig.claim(job, worker)
        report_in_overlapping_batches(backend, claim, part, dice)
        rig.finish(claim, Outcome.LOST)

    whole = listed(backend, job, name="loss", limit=COUNT).items
    assert [point.step for point in whole] == list(range(COUNT))
    assert listed(backend, job, name="loss", thin=True, limit=COUNT).items == whole
    for limit in (5, 8, 50, 200, 1000, 4000, COUNT - 1):
        page = listed(backend, job, name="loss", thin=True, limit=limit)
        steps = [point.step for point in page.items]
        assert page.items == [whole[step] for step in sorted(set(steps))]
        assert limit // 4 <= len(steps) <= limit
        assert page.next_cursor is None
        assert {0, COUNT - 1, 4095, 8990, 2500} <= set(steps)
        if limit >= 200:
            assert set(SPIKES) <= set(steps)


def test_thinning_says_what_it_needs(backend, rig):
    job = rig.submit()

    assert listed(backend, job, name="never reported", thin=True).items == []
    for field, query in (("name", {"name": None}), ("cursor", {"cursor": "x"}), ("limit", {"limit": 4})):
        with pytest.raises(InvalidInput, match=field):
            listed(backend, job, **{"name": "loss", "thin": True, **query})
