"""Serves the document, and Swagger UI over it with nothing from the internet."""

import json
from functools import cache
from importlib.resources import files
from typing import Literal

from fastapi import FastAPI, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse

from trainshed.api.openapi import build


@cache
def _encoded() -> bytes:
    return json.dumps(build()).encode()


def install(app: FastAPI) -> None:
    @app.get("/openapi.json")
    def get_document() -> Response:
        """Unlike FastAPI's own route, it builds the document on a thread, and holds up no other request."""
        return Response(_encoded(), media_type="application/json")

    @app.get("/docs")
    async def show_document() -> Response:
        # The addresses are relative, so that they also work under a proxy's prefix.
        return get_swagger_ui_html(
            title="Trainshed API",
            openapi_url="openapi.json",
            swagger_js_url="docs/swagger-ui-bundle.js",
            swagger_css_url="docs/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"displayOperationId": True, "defaultModelsExpandDepth": 0},
        )

    @app.get("/docs/{asset}")
    def get_asset(asset: Literal["swagger-ui-bundle.js", "swagger-ui.css"]) -> Response:
        return FileResponse(str(files("fastapi_offline") / "static" / asset))
