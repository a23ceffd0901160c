"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI

from trainshed import __version__
from trainshed.api import problems
from trainshed.api.routes import ROUTERS
from trainshed.api.sweep_driver import drive_sweeps
from trainshed.api.waiting import Wakeups
from trainshed.schemas.common import Problem
from trainshed.services.backend import Backend


def create_app(backend: Backend) -> FastAPI:
    wakeups = Wakeups()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        chores = (wakeups.listen(backend.broker), drive_sweeps(backend, wakeups))
        tasks = [asyncio.create_task(chore) for chore in chores]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    app = _Trainshed(
        title="Trainshed",
        summary="A self-hosted REST service for training jobs.",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        responses={"default": {"model": Problem, "description": "What went wrong, and what to do"}},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.backend, app.state.wakeups = backend, wakeups
    problems.install(app)
    for router in ROUTERS:
        app.include_router(router)
    return app


class _Trainshed(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            # FastAPI files a response's model under the route's own media type.
            problem = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
            for path in super().openapi()["paths"].values():
                for operation in path.values():
                    operation["responses"]["default"]["content"] = problem
        return super().openapi()
