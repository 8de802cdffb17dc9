"""The editor's requests. Each stands alone, so it can be repeated, or sent to a server that has restarted."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel

from jaxrobust.core.documents import DocumentError
from jaxrobust.core.errors import InputError
from jaxrobust.scenarios import Store
from jaxrobust.scenarios.store import SavedScenario
from jaxrobust.ui import addresses, content, previews


class Text(BaseModel):
    yaml: str


class Save(Text):
    name: str
    description: str
    new: bool


def routes(store: Store) -> APIRouter:
    router = APIRouter(prefix="/api")

    @router.post("/preview")
    def preview(text: Text) -> Response:
        return _answer(lambda: {"histograms": [each.as_data() for each in previews.histograms(text.yaml)]})

    @router.post("/save")
    def save(asked: Save) -> Response:
        return _answer(lambda: {"saved": described(store, _save(store, asked))})

    @router.get("/versions")
    def versions(name: str) -> Response:
        return _answer(lambda: {"versions": _versions(store, name)})

    return router


def described(store: Store, saved: SavedScenario) -> dict[str, Any]:
    quoted = json.dumps(saved.id, ensure_ascii=False)  # Python and YAML both read JSON's quotes.
    word = saved.id if re.fullmatch(r"[^\W\d][\w .+()-]*:\d+", saved.id) else quoted
    usage = (
        f"jxr.evaluate(env, policy, scenario=jxr.Scenario(scenario_id={quoted}))\n"
        f"jaxrobust run study.yaml {shlex.quote(f'scenario={word}')}"
    )
    facts = {"name": saved.name, "description": saved.description, "yaml": saved.yaml, "usage": usage}
    return facts | _version(saved) | {"versions": _versions(store, saved.name)}


def _save(store: Store, asked: Save) -> SavedScenario:
    name = asked.name.strip()
    if not name:
        raise InputError("Give the scenario a name.", about="name")
    for newest in store.versions(name)[-1:]:
        # The browser asks again when an answer is lost.
        is_repeat = (newest.yaml, newest.description) == (asked.yaml, asked.description)
        if is_repeat and (not asked.new or (newest.version == 1 and asked.yaml)):
            return newest
    return store.save_scenario(name, asked.yaml, asked.description, new=asked.new)


def _versions(store: Store, name: str) -> list[dict[str, Any]]:
    """Newest first."""
    return [_version(saved) for saved in reversed(store.versions(name))]


def _version(saved: SavedScenario) -> dict[str, Any]:
    address, time = addresses.of_scenario(saved.id), content.local_time(saved.created)
    return {"id": saved.id, "version": saved.version, "address": address, "time": time}


def _answer(work: Callable[[], dict[str, Any]]) -> Response:
    try:
        answer = work()
    except DocumentError as error:
        answer = {"fault": {"text": f"Line {error.line}: {error.cause}", "line": error.line}}
    except InputError as error:
        answer = {"fault": {"text": str(error), "ofName": "name" in error.about}}
    return Response(json.dumps(answer), media_type="application/json")  # As ASCII, which any text can be.
