"""A report opened as a file, in Chromium and in Firefox."""

import contextlib
import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from reports import evaluation, thermostat_audit

import jaxrobust as jxr

pytestmark = pytest.mark.slow

MARKUP = "<script>document.title='ran'</script>"
HEIGHT, PATIENCE = 900, 60  # Pixels, and seconds.
SEEN = """(async () => {
    const all = selector => [...document.querySelectorAll(selector)];
    const until = (target, event, done) => done || new Promise(go => target.addEventListener(event, go));
    await Promise.all(all("video").map(video => until(video, "loadeddata", video.readyState >= 2)));
    await Promise.all(all("img").map(image => image.decode()));
    all("details").forEach(each => each.open = true);
    const box = each => each.getBoundingClientRect(), root = document.documentElement;
    const outside = each => box(each).left < 0 || box(each).right > root.clientWidth;
    return JSON.stringify({
        title: document.title,
        width: innerWidth,
        overflow: root.scrollWidth - root.clientWidth,
        outside: all("table[id] td, .point *, picture img").filter(outside).map(each => each.textContent),
        scrolled: all("section > .scroll").filter(each => each.scrollWidth > each.clientWidth).length,
        points: all(".point").map(each => [box(each).top, each.querySelector("video").duration]),
        table: box(all("table")[0]).top,
        scales: all("img").map(image => box(image).width / image.naturalWidth),
        hasHeadings: box(all("thead")[0]).height > 0,
        label: getComputedStyle(all("table[id] td")[1], "::before").content,
        fetched: performance.getEntriesByType("resource").filter(each => !/^data:/.test(each.name)).length,
    });
})()"""


@contextlib.contextmanager
def chromium(_):
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    path = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=path, args=["--disable-gpu"]).new_page()

        def visit(address, width):
            page.set_viewport_size({"width": width, "height": HEIGHT})
            page.goto(address)
            return page.evaluate(SEEN)

        yield visit


@contextlib.contextmanager
def firefox(profile):
    """Playwright drives only its own build, so this speaks WebDriver BiDi."""
    client = pytest.importorskip("websockets.sync.client", reason="needs websockets")
    path = shutil.which("firefox-esr") or pytest.skip("needs firefox-esr on the PATH")
    offline = 'user_pref("network.dns.disabled", true);\nuser_pref("network.proxy.type", 0);\n'
    (profile / "user.js").write_text(offline)  # Or it would look for updates of its settings.
    command = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(process.terminate)
        own = next(found[0] for line in process.stderr if (found := re.search(r"ws://\S+", line)))
        socket, numbers = stack.enter_context(client.connect(f"{own}/session", proxy=None)), itertools.count()

        def ask(method, **params):
            socket.send(json.dumps({"id": next(numbers), "method": method, "params": params}))
            answer = json.loads(socket.recv(PATIENCE))
            assert answer["type"] == "success", answer
            return answer["result"]

        ask("session.new", capabilities={})
        tab = {"context": ask("browsingContext.create", type="tab")["context"]}

        def visit(address, width):
            ask("browsingContext.setViewport", **tab, viewport={"width": width, "height": HEIGHT})
            ask("browsingContext.navigate", **tab, url=address, wait="complete")
            return ask("script.evaluate", expression=SEEN, target=tab, awaitPromise=True)["result"]["value"]

        yield visit


@pytest.fixture(scope="module", params=[chromium, firefox])
def visit(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a report with nothing else in its folder."""
    pytest.importorskip("imageio_ffmpeg", reason="needs the render extra")
    names = [f"ObservationDelay(steps={n}) + ObservationNoise(std=0.4)" for n in range(8)]
    table = evaluation({(MARKUP, name): [0, 1, np.nan] for name in [*names, "x" * 200]})
    results, path = {"audit": thermostat_audit(), MARKUP: table}, tmp_path_factory.mktemp("alone") / "r.html"
    return jxr.write_report(results, path, title=MARKUP).as_uri()


@pytest.mark.parametrize("width", [390, 600, 1200])
def test_the_answer_is_on_the_first_screen_and_everything_can_be_read(visit, address, width):
    seen = json.loads(visit(address, width))
    assert (seen["title"], seen["width"], seen["fetched"]) == (MARKUP, width, 0)
    tops, seconds = zip(*seen["points"], strict=True)
    assert len(tops) == 3 and tops[0] < HEIGHT / 2 and max(tops) < seen["table"] and min(seconds) > 0.5
    assert (seen["overflow"], seen["outside"], seen["scrolled"]) == (0, [], 0)
    # A figure's smallest text has 8.33 points, at 144 pixels to the inch.
    assert min(seen["scales"]) * 8.33 * 144 / 72 > 9
    assert seen["hasHeadings"] == (width == 1200) == (seen["label"] == "none")
