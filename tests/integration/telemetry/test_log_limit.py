import random
from contextlib import closing

import pytest

from trainshed.control_plane.messages import Report
from trainshed.schemas.logs import Stream
from trainshed.services.storage import blobs
from trainshed.services.telemetry import logs
from trainshed_worker.link.rank_state import Control
from trainshed_worker.reporting.logs import LogShipper
from trainshed_worker.reporting.spool import Spool

LIMIT = 1024
HALF = LIMIT // 2


@pytest.fixture
def spool(tmp_path):
    with closing(Spool(tmp_path / "spool", LIMIT)) as spool:
        yield spool


def kept(content):
    if len(content) <= LIMIT:
        return content
    return content[:HALF] + logs.gap_marker(len(content) - LIMIT) + content[-HALF:]


@pytest.mark.parametrize("seed", range(3))
def test_head_and_tail_are_exact_however_far_the_store_falls_behind(rig, backend, spool, seed):
    dice, claim, content = random.Random(seed), rig.running(), b""
    log, shipper = (
        logs.Log(claim.rank, Stream.STDOUT),
        LogShipper(Control(rig.plane(), claim), Stream.STDOUT, spool),
    )
    for _ in range(30):
        piece = dice.randbytes(dice.choice([1, 30, 30, 200, 900]))
        spool.append(piece)
        content += piece
        if dice.random() < 0.5 and (tail := shipper.new_tail()):
            rig.plane().report(claim, Report(log_tails=[tail]))
            shipper.mark_sent(tail)
        if dice.random() < 0.5:
            shipper.gather()
            gap, expected = logs.gap_of(backend, log), kept(content)
            assert b"".join(logs.read(backend, log, 0, len(content))) == expected
            assert logs.kept_size(logs.extent(backend, log).size, gap) == len(expected)
            start, stop = sorted(dice.choices(range(len(expected) + 1), k=2))
            assert b"".join(logs.read_kept(backend, log, gap, start, stop)) == expected[start:stop]
    assert logs.gap_of(backend, log)


@pytest.mark.parametrize("size", [LIMIT, LIMIT + 1])
def test_a_gap_appears_with_the_first_byte_past_the_limit(rig, backend, spool, size):
    claim, content = rig.running(), random.Random(0).randbytes(size)
    spool.append(content)
    LogShipper(Control(rig.plane(), claim), Stream.STDOUT, spool).gather()
    log = logs.Log(claim.rank, Stream.STDOUT)
    gap = logs.gap_of(backend, log)
    assert b"".join(logs.read_kept(backend, log, gap, 0, logs.kept_size(size, gap))) == kept(content)


def test_what_falls_into_the_gap_is_swept_within_a_minute_while_the_job_runs(rig, backend, spool):
    shipper = LogShipper(Control(rig.plane(), rig.running()), Stream.STDOUT, spool)
    for letter in b"abcde":
        spool.append(bytes([letter]) * HALF)
        shipper.gather()
    rig.sql("UPDATE blobs SET check_after = check_after - interval '1 minute'")
    blobs.sweep(backend)
    stored = sorted(path.read_bytes() for path in backend.blobs.root.rglob("*") if path.is_file())
    assert stored == [b"a" * HALF, b"e" * HALF]
