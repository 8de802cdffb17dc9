import functools
import os
import sys
from pathlib import Path

import numpy as np
import pytest

os.environ["MPLBACKEND"] = "Agg"  # For child processes too.

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party agents and reference files that lies beside the checkout."""
    if not (SHARED / "agents").is_dir():
        pytest.skip("needs the trained agents in ../shared, which are not part of this repository")
    return SHARED


@pytest.fixture(autouse=True)
def _own_store_and_figures(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("JAXROBUST_HOME", str(tmp_path_factory.mktemp("home")))
    # A command would turn JAX's cache on for every later test, and each write to it scans its folder.
    monkeypatch.setattr("jaxrobust.cli.console._keep_compilations", lambda: None)
    yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")


@pytest.fixture
def rng():
    """Each test has its own, so that its draws do not depend on which tests ran before."""
    return np.random.default_rng(0)


@pytest.fixture
def compilations():
    """A list that grows whenever XLA compiles."""
    import jax.monitoring

    from jaxrobust.engine import compiled

    compiled._compile.cache_clear()  # Else the count would depend on which tests ran before.
    events = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def laid_out(monkeypatch):
    """A function that makes every later job take the given `Tiling`."""
    return lambda shape: monkeypatch.setattr("jaxrobust.engine.compiled.choose_tiling", lambda *_: shape)


@pytest.fixture(params=["cpu", pytest.param("accelerator", marks=pytest.mark.slow)])
def either_shape(request, monkeypatch):
    """Runs a test with programs laid out for a CPU, and again as an accelerator would get them."""
    monkeypatch.setenv("JAXROBUST_SHAPE", request.param)


@functools.cache
def _needs_an_extra(path):
    return "importorskip" in path.read_text("utf-8")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if _needs_an_extra(item.path):
            item.add_marker("peer")
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]
