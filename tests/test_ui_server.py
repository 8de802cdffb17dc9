"""The running `jaxrobust ui`: its guards, and its pages in headless Chromium."""

import ast
import contextlib
import http.client
import importlib.util
import os
import queue
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import jaxrobust as jxr
from jaxrobust.cli import ui as command
from jaxrobust.cli.entries import parse_override
from jaxrobust.scenarios import Store, liveness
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


class Server:
    def __init__(self, folder):
        self.store, self.work, self.log = Store(folder / "home"), folder / "work", folder / "stderr"
        self.env = os.environ | {"JAXROBUST_HOME": str(folder / "home"), "XDG_STATE_HOME": str(folder)}
        self.work.mkdir()
        self.host = ":0"

    def start(self):
        """On the same port as before, if it has run."""
        command = [sys.executable, "-m", "jaxrobust", "ui", "--no-browser", "--port", self.host.split(":")[1]]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.work, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.address = self.process.stdout.readline().strip()
        match = re.fullmatch(r"http://(.+)(/\?token=\w{32,})", self.address)
        assert match, self.log.read_text()
        self.host = match[1]
        self.cookie = self.get(match[2], {"Cookie": ""}).getheader("Set-Cookie").split(";")[0]

    def stop(self):
        with self.process:
            self.process.terminate()
        assert self.process.returncode == 0

    def get(self, path, headers=None, method="GET"):
        with contextlib.closing(http.client.HTTPConnection(self.host, timeout=60)) as connection:
            connection.request(
                method, path, headers={"Cookie": getattr(self, "cookie", "")} | (headers or {})
            )
            response = connection.getresponse()
            response.text = response.read().decode()
            return response


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Afterwards it must stop cleanly, having met no exception and left its working folder empty."""
    server = Server(tmp_path_factory.mktemp("server"))
    try:
        server.start()
        yield server
    finally:
        server.stop()
    assert "Traceback" not in (said := server.log.read_text()), said
    assert not list(server.work.iterdir())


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


def test_nothing_answers_without_the_token(server):
    for cookie in "", server.cookie[:-1], server.cookie.split("=")[0] + "=é":
        headers = {"Cookie": cookie}
        for path in ("/", "/?token=", "/?token=%C3%A9", "/api/versions?name=a", SOCKET + "polling"):
            response = server.get(path, headers)
            assert response.status == 403 and response.getheader("Set-Cookie") is None
        assert server.get("/api/save", headers, "POST").status == 403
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
    assert "Unknown scenario" in server.get("/scenarios/..").text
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


@pytest.fixture(scope="module")
def context(browser, server):
    """One for all tests, so that scripts are fetched and compiled once."""
    context = browser.new_context(base_url=f"http://{server.host}", viewport={"width": 1200, "height": 600})
    context.set_default_timeout(PATIENCE)
    context.request.get(server.address)
    return context


@pytest.fixture
def visit(context, server):
    """Opens a tab. No tab may meet a script error, break the content policy, or ask another host."""
    faults = []

    def note(message):
        if message.type == "error" and "net::ERR_" not in message.text:  # Some tests cut the connection.
            faults.append(message.text)

    def visit(path):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note)
        page.on("request", lambda request: server.host in request.url or faults.append(request.url))
        page.goto(path)
        return page

    yield visit
    context.set_offline(False)
    for page in context.pages:
        page.evaluate("localStorage.clear()")
        page.close()
    assert not faults


def shown(page):
    """The editor's text."""
    return "\n".join(page.locator(".cm-line").all_text_contents())


def append(page, text):
    page.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+End")
    page.keyboard.type(text)


def column(table, number):
    return table.locator(f"tbody td:nth-child({number})")


def write(page, yaml):
    page.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(yaml)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).or_(
        page.get_by_role("link", name=name, exact=True)
    ).click()


def lean(observation):
    return (observation[2] + observation[3] > 0).astype(int)


def evaluate(server, scenario_id, *disturbances, **options):
    scenario = jxr.Scenario(scenario_id=scenario_id, store=server.store)
    return jxr.evaluate("CartPole-v1", lean, *disturbances, scenario=scenario, episodes=32, **options)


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
    expect(page.get_by_role("figure").locator("svg")).to_have_count(2)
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
    press(page, "CartPole-v1, lean")
    episodes, gravity = page.get_by_role("table").nth(1), result.episodes["gravity"].sort_values()
    episodes.get_by_text("gravity").click()
    expect(episodes.locator("tbody tr").first).to_contain_text(f"{gravity.iloc[0]:.6g}")
    press(page, "Next page")
    expect(episodes.locator("tbody tr").last).to_contain_text(f"{gravity.iloc[-1]:.6g}")
    press(page, "Open the report")
    expect(page.get_by_text("Under the scenario wind tunnel:2")).to_be_visible()
    expect(page.get_by_text(result.brief()["return"][0])).to_be_visible()
    expect(page.get_by_alt_text("Figure: scenario")).to_be_visible()


