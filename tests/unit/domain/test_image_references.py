import pytest

from trainshed.domain.image_references import ImageReference

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("typed", "whole"),
    [
        ("python", "docker.io/library/python:latest"),
        ("python:3.12", "docker.io/library/python:3.12"),
        ("index.docker.io/python:3.12", "docker.io/library/python:3.12"),
        ("pytorch/pytorch:2.5.1-cuda12.4", "docker.io/pytorch/pytorch:2.5.1-cuda12.4"),
        ("IMAGES.example/a/b__c/d--e:V_2", "images.example/a/b__c/d--e:V_2"),
        ("localhost/app", "localhost/app:latest"),
        ("registry:5000/app", "registry:5000/app:latest"),
        (f"ubuntu:24.04@{DIGEST}", f"docker.io/library/ubuntu@{DIGEST}"),
    ],
)
def test_a_name_is_read_as_docker_reads_it(typed, whole):
    assert str(ImageReference.parse(typed)) == whole


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("", "lower-case"),
        ("Team/App", "lower-case"),
        ("--help", "lower-case"),
        ("python\n", "lower-case"),
        ("a" * 400 + "!", "lower-case"),
        ("python:", "a tag"),
        ("python:3.12 ", "a tag"),
        ("docker://python", "no scheme"),
        ("me:hunter2@images.example/app", "image_secret"),
        ("python@sha256:abc", "64 hex digits"),
        ("host:99999/app", "port"),
        ("oci:/var/lib/layout", "registry"),
        ("a" * 501, "at most 500"),
    ],
)
def test_a_bad_name_is_explained_and_not_quoted(typed, advice):
    with pytest.raises(ValueError, match=advice) as error:
        ImageReference.parse(typed)
    assert "hunter2" not in str(error.value)


def test_a_registry_on_loopback_is_known_as_such():
    names = ("localhost:5000/a", "127.0.0.2/a", "10.0.0.1:5000/a", "localhost.example.org/a")
    found = [ImageReference.parse(name).loopback_address for name in names]
    assert found == [("127.0.0.1", 5000), ("127.0.0.2", 443), None, None]
