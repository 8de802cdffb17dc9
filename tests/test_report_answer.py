"""How an audit's report opens: the weakest points in words, and their failing episodes."""

import base64
import html
import re
import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest
from reports import audit_of, fault, thermostat_audit

import jaxrobust as jxr
from jaxrobust import cli
from jaxrobust.results import findings, report


@pytest.fixture(autouse=True)
def _no_other_figures(monkeypatch):
    monkeypatch.setattr(report, "pictures_of", lambda result: {})


def page_of(result, folder, **options):
    return jxr.write_report(result, folder / "report.html", **options).read_text("utf-8")


def lines_of(page):
    return [html.unescape(line) for line in re.findall("<pre><code>(.*?)</code>", page)]


def own(value, own_unit="", **columns):
    return {
        "own_value": value,
        "own_unit": own_unit,
        "in_own_units": f"{value} {own_unit}".strip(),
        **columns,
    }


@pytest.mark.parametrize(
    ("row", "heading", "words"),
    [
        (
            fault("leg_mass down", 0.25, **own(3, "kg"), unit="below nominal"),
            "Lower leg mass",
            "from 4 kg to 3 kg",
        ),
        (
            fault("count up", 2, **own(12, whole=True)),
            "Higher count",
            "rises from 10 to 12 (2 above nominal)",
        ),
        (fault("ActionGain up", 0.0004, **own(1.0004, "×")), "Actions that are scaled up", "to 1.0004× ("),
        (fault("ActionDelay", 1, **own(8, "ms", whole=True), unit="steps"), "Late actions", "8 ms (1 step)"),
        (fault("hip_force_x shove down", 0.1, **own(-15, "N"), unit="w"), "A shove on the hip", "x of -15 N"),
        (fault("StateNoise", 0.5, unit="of it"), "Random pushes to the state", "50% of it (0.5 to 2 on v)"),
        (
            fault("ObservationNoise", 0.1, **own(0.03, channel=2, channel_name="knee"), unit="of it"),
            "Noisy observations",
            "standard deviation of 10% of it (0.03 on knee)",
        ),
        (fault("floor up", 0.5, **own(-3)), "Lower floor", "falls from -2 to -3"),
        (fault("Action{x} up", 0.1), "Higher Action{x}", "when Action{x} is 10% above nominal"),
    ],
)
def test_a_weak_point_is_said_in_words_and_real_units(row, heading, words):
    found = findings.finding(row, audit_of(row).scales)
    assert found.heading == heading and words in found.sentence


def test_an_interval_is_in_real_units_and_says_when_it_is_open():
    def remark(**ends):
        return findings.finding(fault("g up", 0.1, **own(11), **ends), pd.DataFrame()).remarks[0]

    assert remark().endswith("from 10.5 to 12.")
    assert "is open" in remark(breaking_point_high=np.nan)
    assert "is open: it is broken at 12," in remark(breaking_point_low=np.nan)


def test_the_answer_comes_first_and_no_curve_is_cut(tmp_path):
    names = ["<b>a</b> up", *(f"p{n} up" for n in range(59))]
    page = page_of(audit_of(*(fault(x, 0.1 + n / 100) for n, x in enumerate(names)), strengths=12), tmp_path)
    assert re.findall("<h4>(.*)</h4>", page) == [
        "1. Higher &lt;b&gt;a&lt;/b&gt;",
        "2. Higher p0",
        "3. Higher p1",
    ]
    assert (
        page.index("under 60 of the 60") < page.index("<h4>") < page.index("<table") < page.index("by size")
    )
    curves = re.findall(r"<td>([^<]* up)</td></tr>", page.partition("<summary>Curves")[2])
    assert curves == [html.escape(name) for name in names for _ in range(12)]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (fault("a up", np.nan, rank=None, status="no crossing"), "No fault was found to break"),
        (fault("a up", 0, status="broken from the start"), "broken with no disturbance at all"),
    ],
)
def test_an_audit_with_no_weakest_point_says_why(row, words, tmp_path):
    page = page_of(audit_of(row), tmp_path)
    assert words in page and "<h4>" not in page


@pytest.mark.slow
def test_each_line_replays_its_episode_from_the_reports_folder(tmp_path, monkeypatch):
    audit = jxr.load(thermostat_audit().save(tmp_path / 'the "audit"'))
    page = page_of(audit, tmp_path, videos=False)
    monkeypatch.chdir(tmp_path)
    replays = [eval(line) for line in lines_of(page)]
    assert [each.episode_return for each in replays] == list(audit.examples["episode_return"])
    assert len(replays) == 3 and str(tmp_path) not in page and "<video" not in page
    shutil.rmtree(audit.folder)
    assert lines_of(page_of(audit, tmp_path, videos=False))[0].startswith("jxr.replay(result, ")


@pytest.mark.slow
def test_a_report_is_written_when_nothing_can_be_filmed(tmp_path, monkeypatch):
    def refuse(*_):
        raise jxr.InputError("No OpenGL.")

    monkeypatch.setattr("jaxrobust.studies.report.replay", refuse)
    page = page_of(thermostat_audit(), tmp_path)
    assert page.count("There is no video. No OpenGL.") == len(lines_of(page)) == 3


class Drawn(gymnasium.Env):
    """Each step costs the distance between the action and a number that the observation shows."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.goal, {}

    def step(self, action):
        return self.goal, -abs(action - self.goal).item(), False, False, {}

    def render(self):
        return np.full((16, 16, 3), 90, np.uint8)


@pytest.mark.slow
def test_an_environment_that_no_folder_can_hold_is_filmed_and_has_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrobust.studies.report.find_spec", lambda name: None)  # So without ffmpeg.
    names = {"jxr": jxr, "env": Drawn(), "policy": lambda seen: seen}
    options = {"include": ["ObservationNoise", "ActionBias"], "horizon": 4, "seed": 3, "progress": False}
    audit = jxr.audit(names["env"], names["policy"], episodes=8, out=tmp_path, **options)
    page = page_of(audit, tmp_path)
    films = re.findall('src="data:image/gif;base64,(.*?)"', page)
    assert [base64.b64decode(film)[:3] for film in films] == [b"GIF"] * 3
    returns = [eval(line, names).episode_return for line in lines_of(page)]
    assert returns == pytest.approx(list(audit.examples["episode_return"]), rel=1e-6)


@pytest.mark.parametrize(
    ("policy", "name"), [("/home/me/ppo/", "ppo"), ("~/a/b.py:act", "b.py:act"), ("/home/me/ppo/x/..", "ppo")]
)
def test_the_title_names_no_folder(policy, name, monkeypatch, capsys):
    monkeypatch.setattr("jaxrobust.cli.audit.start_jax", lambda: None)
    monkeypatch.setattr("jaxrobust.cli.execution.execute", lambda study, *_: print(study.data["title"]) or 0)
    assert cli.main(["audit", policy, "--env", "Thermostat-v0"]) == 0
    assert capsys.readouterr().out == f"Audit of {name}\n"
