"""The built-in admin's token. `trainshed run` needs it too, so this imports nothing that is slow."""

import os

from trainshed.domain.ids import new_token
from trainshed.settings import Settings


def admin_token(settings: Settings) -> str:
    """The configured one, else the one in the data directory, which is made if it is missing."""
    if settings.admin_token is not None:
        return settings.admin_token.get_secret_value()
    path = settings.admin_token_file
    if path.exists() and (saved := path.read_text().strip()):
        return saved
    token = new_token()
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(f"{token}\n")
    return token
