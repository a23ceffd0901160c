import pytest

from tests.support.rig import ADMIN
from tests.support.stored import checkpoint, gather
from trainshed.control_plane.messages import Ending
from trainshed.domain.blobs import Folder
from trainshed.domain.errors import BlobGone
from trainshed.domain.states import Outcome
from trainshed.schemas.datafiles import UploadQuery
from trainshed.schemas.logs import Stream
from trainshed.services.common.idempotency import Once
from trainshed.services.data import datafiles
from trainshed.services.jobs import attempts
from trainshed.services.storage import blobs
from trainshed.services.training import training_jobs


def stored(backend):
    return sorted(path.read_bytes() for path in backend.blobs.root.rglob("*") if path.is_file())


def sweep_after_the_grace_period(rig):
    rig.sql("UPDATE blobs SET check_after = now() WHERE check_after IS NOT NULL")
    blobs.sweep(rig.backend)


def write(backend, claim, content):
    return blobs.write(backend, "artifacts", [content], claim.rank)


def test_a_deleted_datafile_s_blob_goes_only_after_the_grace_period(rig, backend):
    upload = datafiles.DatafileUpload(backend, Once(ADMIN, None))
    upload.write(b"data")
    id = upload.finish(UploadQuery()).id
    sweep_after_the_grace_period(rig)
    datafiles.delete(backend, ADMIN, id, None)
    blobs.sweep(backend)
    assert stored(backend) == [b"data"]
    sweep_after_the_grace_period(rig)
    assert (stored(backend), rig.sql("SELECT * FROM blobs")) == ([], [])


def test_a_blob_that_was_swept_cannot_be_adopted(rig, backend):
    blob = blobs.write(backend, "datafiles", [b"slow"])
    sweep_after_the_grace_period(rig)
    with pytest.raises(BlobGone, match="swept"), backend.transaction() as tx:
        blobs.adopt(tx, [blob.key])


def test_an_attempt_s_unpublished_blobs_last_as_long_as_it_does(rig, backend):
    claim = rig.running()
    write(backend, claim, b"on its way")
    sweep_after_the_grace_period(rig)
    assert stored(backend) == [b"on its way"]
    attempts.finish(backend, claim, Ending(Outcome.SUCCEEDED))
    sweep_after_the_grace_period(rig)
    assert stored(backend) == []


def test_all_but_two_generations_of_a_checkpoint_go_at_once_but_files_that_they_share_stay(rig, backend):
    claim = rig.running()
    shared = write(backend, claim, b"shared")
    checkpoint(backend, claim, {"a": shared, "b": write(backend, claim, b"old")})
    checkpoint(backend, claim, {"a": shared, "b": write(backend, claim, b"new")})
    sweep_after_the_grace_period(rig)
    assert stored(backend) == [b"new", b"old", b"shared"]
    checkpoint(backend, claim, {"a": shared, "b": write(backend, claim, b"newest")})
    assert stored(backend) == [b"new", b"newest", b"shared"]


def test_deleting_a_job_leaves_nothing_of_it(rig, backend):
    claim = rig.running()
    gather(backend, claim, Stream.STDOUT, 0, write(backend, claim, b"log"))
    files = {Folder.MODEL: {"m": write(backend, claim, b"model")}}
    attempts.finish(backend, claim, Ending(Outcome.SUCCEEDED, files=files))
    sweep_after_the_grace_period(rig)
    assert stored(backend) == [b"log", b"model"]

    training_jobs.delete(backend, ADMIN, claim.rank.job_id, None)
    sweep_after_the_grace_period(rig)
    assert stored(backend) == []
    for table in ("jobs", "solvers", "uses", "ranks", "transitions", "log_chunks", "artifacts", "blobs"):
        assert rig.sql(f"SELECT * FROM {table}") == [], table


def test_a_piece_of_log_that_was_sent_twice_is_kept_once(rig, backend):
    claim = rig.running()
    for _ in range(2):
        gather(backend, claim, Stream.STDOUT, 0, write(backend, claim, b"log"))
    sweep_after_the_grace_period(rig)
    assert stored(backend) == [b"log"]


def test_an_upload_that_was_left_half_way_is_swept(rig, backend):
    upload = blobs.Upload(backend, "datafiles")
    upload.write(bytes(1024 * 1024))
    assert stored(backend)
    sweep_after_the_grace_period(rig)
    assert (stored(backend), rig.sql("SELECT * FROM blobs")) == ([], [])
    upload.abort()
