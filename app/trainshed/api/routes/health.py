from fastapi import APIRouter

from trainshed.api.dependencies import TheBackend
from trainshed.schemas.common import Health
from trainshed.services import health

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def check_alive() -> Health:
    """Answers while the process lives. It needs no token."""
    return Health()


@router.get("/readyz")
def check_ready(backend: TheBackend) -> Health:
    """503 names whichever of Postgres, Redis and the blob store is down. It needs no token."""
    health.require_ready(backend)
    return Health()