@contextlib.contextmanager
def stalled(server, context):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def dropped(server, context):
    context.set_offline(True)
    yield
    context.set_offline(False)


@pytest.mark.parametrize("cut", [stalled, dropped])
def test_the_store_gets_the_editors_text_though_the_connection_fails_during_typing(
    server, context, visit, expect, cut
):
    name = server.store.save_scenario(cut.__name__).name
    page = visit(f"/scenarios/{name}")
    append(page, "a: ${uniform: 1, 2}")
    page.keyboard.press("ArrowLeft")
    with cut(server, context), page.expect_request(lambda request: "250" in (request.post_data or "")):
        page.keyboard.type("50")
    press(page, "Save as a new version")
    expect(page.get_by_role("status")).to_have_text(f"Saved as {name}:2.")
    assert server.store.scenario(name).yaml == shown(page) == "a: ${uniform: 1, 250}"


def test_saved_is_said_only_of_text_that_is_in_the_store(server, context, visit, expect):
    server.store.save_scenario("slow", "a: 1")
    page = visit("/scenarios/slow")
    append(page, "2")
    with stalled(server, context):
        page.keyboard.press("ControlOrMeta+s")
        page.keyboard.type("3")
        expect(page.get_by_role("status")).to_have_text("Saving…")
    expect(page.get_by_role("heading", name="slow:2")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("Unsaved")
    assert (server.store.scenario("slow").yaml, shown(page)) == ("a: 12", "a: 123")

    # The store takes this save, and its answer is lost.
    page.route("**/api/save", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.press("ControlOrMeta+s")
    expect(page.get_by_role("status")).to_have_text("Not saved.")
    page.keyboard.press("ControlOrMeta+s")
    expect(page.get_by_role("status")).to_have_text("Saved as slow:3.")
    assert [saved.yaml for saved in server.store.versions("slow")] == ["a: 1", "a: 12", "a: 123"]


def test_text_typed_while_the_server_is_down_is_saved_after_its_restart(server, visit, expect):
    server.store.save_scenario("restarted", "a: 1")
    page, address = visit("/scenarios/restarted"), server.address
    append(page, "2")
    page.evaluate("window.wasNotReloaded = true")
    server.stop()
    try:
        page.keyboard.type("3")
        page.keyboard.press("ControlOrMeta+s")
        expect(page.get_by_role("status")).to_have_text("Not saved.")
        expect(page.get_by_text("The server does not answer")).to_be_visible()
    finally:
        server.start()
    expect(page.get_by_text("The server does not answer")).to_be_hidden()
    page.keyboard.type("4")
    page.keyboard.press("ControlOrMeta+s")
    expect(page.get_by_role("status")).to_have_text("Saved as restarted:2.")
    assert server.store.scenario("restarted").yaml == shown(page) == "a: 1234"
    assert page.evaluate("window.wasNotReloaded") and server.address != address


def test_each_tabs_draft_outlasts_a_reload_and_the_tab_itself(server, visit, expect):
    server.store.save_scenario("drafted", "a: 1")
    first = visit("/scenarios/drafted")
    append(first, "2")
    first.get_by_label("Description").fill("Half done")
    second = visit("/scenarios/drafted")
    append(second, "3")
    assert shown(second) == "a: 13"
    second.close()
    server.store.save_scenario("drafted", "b: 1")
    asked = []
    first.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    first.reload()
    expect(first.get_by_role("status")).to_have_text("Your unsaved draft was restored.")
    assert (shown(first), first.get_by_label("Description").input_value()) == ("a: 12", "Half done")
    assert asked == ["beforeunload"]

    third = visit("/scenarios/drafted")
    press(third, "unsaved changes to version 1")
    expect(third.locator(".cm-content")).to_have_text("a: 13")
    press(third, "Discard changes")
    expect(third.locator(".cm-content")).to_have_text("a: 1")
    assert third.evaluate("Object.values(localStorage).map((draft) => JSON.parse(draft).yaml)") == ["a: 12"]


def test_a_tab_learns_of_a_newer_version_and_two_saves_lose_nothing(server, visit, expect):
    server.store.save_scenario("joint", "# Saved on Windows 🎲\r\na: 1\r\nb: 2")
    first, second = visit("/scenarios/joint"), visit("/scenarios/joint")
    append(first, "3")
    append(second, "4")
    first.keyboard.press("ControlOrMeta+s")
    expect(second.get_by_text("The newest version is 2.")).to_be_visible()
    second.keyboard.press("ControlOrMeta+s")
    expect(second.get_by_text("Version 2 was saved while you edited")).to_be_visible()
    texts = [saved.yaml for saved in server.store.versions("joint")[1:]]
    assert texts == [f"# Saved on Windows 🎲\na: 1\nb: 2{digit}" for digit in "34"]


def test_the_keyboard_is_enough_and_old_errors_clear(server, visit, expect):
    server.store.save_scenario("taken")
    page = visit("/new")
    name = page.get_by_label("Name")
    for typed, cause in {"": "Give the scenario a name", "v:2": "its version", "taken": "already"}.items():
        name.fill(typed)
        name.press("ControlOrMeta+s")
        expect(page.get_by_text(cause)).to_be_visible()
    name.fill("keys")
    expect(page.get_by_text("already")).to_be_hidden()
    for yaml, cause in {
        "a: 1\n  b: 2": "Line 2: This line is indented further",
        "a:1\nb: 2": "Line 1: A space is missing after the colon",
        "a: ${normal: 0, 1}": "Did you mean 'gaussian'",
        "a: {uniform: 0, 1}": "The $ is missing",
    }.items():
        write(page, yaml)
        page.keyboard.press("ControlOrMeta+s")
        expect(page.get_by_role("alert")).to_have_text([re.compile(re.escape(cause))])
    write(page, "a: 1")
    expect(page.get_by_role("alert").or_(page.get_by_text("Not saved"))).to_have_count(0)
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Add scenario")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("By keys")
    page.keyboard.press("ControlOrMeta+s")
    expect(page.get_by_role("heading", name="keys:1")).to_be_visible()
    assert server.store.scenario("keys")[2:4] == ("By keys", "a: 1")


def test_a_text_too_large_for_the_store_is_refused_by_name(server, visit, expect):
    server.store.save_scenario("huge")
    page = visit("/scenarios/huge")
    page.locator(".cm-content").evaluate("""(editor) => {
      const clipboardData = new DataTransfer();
      clipboardData.setData("text/plain", `#${"x".repeat(99)}\\n`.repeat(11000));
      editor.dispatchEvent(new ClipboardEvent("paste", {clipboardData, bubbles: true, cancelable: true}));
    }""")
    press(page, "Save as a new version")
    expect(page.get_by_role("status")).to_have_text("Not saved.")
    expect(page.get_by_text("larger than the limit").first).to_be_visible()
    assert server.store.scenario("huge").version == 1


def test_previews_keep_their_page_and_show_whole_names_and_log_axes(server, visit, expect):
    name = "polished concrete after a night of rain"
    lines = [f"x{n}: ${{uniform: 0, 1}}" for n in range(8)]
    lines += ["mass: ${log_uniform: 0.001, 1}", f"floor: ${{categorical: [{name}, ice]}}"]
    server.store.save_scenario("many", "\n".join(lines))
    page = visit("/scenarios/many")
    page.set_viewport_size({"width": 390, "height": 600})
    page.get_by_role("button", name="2").click()
    write(page, "\n".join(lines).replace("ice", "snow"))
    mass, floor = page.get_by_role("figure").nth(0), page.get_by_role("figure").nth(1)
    expect(floor).to_contain_text("snow")
    expect(mass.locator(".tick")).to_have_text(["0.001", "0.01", "0.1", "1"])
    assert floor.get_by_text(name).evaluate("(label) => label.scrollWidth <= label.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_name_is_ordinary_text(server, visit, expect):
    name = '../Newton\'s "wind": 10% < 5 m/s? #1 %41 🚀 हिन्दी'
    page = visit("/new")
    page.get_by_label("Name").fill(name)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name=f"{name}:1")).to_be_visible()
    page.goto("/?scenarios-search=newton")
    press(page, name)
    expect(page.get_by_role("heading", name=f"{name}:1")).to_be_visible()
    python, shell = page.get_by_text("jxr.evaluate(").inner_text().split("\n")
    assert ast.literal_eval(python.partition("scenario_id=")[2][:-2]) == f"{name}:1"
    assert parse_override(shlex.split(shell)[-1])[1].value == f"{name}:1"


def test_the_list_is_searched_and_sorted_without_case_or_accents_and_back_returns_to_it(
    server, visit, expect
):
    names = ["apple", "Banana", "Étang", "fog", *(f"Zone {n}" for n in range(36))]
    for name in reversed(names):
        server.store.save_scenario(name, description="Forêt")
    page = visit("/")
    page.get_by_label("Search").fill("FORET")
    expect(column(page, 1)).to_have_text(names[:20])
    page.get_by_role("columnheader", name="name").click()
    page.get_by_role("columnheader", name="name").click()
    expect(column(page, 1)).to_have_text(names[::-1][:20])
    press(page, "Next page")
    page.wait_for_url(re.compile("page=2"))
    link = page.get_by_role("link", name="apple")
    link.scroll_into_view_if_needed()
    link.click()
    expect(page.get_by_role("heading", name="apple:1")).to_be_visible()
    page.go_back()
    expect(column(page, 1)).to_have_text(names[::-1][20:])
    expect(page.get_by_label("Search")).to_have_value("FORET")
    expect(link).to_be_in_viewport()


def test_the_printed_address_lets_a_browser_in_and_no_other_does(browser, server, expect, monkeypatch):
    opened = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened.put)
    with browser.new_context() as stranger, command._opened(server.address):
        page, file = stranger.new_page(), opened.get(timeout=60)
        assert page.goto(f"http://{server.host}/").status == 403
        assert "token" not in file  # Other users can read the browser's arguments.
        page.goto(file, wait_until="commit")
        expect(page.get_by_role("heading", name="Scenarios")).to_be_visible()
        assert page.goto(f"http://{server.host}/runs").status == 200
        page.goto(server.address)
        expect(page).to_have_url(f"http://{server.host}/")


