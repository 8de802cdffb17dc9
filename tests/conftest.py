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


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption(
        "--passed", type=Path, help="a file that lists tests as they pass; those are not run again"
    )


def pytest_configure(config):
    if (path := config.getoption("--passed")) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Passed(path))


class _Passed:
    def __init__(self, path):
        self.path = path
        path.touch()

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and report.passed:
            with self.path.open("a", encoding="utf-8") as file:
                print(report.nodeid, file=file)


def pytest_collection_modifyitems(config, items):
    passed = set(path.read_text("utf-8").splitlines()) if (path := config.getoption("--passed")) else set()

    def is_wanted(item):
        return item.nodeid not in passed and (config.getoption("--slow") or "slow" not in item.keywords)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)
