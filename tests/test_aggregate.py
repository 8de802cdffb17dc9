"""`aggregate` against figures worked out by hand, and tables for papers."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from formulas import Formula
from scipy import stats

import jaxrobust as jxr
from jaxrobust import cli
from jaxrobust.results import aggregates

AWKWARD = r"a_b & 100% {$x^2$} #1 ~\ [z] <b>|* τ"
# Each seed's nominal return. A fault takes a tenth of it, or half.
RETURNS = {
    "first": {"ppo": [10, 20, 30, 120], AWKWARD: [20, 20, 40, 50]},
    "second": {"ppo": [4, 6, 8, 10], AWKWARD: [1, 2, 3, 4]},
}
REFERENCES = {"first": (0, 100), "second": (0, 10)}


def results(sign=1, **options):
    env = Formula(lambda p, action, _: sign * action * (1 - p.a))
    policy = jxr.Policy(lambda level, observation, key: observation + level, None)
    faults = jxr.sweep(jxr.ParameterChange, a=[0.1, 0.5])
    agents = {
        task: {name: [policy.replace(params=np.float32(x)) for x in seeds] for name, seeds in own.items()}
        for task, own in RETURNS.items()
    }
    return {task: jxr.evaluate(env, own, faults, episodes=2, **options) for task, own in agents.items()}


@pytest.fixture(scope="module")
def table():
    return jxr.aggregate(results(), REFERENCES)


def test_its_figures_are_those_of_the_definitions(table):
    # ppo's nominal scores are .1, .2, .3, 1.2 and .4, .6, .8, 1.
    rows = table.summary.set_index(["condition", "policy"])
    figures = rows.loc[("nominal", "ppo"), ["iqm", "mean", "median", "optimality_gap"]]
    assert figures.tolist() == pytest.approx([2.1 / 4, 4.6 / 8, 4.6 / 8, 1 - 4.4 / 8])
    assert rows["iqm"].xs("ppo", level=1).tolist() == pytest.approx([0.525, 0.7 * 0.525, 0.5 * 0.525])
    better = table.improvements.query("condition == 'nominal' and policy == 'ppo'")["probability"].item()
    assert better == pytest.approx((7 / 16 + 15.5 / 16) / 2)
    profile = table.profiles.query("condition == 'nominal' and policy == 'ppo'")
    assert np.interp(0.5, profile["threshold"], profile["share"]) == 0.5


def test_its_bootstrap_draws_seeds_within_each_task(table):
    first, second = (np.array(RETURNS[task]["ppo"]) / REFERENCES[task][1] for task in RETURNS)
    every = np.indices([4] * 8).reshape(8, -1)
    means = (first[every[:4]].sum(0) + second[every[4:]].sum(0)) / 8
    ends = table.summary.iloc[0][["mean_low", "mean_high"]]
    freedom = 3 * (first.var() + second.var()) ** 2 / (first.var() ** 2 + second.var() ** 2)
    widening = np.sqrt(4 / 3) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)
    narrow = means.mean() + (ends.to_numpy(float) - means.mean()) / widening
    assert narrow == pytest.approx(np.quantile(means, [0.025, 0.975]), abs=0.02)


@pytest.mark.parametrize(("seeds", "spreads"), [(2, [1]), (3, [1]), (3, [1, 1, 3]), (5, [1, 2, 1, 1])])
def test_its_intervals_cover_with_few_seeds(rng, seeds, spreads):
    runs = rng.normal(size=(400, seeds, len(spreads))) * spreads
    intervals = [aggregates.bootstrapped(aggregates.FIGURES["mean"], 0, scores) for scores in runs]
    assert 0.91 < np.mean([low <= 0 <= high for _, low, high in intervals]) < 0.99


def test_costs_score_as_their_returns_would(table):
    costs = jxr.aggregate(results(-1, worse="higher"), {task: (a, -b) for task, (a, b) in REFERENCES.items()})
    pd.testing.assert_frame_equal(costs.summary, table.summary)


@pytest.mark.slow
def test_by_default_random_actions_score_0_and_the_best_policy_1(tmp_path):
    env = jxr.make("Thermostat-v0")[0]
    agents = {"good": jxr.agents.bang_bang(env), "late": lambda seen: (seen[0] < 0.3).astype(int)}
    result = jxr.evaluate(env, agents, jxr.RandomAction(1.0), episodes=256, params={"tau": 3})
    for each in result, jxr.load(result.save(tmp_path)):
        scores = jxr.aggregate({"room": each}).scores.set_index("policy")
        assert scores["nominal"]["good"] == 1 and scores["worst"].tolist() == pytest.approx([0, 0], abs=1e-4)


def test_it_saves_and_plots(table, tmp_path):
    loaded = jxr.load(table.save(tmp_path))
    assert repr(loaded) == repr(table)
    assert list(loaded.figures()) == ["iqm", "optimality_gap", "improvements", "profiles"]


def test_bad_input():
    given = results()
    with pytest.raises(jxr.InputError, match="dict of evaluate's results"):
        jxr.aggregate(given["first"])
    with pytest.raises(jxr.InputError, match="Did you mean 'first'"):
        jxr.aggregate(given, {"frist": (0, 1)})
    with pytest.raises(jxr.InputError, match="two different returns"):
        jxr.aggregate(given, {"first": (1, 1)})
    tables = given["second"].tables
    tables["by_seed"] = tables["by_seed"].drop(index=[0, 1, 2])
    with pytest.raises(
        jxr.InputError, match=r"ppo needs equally many training seeds.* 4 on first, 3 on second"
    ):
        jxr.aggregate(given, REFERENCES)


def test_markdown_keeps_names_as_text(table):
    lines = table.to_markdown().splitlines()
    assert lines[:2] == [
        "| condition | policy | IQM | mean | median | optimality gap |",
        "|---|---|--:|--:|--:|--:|",
    ]
    assert lines[3].startswith(r"| nominal | a\_b \& 100% {\$x^2\$} \#1 \~\\ [z] \<b\>\|\* τ | 0.275")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(table, tmp_path):
    plain = results()["first"]
    audit = jxr.audit("Pendulum-v1", lambda seen: -seen[2:], include="*Delay", episodes=4, horizon=20)
    body = "\n".join(each.to_latex() for each in (table, plain, jxr.compare(plain), audit))
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, input=b""
    )
    assert done.returncode == 0, done.stdout.decode(errors="replace")
    assert r"a\_b \& 100\% \{\$x\textasciicircum{}2\$\} \#1" in body


@pytest.mark.slow
def test_a_study_file_asks_for_it(tmp_path, capsys):
    (file := tmp_path / "rooms.yaml").write_text(
        """
        envs: {quick: {Thermostat-v0: {tau: 2}}, slow: {Thermostat-v0: {tau: 8}}}
        policies: {simple: bang_bang}
        studies:
          delay: {disturbance: {ActionDelay: {steps: 1}}, episodes: 20, worse: lower}
          overall: {study: aggregate, result: delay, references: {slow: [-30, 0]}}
        """
    )
    assert cli.main(["run", str(file), "--out", str(tmp_path / "out"), "--json"]) == 0
    overall = json.loads(capsys.readouterr().out)["studies"][-1]
    assert list(overall["settings"]["references"]) == ["quick", "slow"]
    assert [row["condition"] for row in overall["summary"]] == ["nominal", "average", "worst"]
