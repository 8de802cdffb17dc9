"""The page's addresses, and the server behind them."""

import socket

import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse, PlainTextResponse, Response
from nicegui import app, ui

from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Store
from jaxrobust.ui import content, runs, scenarios
from jaxrobust.ui.access import Access
from jaxrobust.ui.addresses import run_id_in
from jaxrobust.ui.editor import api
from jaxrobust.ui.editor.element import Editor
from jaxrobust.ui.guard import guarded
from jaxrobust.ui.widgets import frame

_PATIENCE = 60  # Seconds to wait for a page to be built, or for a browser to come back.


def serve(store: Store, listener: socket.socket, access: Access) -> None:
    """Answer on `listener` until the process is interrupted."""
    _add_routes(store)
    site = FastAPI(openapi_url=None)
    ui.run_with(site, title="jaxrobust", favicon="🎲", language="en-US", reconnect_timeout=_PATIENCE)
    config = uvicorn.Config(
        guarded(site, access), log_level="warning", proxy_headers=False, timeout_graceful_shutdown=3
    )
    uvicorn.Server(config).run([listener])


def _add_routes(store: Store) -> None:
    app.include_router(api.routes(store))

    @ui.page("/")
    def all_scenarios() -> None:
        with frame(store):
            scenarios.listing(store)

    @ui.page("/new")
    def new_scenario() -> None:
        with frame(store):
            Editor(store, None)

    @ui.page("/scenarios/{scenario_id:path}", response_timeout=_PATIENCE)
    async def one_scenario(scenario_id: str) -> None:
        with frame(store):
            await scenarios.editing(store, store.scenario(scenario_id))

    @ui.page("/runs", response_timeout=_PATIENCE)
    async def all_runs(scenario: str = "") -> None:
        with frame(store):
            await runs.listing(store, scenario)

    @ui.page("/runs/{run_id}/episodes/{number}", response_timeout=_PATIENCE)
    async def one_episode(run_id: str, number: int) -> None:
        with frame(store):
            await runs.episode(store, store.run(run_id_in(run_id)), number)

    @ui.page("/runs/{run_id}", response_timeout=_PATIENCE)
    async def one_run(run_id: str) -> None:
        with frame(store):
            await runs.details(store, store.run(run_id_in(run_id)))

    @app.get("/runs/{run_id}/report")
    def report(run_id: str) -> Response:
        try:
            return HTMLResponse(content.report(store.run(run_id_in(run_id))))
        except InputError as error:
            return PlainTextResponse(str(error), 404)
