from trainshed.api.dependencies import PathText, TheBackend, TheCaller
from trainshed.api.routing import resource_router
from trainshed.schemas.manifests import Manifest
from trainshed.services import manifests

router = resource_router("training-jobs")


@router.get("/{id}/manifest")
def get_manifest(backend: TheBackend, caller: TheCaller, id: PathText) -> Manifest:
    """Where the job's model came from. 409 until the job has ended, and 404 if it left no model."""
    return manifests.get(backend, caller, id)
