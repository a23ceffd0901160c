"""Internal. What the client raises."""

from collections.abc import Sequence

from trainshed.domain.errors import FieldError, TrainshedError


class ClientError(TrainshedError):
    """The base of every error of the client. `code` is stable, and `message` says what to do."""


class Unreachable(ClientError):
    """The server gave no answer, even after retries. A request may still have taken effect."""

    code = "unreachable"


class ApiError(ClientError):
    """The server refused. `code` is its problem's code, and `errors` has the causes by field."""

    code = "http_error"
    status: int
    errors: Sequence[FieldError] = ()
