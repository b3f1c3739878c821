"""The console: one page, its style sheets and its ES modules."""

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment, FileSystemLoader

_FOLDER = Path(__file__).parent


def add_to(app: FastAPI) -> None:
    page = Environment(loader=FileSystemLoader(_FOLDER / "templates"), autoescape=True).get_template("console.html")

    @app.get("/", include_in_schema=False)
    async def console(request: Request) -> HTMLResponse:
        """The page holds no data, so it needs no login."""
        return HTMLResponse(page.render(uses_tokens=request.app.state.service.uses_tokens))

    app.mount("/static", StaticFiles(directory=_FOLDER / "static"))
