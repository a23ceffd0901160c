"""Where in a git repository some code came from."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from trainshed.domain.fields import Name, Storable, Strict


def _without_credentials(remote: str) -> str:
    """A token may stand as the password, as the user or in the query. `git@host:path` holds none."""
    scheme, separator, rest = remote.partition("://")
    if not separator:
        return re.sub(r"^[^/@]*:[^/@]*@", "", remote)
    return f"{scheme}://{re.split('[?#]', rest.rpartition('@')[2])[0]}"


class GitState(Strict):
    """As the submitter's machine saw it. The service does not check it."""

    commit: str = Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")
    branch: Name | None = None
    """Null on a detached HEAD."""
    remote: Annotated[str, Field(max_length=2048), Storable, AfterValidator(_without_credentials)] | None = (
        None
    )
    """The repository's URL. Any user, password and query are dropped."""
    dirty: bool = False
    """Whether the code differed from that commit."""
