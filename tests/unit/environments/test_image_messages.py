import pytest

from trainshed.domain.image_references import ImageReference
from trainshed_worker.environments.images import messages

IMAGE = ImageReference.parse("example.org/denied/not-found:unauthorized")


@pytest.mark.parametrize(
    ("cause", "has_login", "code"),
    [
        ("manifest unknown: manifest unknown", False, "image_not_found"),
        ("name unknown: repository name not known to registry", True, "image_not_found"),
        ("errors:\\ndenied: requested access to the resource is denied\\n", False, "image_login_needed"),
        ("unable to retrieve auth token: invalid username/password: unknown", True, "image_login_refused"),
        ("invalid status code from registry 403 (Forbidden)", False, "image_login_needed"),
        ("toomanyrequests: You have reached your pull rate limit.", False, "image_pull_failed"),
        ("received unexpected HTTP status: 502 Bad Gateway", True, "image_pull_failed"),
        ("x509: certificate signed by unknown authority", False, "certificate_refused"),
    ],
)
def test_a_registrys_words_decide_and_the_images_name_does_not(cause, has_login, code):
    doing = f"reading manifest {IMAGE.tag} in {IMAGE.registry}/{IMAGE.repository}"
    said = f'Error parsing image name \\"docker://{IMAGE}\\": {doing}'
    stderr = f'time="2026-01-01T00:00:00Z" level=fatal msg="{said}: {cause}"\n'

    assert messages.from_skopeo(IMAGE, stderr, has_login).code == code
