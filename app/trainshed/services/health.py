"""Whether the parts that the service stands on are answering."""

from sqlalchemy import select

from trainshed.domain.errors import Unavailable
from trainshed.services.backend import Backend


def require_ready(backend: Backend) -> None:
    def check_database() -> None:
        with backend.transaction() as tx:
            tx.execute(select(1))

    faults = []
    for check in (check_database, backend.broker.check, backend.blobs.check):
        try:
            check()
        except Unavailable as error:
            faults.append(error.message)
    if faults:
        raise Unavailable(" ".join(faults))
