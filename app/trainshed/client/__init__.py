"""The Python client of Trainshed's HTTP API. The names in `__all__` are public; the submodules are not.

with Client("http://127.0.0.1:8000", token) as client:
    code = client.datafiles.upload("train.py")
    spec = {"trainer": "command", "command": ["python", "train.py"], "code_datafile_id": code.id}
    job = client.training_jobs.create({"solver": {"spec": spec}})
    for chunk in client.training_jobs.follow_log(job.id):
        sys.stdout.buffer.write(chunk)
"""

from trainshed.client.documents import Artifact, Datafile, Dataset, Progress, Reason, TrainingJob
from trainshed.client.errors import ApiError, ClientError, Unreachable
from trainshed.client.resources import Client
from trainshed.domain.errors import FieldError

__all__ = [
    "ApiError",
    "Artifact",
    "Client",
    "ClientError",
    "Datafile",
    "Dataset",
    "FieldError",
    "Progress",
    "Reason",
    "TrainingJob",
    "Unreachable",
]
