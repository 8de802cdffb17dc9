"""The running `jaxrobust ui`: its guards, and its pages in headless Chromium."""

import contextlib
import http.client
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
from typing import NamedTuple

import pytest

import jaxrobust as jxr
from jaxrobust.scenarios import Store
from jaxrobust.studies.machinery import history

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("nicegui"), reason="needs the ui extra"),
]

SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport="
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "A" * 22 + "==",
}
PATIENCE = 60_000  # Milliseconds.


class Server(NamedTuple):
    host: str
    store: Store

    def get(self, path, headers=None):
        with contextlib.closing(http.client.HTTPConnection(self.host, timeout=60)) as connection:
            connection.request("GET", path, headers=headers or {})
            response = connection.getresponse()
            response.text = response.read().decode()
            return response


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Afterwards it must stop cleanly, having met no exception and written nothing outside the store."""
    home, work, logs = (tmp_path_factory.mktemp(name) for name in ("home", "work", "logs"))
    command = [sys.executable, "-m", "jaxrobust", "ui", "--port", "0", "--no-browser"]
    env = os.environ | {"JAXROBUST_HOME": str(home)}
    with (
        (logs / "stderr").open("w") as log,
        subprocess.Popen(
            command, cwd=work, env=env, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process,
    ):
        try:
            host = process.stdout.readline().strip().removeprefix("http://")
            assert host, (logs / "stderr").read_text()
            yield Server(host, Store(home))
        finally:
            process.send_signal(signal.SIGTERM)
    assert "Traceback" not in (said := (logs / "stderr").read_text()), said
    assert process.returncode == 0 and not list(work.iterdir())


def test_it_listens_on_loopback_and_answers_its_own_pages(server):
    assert re.fullmatch(r"127\.0\.0\.1:\d+", server.host)  # The command prints what its socket is bound to.
    for host in (server.host, "localhost:9000"):
        own = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert server.get("/", own).status == 200
        assert server.get(SOCKET + "polling", own).status == 200
        assert server.get(SOCKET + "websocket", own | UPGRADE).status == 101


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example"},
        {"Host": "127.0.0.1.other.example:80"},
        {"Host": ""},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_other_sites_and_host_names_are_refused(server, headers):
    for path in ("/", "/runs/any/report", "/favicon.ico", SOCKET + "polling"):
        assert server.get(path, headers).status == 403
    assert server.get(SOCKET + "websocket", headers | UPGRADE).status == 403


def test_pages_cannot_be_framed_or_load_from_elsewhere(server):
    policy = server.get("/").getheader("Content-Security-Policy")
    assert "frame-ancestors 'none'" in policy and "default-src 'self'" in policy
    assert server.get("/docs").status == 404


def test_addresses_reach_nothing_outside_the_store(server, tmp_path):
    (tmp_path / "own.yaml").write_text("private: 1")
    path = str(tmp_path / "own.yaml").replace("/", "%2F")
    for address in (f"/scenarios/{path}", f"/runs?scenario={path}", f"/runs/{path}/report"):
        assert "private" not in server.get(address).text
    assert "is not a scenario name" in server.get("/scenarios/..").text
    response = server.get("/runs/%3Cb%3E/report")
    assert response.status == 404 and response.getheader("Content-Type").startswith("text/plain")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright")
    path = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    playwright.expect.set_options(timeout=PATIENCE)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def expect(browser):
    return sys.modules["playwright.sync_api"].expect


@pytest.fixture
def visit(browser, server):
    """Opens a tab. No tab may meet a script error, break the content policy, or ask another host."""
    context, faults = browser.new_context(base_url=f"http://{server.host}"), []
    context.set_default_timeout(PATIENCE)
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("console", lambda message: message.type == "error" and faults.append(message.text))
    context.on("request", lambda request: server.host in request.url or faults.append(request.url))

    def visit(path):
        page = context.new_page()
        page.goto(path)
        return page

    yield visit
    context.close()
    assert not faults


def write(page, yaml):
    page.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(yaml)


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name, exact=True)).click()


def evaluate(server, scenario_id):
    scenario = jxr.Scenario(scenario_id=scenario_id, store=server.store)
    return jxr.evaluate("CartPole-v1", lambda x: (x[2] > 0).astype(int), scenario=scenario, episodes=32)


def test_from_a_new_scenario_to_the_report_of_a_run(server, visit, expect):
    first, second = "gravity: ${uniform: 8, 12}", "gravity: ${uniform: 8, 12}\nlength: ${uniform: 0.4, 0.6}"
    page = visit("/")
    press(page, "New scenario")
    page.get_by_label("Name").fill("wind tunnel")
    page.get_by_label("Description").fill("A first try")
    write(page, first)
    press(page, "Add scenario")
    expect(page.get_by_role("heading", name="wind tunnel:1")).to_be_visible()
    expect(page.get_by_role("figure")).to_have_count(1)

    write(page, second.replace("0.4, 0.6", "0.6, 0.4"))
    expect(page.get_by_text(re.compile("Line 2: length: The bounds are reversed"))).to_be_visible()
    expect(page.locator(".cm-line.faulty")).to_contain_text("length")
    press(page, "Save as a new version")
    expect(page.get_by_text("Not saved.")).to_be_visible()

    write(page, second)
    expect(page.get_by_role("figure").locator("canvas")).to_have_count(2)
    expect(page.locator(".cm-line.faulty")).to_have_count(0)
    press(page, "Save as a new version")
    expect(page.get_by_role("heading", name="wind tunnel:2")).to_be_visible()
    saved = [(each.description, each.yaml) for each in server.store.versions("wind tunnel")]
    assert saved == [("A first try", first), ("A first try", second)]

    page.get_by_text("Versions", exact=True).click()
    page.get_by_text(re.compile("Version 1,")).click()
    expect(page.locator(".cm-content")).to_have_text(first)

    result = evaluate(server, "wind tunnel:2")
    jxr.init(name="under the first", scenario_id="wind tunnel:1", store=server.store).finish()
    press(page, "Runs")
    expect(page.get_by_text("under the first")).to_be_visible()
    page.get_by_role("combobox").click()
    page.get_by_role("option", name="wind tunnel:2").click()
    page.wait_for_url(re.compile("scenario="))
    press(page, "CartPole-v1")
    episodes, gravity = page.get_by_role("table").nth(1), result.episodes["gravity"].sort_values()
    episodes.get_by_text("gravity").click()
    expect(episodes.locator("tbody tr").first).to_contain_text(f"{gravity.iloc[0]:.6g}")
    press(page, "Next page")
    expect(episodes.locator("tbody tr").last).to_contain_text(f"{gravity.iloc[-1]:.6g}")
    press(page, "Open the report")
    expect(page.get_by_text("Under the scenario wind tunnel:2")).to_be_visible()
    expect(page.get_by_text(result.brief()["return"][0])).to_be_visible()
    expect(page.get_by_alt_text("Figure: scenario")).to_be_visible()


def test_two_people_saving_at_once_lose_nothing(server, visit, expect):
    server.store.save_scenario("joint", "# Saved on Windows 🎲\r\na: 1\r\nb: 2")
    pages = [visit("/scenarios/joint"), visit("/scenarios/joint")]
    for page, digit in zip(pages, "34", strict=True):
        page.locator(".cm-content").click()
        page.keyboard.press("ControlOrMeta+End")
        page.keyboard.type(digit)
    for version, page in enumerate(pages, 2):
        page.keyboard.press("ControlOrMeta+s")
        expect(page.get_by_role("heading", name=f"joint:{version}")).to_be_visible()
    expect(pages[1].get_by_text("Version 2 was saved while you edited")).to_be_visible()
    texts = [saved.yaml for saved in server.store.versions("joint")[1:]]
    assert texts == [f"# Saved on Windows 🎲\na: 1\nb: 2{digit}" for digit in "34"]


def test_bad_names_and_huge_pastes_are_refused_and_leaving_asks_first(server, visit, expect):
    server.store.save_scenario("taken")
    page = visit("/new")
    write(page, "a: 1")
    for name, cause in {
        "": "Give the scenario a name",
        "../up": "not a scenario name",
        "taken": "already",
    }.items():
        page.get_by_label("Name").fill(name)
        press(page, "Add scenario")
        expect(page.get_by_text(cause)).to_be_visible()
    page.locator(".cm-content").evaluate("""(editor) => {
      const clipboardData = new DataTransfer();
      clipboardData.setData("text/plain", "x".repeat(2e6));
      editor.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true, cancelable: true}));
    }""")
    expect(page.get_by_text("That was not pasted")).to_be_visible()
    expect(page.locator(".cm-content")).to_have_text("a: 1")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.accept()


def test_users_text_stays_text(server, visit, expect):
    text = "</script><b id=made>{{ 7 * 7 }} `*x*`</b>"
    yaml = f'"{text}": 1\nfloor: ${{categorical: ["<b id=made>", b]}}'
    server.store.save_scenario("marked", yaml, text)
    with jxr.init(text, text, description=text, scenario_id="marked", store=server.store) as run:
        run.create_episode().log({text: text})
        run.log({text: text})
    for path in ("/", "/scenarios/marked", "/runs", f"/runs/{run.id}"):
        page = visit(path)
        expect(page.get_by_text(text).first).to_be_visible()
        expect(page.locator("#made")).to_have_count(0)


def test_a_run_without_its_result_says_why(server, visit, expect, monkeypatch):
    server.store.save_scenario("large", "gravity: ${uniform: 8, 12}")
    evaluate(server, "large")
    monkeypatch.setattr(history, "MOST_COPIED_BYTES", 100)
    evaluate(server, "large")
    too_large, removed = server.store.runs("large")
    shutil.rmtree(removed.folder)
    expect(visit(f"/runs/{too_large.id}").get_by_text("only its settings were kept")).to_be_visible()
    expect(visit(f"/runs/{removed.id}").get_by_text("There is no saved result")).to_be_visible()
