"""What a whole service cannot show: a change in mid-download, a long outage, and keys that MinIO forbids."""

import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.archives import ROOMY
from tests.support.web import answer
from trainshed.domain.errors import JobFailure
from trainshed.domain.locations import parse_location
from trainshed.store.buckets import StoredObject
from trainshed_worker.archives import Intake, Limits
from trainshed_worker.link.rank_state import Control
from trainshed_worker.staging.in_place import downloads, listings, outages

LOCATION = parse_location("s3://team/data")


@pytest.mark.parametrize("change", ["overwritten", "deleted"])
def test_an_object_that_changes_after_it_was_checked_fails_by_name(s3, tmp_path, monkeypatch, change):
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    location = parse_location(s3.create_bucket())
    place = {"Bucket": location.bucket, "Key": f"{location.key}/a.csv"}
    with closing(s3.client()) as client:
        etag = client.put_object(**place, Body=b"old")["ETag"]
        client.delete_object(**place) if change == "deleted" else client.put_object(**place, Body=b"new")
    (tmp_path / "listing").write_text(json.dumps(StoredObject(place["Key"], etag, 3)))

    with pytest.raises(JobFailure) as caught:
        downloads.download(Control(None, None), location, tmp_path / "listing", tmp_path / "train")
    assert caught.value.code == "data_changed"
    assert f"{location}/a.csv" in caught.value.message


def test_a_bucket_that_stays_away_is_waited_for_and_then_fails_the_job(s3, web, tmp_path, monkeypatch):
    web.serve("/team/data/a.csv", answer(status=507))
    for name, value in {**s3.env, "AWS_ENDPOINT_URL": web.origin}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 0.05)
    (tmp_path / "listing").write_text(json.dumps(StoredObject("data/a.csv", "etag", 3)))
    control = Control(None, SimpleNamespace(rank=SimpleNamespace(job_id="job_1")))

    with pytest.raises(JobFailure, match=r"'s3://team/data' could not be read .* answered 507") as caught:
        downloads.download(control, LOCATION, tmp_path / "listing", tmp_path / "train")
    assert caught.value.code == "data_unreachable"
    assert len(web.visits) == 2


@pytest.mark.parametrize("name", ["../out", "a/../../out", "/out", "a//b", "./a", "full/", "x" * 256])
def test_a_key_that_cannot_be_a_file_is_refused_by_name(name):
    with pytest.raises(JobFailure) as caught:
        listings.admit(LOCATION, StoredObject(f"data/{name}", "etag", 1), Intake(ROOMY))
    assert caught.value.code == "unsafe_path"
    assert f"s3://team/data/{name[:50]}" in caught.value.message


def test_a_prefix_is_held_to_the_limits():
    with pytest.raises(JobFailure, match="TRAINSHED_MAX_UNPACKED_BYTES"):
        listings.admit(LOCATION, StoredObject("data/a", "etag", 6), Intake(Limits(5, 5)))
