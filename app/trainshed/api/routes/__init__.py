"""One module a resource. A route parses, calls one service and shapes the response."""

from trainshed.api import dashboard
from trainshed.api.routes import (
    datafiles,
    datasets,
    events,
    health,
    manifests,
    predictions,
    secrets,
    solvers,
    sweeps,
    tokens,
    training_jobs,
    users,
    workers,
)

ROUTERS = (
    datafiles.router,
    datasets.router,
    solvers.router,
    training_jobs.router,
    events.router,
    manifests.router,
    sweeps.router,
    predictions.router,
    secrets.router,
    users.router,
    tokens.router,
    workers.router,
    health.router,
    dashboard.router,
)
