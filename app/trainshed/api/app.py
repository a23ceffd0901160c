"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from trainshed.api import problems
from trainshed.api.following import Followers
from trainshed.api.openapi import pages
from trainshed.api.rate_limits import RateLimiter
from trainshed.api.routes import ROUTERS
from trainshed.api.sweep_driver import drive_sweeps
from trainshed.api.waiting import Wakeups
from trainshed.services.backend import Backend
from trainshed.services.health import Readiness


def create_app(backend: Backend) -> FastAPI:
    wakeups = Wakeups()
    followers = Followers(backend, wakeups)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        chores = (wakeups.listen(backend.broker), followers.keep_informed(), drive_sweeps(backend, wakeups))
        tasks = [asyncio.create_task(chore) for chore in chores]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.state.backend, app.state.wakeups, app.state.followers = backend, wakeups, followers
    app.state.readiness = Readiness(backend)
    app.state.rate_limiter = RateLimiter(backend.settings.rate_limit_per_second)
    problems.install(app)
    for router in ROUTERS:
        app.include_router(router)
    pages.install(app)
    return app
