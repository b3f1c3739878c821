"""The console: one page, its style sheets and its ES modules."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader

from signoff.display.graph import graph_svg
from signoff.graphs.wiring import EDGES

_FOLDER = Path(__file__).parent


def add_to(app: FastAPI, *, uses_tokens: bool) -> None:
    templates = Environment(loader=FileSystemLoader(_FOLDER / "templates"), autoescape=True)
    page = templates.get_template("console.html").render(uses_tokens=uses_tokens, graph=graph_svg(EDGES))

    @app.get("/", include_in_schema=False)
    async def console() -> HTMLResponse:
        """The page holds no data, so it needs no login."""
        return HTMLResponse(page)

    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, which browsers refuse for a module
    app.mount("/static", StaticFiles(directory=_FOLDER / "static"))
