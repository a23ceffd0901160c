"""Internal. Serves the dashboard: static files that call the public routes, as any client would."""

from importlib.metadata import distribution
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "connect-src 'self'",
    "img-src 'self'",
    "frame-src 'self'",  # a download is handed to the browser through a frame
    "style-src 'self' 'unsafe-inline'",  # Plotly writes its own style sheets
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # or an upgrade would mix old modules with new ones
}
_OWN = StaticFiles(directory=Path(__file__).with_name("static"))
_PLOTLY = StaticFiles(directory=str(distribution("plotly").locate_file("plotly/package_data")))


@router.get("/")
async def to_dashboard() -> Response:
    return RedirectResponse("dashboard/")


@router.get("/dashboard/{path:path}")
async def dashboard_file(path: str, request: Request) -> Response:
    files = _PLOTLY if path == "plotly.min.js" else _OWN
    response = await files.get_response(path or "index.html", request.scope)
    response.headers.update(_HEADERS)
    return response