def test_users_text_stays_text(server, visit, expect):
    text = "</script><b id=made>{{ 7 * 7 }} `*x*`</b>"
    yaml = f'"{text}": 1\nfloor: ${{categorical: ["<b id=made>", b]}}'
    server.store.save_scenario("marked", yaml, text)
    with jxr.init(text, text, description=text, scenario_id="marked", store=server.store) as run:
        run.create_episode().log({text: text})
        run.log({text: text})
    page = visit("about:blank")
    for path in (
        "/?scenarios-search=marked",
        "/scenarios/marked",
        f"/runs/{run.id}/episodes/0",
        "/runs",
        f"/runs/{run.id}",
    ):
        page.goto(path)
        expect(page.get_by_text(text).first).to_be_visible()
        expect(page.locator("#made")).to_have_count(0)


def test_runs_are_told_apart_sorted_by_their_numbers_and_deleted(server, visit, expect, monkeypatch):
    server.store.save_scenario("noisy", "gravity: ${uniform: 8, 12}")
    result = evaluate(server, "noisy", [jxr.ObservationNoise(std) for std in (0.2, 1)])
    evaluate(server, "noisy")
    monkeypatch.setattr(history, "MOST_COPIED_BYTES", 100)
    evaluate(server, "noisy")
    too_large, removed, swept = server.store.runs("noisy")
    shutil.rmtree(removed.folder)
    assert "only its settings were kept" in server.get(f"/runs/{too_large.id}").text
    assert "There is no saved result" in server.get(f"/runs/{removed.id}").text

    page = visit(f"/runs/{swept.id}")
    summary, returns = page.get_by_role("table").first, result.brief()["return"]
    ordered = list(returns[result.summary["mean_return"].to_numpy().argsort()])
    assert ordered != sorted(ordered)
    summary.get_by_role("columnheader", name="return").click()
    expect(column(summary, 3)).to_have_text(ordered)

    page.goto("/runs?scenario=noisy")
    rows = page.locator("tbody tr")
    expect(rows).to_contain_text(["Only its settings were kept", "Its folder is gone", ordered[0]])
    expect(rows.last).to_contain_text("ObservationNoise(std=1")
    expect(page.get_by_role("link", name="Report")).to_have_count(1)
    for answer in "Cancel", "Delete":
        assert Path(swept.folder).exists()
        press(rows.last, "Delete")
        press(page.get_by_role("dialog"), answer)
        expect(page.get_by_role("dialog")).to_have_count(0)
    expect(rows).to_have_count(2)
    assert not Path(swept.folder).exists()
    page.get_by_label("Search").fill("gone")
    expect(rows).to_have_count(1)
    press(page, "Delete all that are listed")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    assert server.store.runs("noisy") == [too_large]


def test_an_interrupted_run_says_so_and_shows_its_logs_in_full(server, visit, expect):
    losses, image = [1 / n for n in range(1, 200)], [[n / 7] * 20 for n in range(20)]
    with jxr.init(name="cut short", id="../a/b", store=server.store) as run:
        for loss in losses:
            run.log({"loss": loss})
        with run.create_episode() as episode:
            episode.log({"steps": 12345678.125, "image": image})
            episode.log({"steps": 23456789.25})
        liveness.release(server.store.folder, run.id)  # As the system does when a process goes.
        page = visit("/runs?runs-search=cut+short")
        expect(column(page, 5)).to_have_text(["interrupted"])
    press(page, "cut short")
    expect(page.get_by_text(", ".join(map(str, losses)))).to_be_visible()
    press(page, "Show all")
    expect(page.get_by_role("dialog")).to_contain_text(str(image))
    press(page, "Close")
    press(page, "0")
    expect(page.get_by_text("12345678.125, 23456789.25")).to_be_visible()
    page.go_back()
    press(page, "Delete this run")
    press(page.get_by_role("dialog"), "Delete")
    page.wait_for_url("**/runs")
    assert run.id not in [each.id for each in server.store.runs()]
