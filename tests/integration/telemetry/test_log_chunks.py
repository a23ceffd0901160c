import random

import pytest

from tests.support import stored
from trainshed.schemas.logs import Stream
from trainshed.services.storage import blobs
from trainshed.services.telemetry import logs


def gather(backend, claim, start, content):
    blob = blobs.write(backend, "logs", [content], claim.rank)
    stored.gather(backend, claim, Stream.STDOUT, start, blob)


@pytest.mark.parametrize("seed", range(3))
def test_any_range_is_exact_even_when_chunks_were_sent_twice_after_lost_answers(rig, backend, seed):
    dice, claim = random.Random(seed), rig.running()
    log, content, sent, gathered = logs.Log(claim.rank, Stream.STDOUT), b"", 0, 0
    for _ in range(40):
        content += dice.randbytes(dice.randint(1, 20))
        answered = dice.random() < 0.7
        if dice.random() < 0.25:
            gather(backend, claim, gathered, content[gathered:])
            gathered = len(content) if answered else gathered
        else:
            stored.append(backend, claim, Stream.STDOUT, sent, content[sent:])
        sent = len(content) if answered else sent
        start, stop = sorted(dice.choices(range(len(content) + 1), k=2))
        assert logs.extent(backend, log).size == len(content)
        assert b"".join(logs.read(backend, log, start, stop)) == content[start:stop]
    assert b"".join(logs.read(backend, log, 0, len(content))) == content


@pytest.mark.parametrize("ending", [b"", b"\n", b"\n\n"])
def test_a_tail_begins_at_a_line_however_far_back_that_is(rig, backend, ending):
    claim = rig.running()
    content = b"first\n\n" + b"x" * 600_000 + b"\nlast" + ending
    gather(backend, claim, 0, content)
    lines = content.splitlines(keepends=True)
    for count in range(1, 8):
        start = logs.start_of_tail(backend, logs.Log(claim.rank, Stream.STDOUT), len(content), count)
        assert content[start:] == b"".join(lines[-count:])


def test_a_tail_of_endless_progress_bars_is_cut_at_the_limit(rig, backend):
    claim, size = rig.running(), logs.MAX_TAIL_BYTES + 100
    gather(backend, claim, 0, b"\r" * size)
    assert logs.start_of_tail(backend, logs.Log(claim.rank, Stream.STDOUT), size, 10) == 100
