"""What the service decides about a job's image, with no registry."""

import pytest

from tests.support.user import command

IMAGE = {"image": "example.org/team/app:1"}


def refusal(user, **body):
    [error] = user.expect(422, "POST", "/v1/training-jobs", json=body).json()["errors"]
    return error["field"], error["message"]


@pytest.mark.parametrize(
    ("spec", "field", "advice"),
    [
        ({"image": "https://example.org/app"}, "image", "no scheme"),
        ({"image_secret": "LOGIN"}, "image_secret", "`image`, which is not set"),
        ({**IMAGE, "image_secret": "UNSET"}, "image_secret", "you have no secret UNSET"),
        ({**IMAGE, "python": "3.12"}, "python", "its own Python"),
        ({**IMAGE, "conda": ["ffmpeg"]}, "conda", "its own Python"),
        ({**IMAGE, "environment_file": "pyproject.toml"}, "environment_file", "a requirements file"),
    ],
)
def test_a_spec_that_cannot_run_in_an_image_is_refused(user, spec, field, advice):
    user.expect(201, "PUT", "/v1/secrets/LOGIN", json={"value": "me:password"})

    found, message = refusal(user, solver=command("true", **spec))

    assert (found, advice in message) == (f"solver.spec.{field}", True)


def test_someone_elses_solver_sends_no_login_to_its_registry_unless_allowed(service, user):
    solver = command("true", **IMAGE, image_secret="LOGIN")
    solver_id = service.admin.new_user().create("solvers", **solver, visibility="team")["id"]
    user.expect(201, "PUT", "/v1/secrets/LOGIN", json={"value": "me:password"})

    assert refusal(user, solver_id=solver_id)[0] == "allow_secrets"
