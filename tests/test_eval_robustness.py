"""`jaxrobust eval_robustness`, run as its users run it."""

import json
import math
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxrobust as jxr
from jaxrobust.cli import main
from jaxrobust.cli.eval_robustness import figures, steps
from jaxrobust.cli.eval_robustness.curves import Curve
from jaxrobust.cli.eval_robustness.options import Options, given_entries, make_parser

FIGURES = [
    "AverageEpRet",
    "StdEpRet",
    "MaxEpRet",
    "MinEpRet",
    "AverageEpLen",
    "AverageDeathRate",
    "StdDeathRate",
]
NOISE = "ObservationRandomNoiseDisturber --cfg \"{'mean': [0.25, -0.25], 'std': [0.05, 1e-1]}\" -n 8 -l 12"
OWN = '''
import gymnasium
import jax.numpy as jnp
import numpy as np
import jaxrobust as jxr


class StuckOn(jxr.Disturbance):
    """The heater ignores its switch."""

    note: str = "=1+1"

    def action(self, action, step):
        return jnp.ones_like(action)

    @property
    def disturbance_label(self):
        return "@stuck $x^$"


class Blind(jxr.Disturbance):
    def observation(self, observation, step):
        return jnp.where(step.index == 3, jnp.nan, observation)


class Tracked(gymnasium.Wrapper):
    """Draws that no seed reaches, and references that the baseline lacks."""

    def __init__(self, env, offsets):
        super().__init__(env)
        self.offsets, self.disturbance_label = np.array(offsets), "tracked"

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        info = {"reference": self.offsets, "reference_error": self.offsets}
        return observation, reward + np.random.default_rng().normal(), terminated, truncated, info


def cart(render_mode=None):
    return gymnasium.make("CartPole-v1", render_mode=render_mode)
'''


def heat(observation):
    return (observation[0] < 0.5).astype(int)


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policies")
    jxr.save_policy(heat, folder / "thermostat", "Thermostat-v0")
    jxr.save_policy(
        lambda observation: jnp.int32(1), folder / "cart", "CartPole-v1", params={"gravity": 12.0}
    )
    jxr.save_policy(lambda observation: jnp.zeros(1), folder / "pendulum", "Pendulum-v1")
    (folder / "own_disturbers.py").write_text(OWN)
    return folder


@pytest.fixture
def run(policies, tmp_path, monkeypatch, capsys):
    """Runs a command line among the policies. Gives its output folder, or with `status` its messages."""
    monkeypatch.chdir(policies)
    monkeypatch.setattr("jaxrobust.cli.eval_robustness.start_jax", lambda: None)  # Its changes would last.

    def run(line, status=None):
        returned = main(["eval_robustness", *shlex.split(line), "--data_dir", str(tmp_path)])
        printed = capsys.readouterr()
        assert returned == (status or 0), printed.err
        if status is not None:
            return printed.out + printed.err
        return Path(printed.err.partition("Saved in ")[2].splitlines()[0].partition(". There")[0])

    return run


@pytest.fixture
def shown(monkeypatch):
    """As with a display: the figures that were shown."""
    seen = []
    monkeypatch.setattr(figures, "has_display", lambda: True)
    monkeypatch.setattr(plt, "show", lambda: seen.extend(map(plt.figure, plt.get_fignums())))
    return seen


def tables(folder):
    return pd.read_csv(folder / "eval_statistics.csv"), pd.read_csv(folder / "eval_results.csv")


def read(line):
    return Options.read(given_entries(make_parser(), shlex.split(line)))


def curves(figure, panel=0):
    return {line.get_label(): line.get_ydata() for line in figure.axes[panel].lines}


def test_tables_have_the_columns_and_the_episodes_of_evaluate(run, tmp_path):
    folder = run(f"thermostat {NOISE} --save")
    statistics, results = tables(folder)
    assert folder == tmp_path / "eval" / "observation_random_noise_disturber"
    assert list(statistics) == ["Disturber", "Disturber_mean", "Disturber_std", *FIGURES]
    assert list(results) == [
        *("step", "time", "episode", "observation_1", "cost", "reference_1", "reference_error_1"),
        *("disturber", "disturber_mean", "disturber_std", "disturbance_label"),
    ]
    assert statistics.Disturber.tolist() == ["baseline", *["ObservationRandomNoiseDisturber"] * 2]
    np.testing.assert_array_equal(statistics.Disturber_mean, [np.nan, 0.25, -0.25])
    noise = jxr.sweep(jxr.ObservationNoise, mean=[0.25, -0.25], std=[0.05, 0.1])
    episodes = jxr.evaluate("Thermostat-v0", heat, noise, episodes=8, horizon=12).episodes
    returns = episodes.episode_return.to_numpy().reshape(3, 8)
    expected = [returns.mean(1), returns.std(1), returns.max(1), returns.min(1), [12] * 3, [0] * 3, [0] * 3]
    np.testing.assert_allclose(statistics[FIGURES].T, expected, atol=1e-6)
    np.testing.assert_allclose(results.cost.to_numpy().reshape(3, 8, 12).sum(2), returns, atol=1e-5)
    assert results.step.tolist() == results.time.tolist() == [*range(12)] * 24
    assert results.episode.tolist() == np.repeat(range(8), 12).tolist() * 3
    # The true temperature after the step, which is the one that the reward is for.
    np.testing.assert_allclose(results.reference_error_1, results.observation_1 - 0.5, atol=1e-6)
    np.testing.assert_allclose(results.cost, np.minimum(0, 0.1 - abs(results.reference_error_1)), atol=1e-6)


@pytest.mark.slow
def test_plots_show_mean_and_deviation_of_all_episodes_in_any_blocks(run, shown, monkeypatch):
    whole = (run(f"thermostat {NOISE} --save") / "eval_results.csv").read_bytes()
    shown.clear()
    monkeypatch.setattr(steps, "_BLOCK_VALUES", 3 * 12 * 7)  # Three episodes at a time.
    folder = run(f"thermostat {NOISE} --save --use_subplots --abs_ref_errs --save_plots --figs_fmt .SVG")
    assert (folder / "eval_results.csv").read_bytes() == whole
    names = ["cost.svg", "observations-subplots-1.svg", "reference_error-subplots-1.svg"]
    assert sorted(file.name for file in (folder / "figures").iterdir()) == names
    observations, rewards, errors = shown
    for panel, (label, rows) in enumerate(tables(folder)[1].groupby("disturbance_label", sort=False)):
        by_step = rows.assign(error=abs(rows.reference_error_1)).groupby("step")
        np.testing.assert_allclose(curves(rewards)[label], by_step.cost.mean(), atol=1e-6)
        np.testing.assert_allclose(
            curves(errors, panel)["reference error 1"], by_step.error.mean(), atol=1e-6
        )
        np.testing.assert_allclose(curves(observations, panel)["reference 1"], 0.5)
        edge = pd.DataFrame(observations.axes[panel].collections[0].get_paths()[0].vertices).groupby(0)[1]
        upper = by_step.observation_1.mean() + by_step.observation_1.std(ddof=0)
        np.testing.assert_allclose(edge.max(), upper, atol=1e-6)


def test_a_curve_covers_the_episodes_still_running_and_keeps_a_small_spread():
    curve = Curve()
    curve.add(np.array([0, 1, 0]), 1e9 + np.array([1.0, 5.0, 2.0]))
    curve.add(np.array([0, 1, 2, 3]), 1e9 + np.array([3.0, 7.0, np.nan, 4.0]))
    np.testing.assert_array_equal(curve.mean - 1e9, [2, 6, np.nan, 4])
    np.testing.assert_allclose(curve.deviation, [math.sqrt(2 / 3), 1, np.nan, 0])


def test_attributes_set_parameters_in_order_with_distinct_labels(run):
    config = "{'attributes': ['tau', ('target', 'band'), 'tau'], 'values': [2, (0.7, 0), 2]}"
    line = f'thermostat EnvAttributesDisturber --cfg "{config}" -n 8 -l 12 --save --disable_baseline'
    statistics, results = tables(run(line))
    labels = ["tau=2.0", "target=0.7, band=0.0", "tau=2.0 #2"]
    assert results.disturbance_label.tolist() == np.repeat(labels, 96).tolist()
    assert statistics.Disturber_attributes_2.dropna().to_dict() == {1: "band"}
    temperatures = results.observation_1.to_numpy().reshape(3, 8, 12)
    before, heater = temperatures[..., :-1], temperatures[..., :-1] < 0.5
    kept = np.exp(-1 / np.array([2, 3, 2]))[:, None, None]
    np.testing.assert_allclose(temperatures[..., 1:], heater + (before - heater) * kept, atol=1e-6)
    np.testing.assert_allclose(results.reference_1, np.repeat([0.5, 0.7, 0.5], 96))


def test_an_impulse_comes_at_its_time_in_seconds(run, shown):
    line = "pendulum ActionImpulseDisturber --cfg '{magnitude: 1, time: 0.15}' -n 1 -l 5"
    results = tables(run(f"{line} --save --use_time --obs 3"))[1]
    assert results.time.tolist() == [0, 0.05, 0.1, 0.15, 0.2] * 2
    calm, pushed = results.observation_3.to_numpy().reshape(2, 5)
    np.testing.assert_allclose((pushed - calm)[:4], [0, 0, 0, 3 * 0.05], atol=1e-6)  # 3u / (m l²) × dt.
    assert list(curves(shown[0])) == ["observation 3"]
    np.testing.assert_allclose(shown[0].axes[0].lines[0].get_xdata(), results.time[:5])


@pytest.mark.slow
def test_time_follows_a_changed_time_step(run):
    results = tables(run("pendulum ParameterChange --cfg 'dt: 0.02' -n 1 -l 3 --save"))[1]
    assert results.time.tolist() == [0, 0.05, 0.1, 0, 0.02, 0.04]


@pytest.mark.slow
def test_own_disturbance_has_its_label_and_text_stays_text(run):
    line = "thermostat --disturber own_disturbers.StuckOn --cfg \"{'note': '=(1+1)'}\" -n 8 -l 12 --save"
    statistics, results = tables(run(f"{line} --save_plots --obs --refs --ref_errs"))
    assert statistics.Disturber_note[1] == results.disturber_note.iloc[-1] == "'=(1+1)"
    assert results.disturbance_label.iloc[-1] == "'@stuck $x^$"
    assert results.cost.dtype == float and results.observation_1.iloc[-1] > 1 - math.exp(-12 / 3)


@pytest.mark.slow
def test_invalid_episodes_are_counted_and_do_not_pass_as_survival(run, tmp_path):
    assert "warning: 8 episodes" in run("thermostat own_disturbers:Blind -n 8 -l 12", status=0)
    statistics = pd.read_csv(tmp_path / "eval/blind/eval_statistics.csv")
    assert statistics.InvalidEpisodes.tolist() == [0, 8] and statistics.AverageDeathRate.tolist() == [0, 1]
    assert statistics.AverageEpRet.isna().tolist() == [False, True]


def test_a_wrapper_runs_on_gymnasium_and_both_tables_hold_the_same_episodes(run, shown):
    line = "cart own_disturbers.py:Tracked --cfg \"{'offsets': [[1, -3]]}\" -n 5 -l 9 --save --merge_ref_errs"
    statistics, results = tables(run(f"{line} --abs_ref_errs"))
    episodes = results.groupby(["disturber", "episode"], sort=False).cost
    for column, values in {"AverageEpRet": episodes.sum(), "AverageEpLen": episodes.size()}.items():
        np.testing.assert_allclose(statistics[column], values.to_numpy().reshape(2, 5).mean(1), atol=1e-5)
    baseline, tracked = (rows.reset_index() for _, rows in results.groupby("disturbance_label"))
    assert baseline.observation_1.equals(tracked.observation_1)
    assert baseline.reference_2.isna().all() and (tracked.reference_2 == -3).all()
    fell = abs(baseline.groupby("episode").observation_3.last()) > math.radians(12)
    assert 0 < fell.mean() < 1
    np.testing.assert_allclose(statistics[FIGURES[-2:]], [[fell.mean(), fell.std(ddof=0)]] * 2)
    np.testing.assert_allclose(curves(shown[-1])["reference error sum"], 4)
    cart, states = gymnasium.make("CartPole-v1").unwrapped, baseline.filter(like="observation").to_numpy()
    cart.state, cart.gravity = states[5], 12.0  # As the policy was saved.
    np.testing.assert_allclose(cart.step(1)[0], states[6], atol=1e-5)


def test_other_settings_or_other_results_move_the_earlier_output_aside(run, tmp_path):
    folder = run(f"thermostat {NOISE}")
    (folder / "notes.txt").write_text("mine")
    first = (folder / "eval_statistics.csv").read_text()
    run(f"thermostat {NOISE}")
    run(f"thermostat {NOISE} --save_plots --obs 2", status=2)
    assert list(folder.parent.iterdir()) == [folder] and (folder / "notes.txt").exists()
    assert "earlier output is now in" in run(f"thermostat {NOISE} --seed 1", status=0)
    aside = folder.with_name(f"{folder.name}-earlier-1")
    assert (aside / "eval_statistics.csv").read_text() == first and (aside / "notes.txt").exists()
    (folder / "eval_statistics.csv").write_text("from a policy that has since been trained further")
    run(f"thermostat {NOISE} --seed 1")
    assert (
        "trained further"
        in (folder.with_name(f"{folder.name}-earlier-2") / "eval_statistics.csv").read_text()
    )


@pytest.mark.slow
def test_actions_are_sampled_unless_deterministic_and_itr_picks_a_checkpoint(run, tmp_path):
    coin = jxr.Policy(
        lambda *_: jnp.int32(1), sample=lambda _, __, key: jax.random.bernoulli(key).astype(int)
    )
    jxr.save_policy(heat, tmp_path / "run/step_1", "Thermostat-v0")
    jxr.save_policy(coin, tmp_path / "run/step_2", "Thermostat-v0")

    def share_heating(flags):
        folder = run(f"{tmp_path / 'run'} ActionNoise -n 50 -l 12 --save {flags}")
        assert folder.name == "baseline"
        temperatures = tables(folder)[1].observation_1.to_numpy().reshape(50, 12)
        return (np.diff(temperatures) > 0).mean(), temperatures.max()

    assert share_heating("-d")[0] == 1
    share, hottest = share_heating("-i -1")
    assert share == pytest.approx(0.5, abs=0.08) and hottest > 0.85 > share_heating("-i 1")[1]


@pytest.mark.parametrize(
    "config",
    [
        "{'mean': [0, -0.5], 'std': [1e-3, 0.1], 'stop': None}",
        "{'mean':(0,-.5),'std':(1E-3,.1,),'stop':None,}",
        '{"mean": [0, -0.5], "std": [0.001, 1e-1], "stop": null}',
        "{mean: [0, −0.5], std: [1e-3, 0.1], stop: ~}",
        "mean: [0, -0.5]\nstd:\n  - 1e-3\n  - 0.1\nstop:",
    ],
)
def test_config_reads_alike_as_python_json_and_yaml(config):
    expected = {"mean": [0, -0.5], "std": [0.001, 0.1], "stop": None}
    assert read(f"--cfg {shlex.quote(config)}").disturber_config == expected


def test_a_file_means_what_the_flags_do_and_flags_win(tmp_path):
    lines = [
        *("fpath: café", "disturber: ActionNoise", "cfg: \"{'std': (1e-3, 2)}\"", "episodes: 1e3", "len: 7"),
        *("deterministic:", "save_results:", "render: false", "obs: [1, 3]", "references:", "itr:"),
        *("env: {Thermostat-v0: {tau: 2}}", "font_scale: 1", "wandb_group: 7"),
    ]
    (tmp_path / "eval.yml").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    flags = f"{tmp_path}/café ActionNoise --cfg 'std: [0.001, 2]' -n 1000 -l 9 -d --save --obs 1 3 --refs"
    typed = read(f"{flags} --env 'Thermostat-v0: {{tau: 2}}' --font_scale 1.0")
    from_file = read(f"--eval_cfg {tmp_path / 'eval.yml'} --len 9")
    assert from_file.settings() == typed.settings() and from_file.wandb_group == "7"
    assert (typed.deterministic, typed.save_result, typed.render, typed.references) == (True, True, False, [])
    defaults = read("")
    assert (defaults.episodes, defaults.figs_fmt, defaults.font_scale) == (100, "pdf", 1.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("len: 5\nepisode: 5", "line 2: Unknown key 'episode'. Did you mean 'episodes'"),
        ("n: 5\nepisodes: 6", "line 2: episodes is another name"),
        ("episodes:", "line 1: episodes must be a finite number"),
        ("render: 'false'", "line 1: render takes true, false or no value"),
    ],
)
def test_a_fault_in_a_file_names_its_line(run, tmp_path, text, message):
    (tmp_path / "eval.yml").write_text(text)
    assert message in run(f"thermostat ActionNoise --eval_cfg {tmp_path / 'eval.yml'}", status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("thermostat", "DISTURBER is missing"),
        ("thermostat ActionNoise --disturber ActionBias", "Two disturbers"),
        ("thermostat EnvAttributeDisturber", "Did you mean 'EnvAttributesDisturber'"),
        ("thermostat json:JSONDecoder", "no subclass"),
        ("nowhere ActionNoise", "no such file"),
        ("thermostat ObservationNoise --disable_baseline", "needs --cfg"),
        ("thermostat ObservationNoise --cfg [1]", "must be a dictionary"),
        ("thermostat ObservationNoise --cfg \"{'std': 1, 'std': 2}\"", "already on line"),
        ("thermostat ObservationNoise --cfg \"{'std': [0,5, 1,5]}\"", "one number or two"),
        ("thermostat ObservationNoise --cfg '{std: [1, 2], mean: [1, 2, 3]}'", "one length"),
        ("thermostat ObservationNoise --cfg 'std: []'", "one length"),
        (f"thermostat ObservationNoise --cfg 'std: {[1] * 1001}'", "limit is 1,000"),
        ("thermostat ObservationNoise --cfg 'std: 1' -n 1e12", "above the limit"),
        ("thermostat ObservationNoise --cfg 'sdt: 1'", "Unknown ObservationNoise field"),
        ("thermostat ActionRandomNoiseDisturber --cfg 'std: 1'", "discrete action"),
        ("pendulum ActionImpulseDisturber --cfg '{magnitude: 1, time: 10}'", "past the horizon"),
        ("thermostat EnvAttributesDisturber --cfg '{attributes: taux, values: 1}'", "Did you mean 'tau'"),
        ("thermostat EnvAttributesDisturber --cfg 'attributes: tau'", "needs values"),
        (
            "thermostat EnvAttributesDisturber --cfg '{attributes: [[tau, band]], values: 1}'",
            "a value for each",
        ),
        ("cart own_disturbers:Tracked --cfg 'offset: 1'", "Did you mean 'offsets'"),
        (f"thermostat {NOISE} --env Pendulum-v1", "observation"),
        (f"thermostat {NOISE} --obs 0", "at least 1"),
        (f"thermostat {NOISE} --save_plots --refs 2", "environment has 1"),
        (f"thermostat {NOISE} --figs_fmt doc", "Unknown --figs_fmt"),
        (f"thermostat {NOISE} -i 3", "no checkpoint 3"),
    ],
    ids=lambda value: value[:60],
)
def test_bad_input_is_one_line_and_writes_nothing(run, tmp_path, line, message):
    printed = run(line, status=2)
    assert message in printed and printed.count("\n") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_another_format_is_refused_with_the_way_in(run, tmp_path):
    (tmp_path / "actor.h5").touch()
    assert "save_policy" in run(f"{tmp_path / 'actor.h5'} ActionNoise", status=2)


def test_list_and_a_disturbers_help(run):
    listed = run("--list", status=0)
    assert "EnvAttributesDisturber" in listed and "ObservationDelay" in listed
    assert "magnitude    required" in run("thermostat ActionImpulseDisturber --help", status=0)
    assert "ignores its switch" in run("own_disturbers:StuckOn -h", status=0)
    assert "offsets  required" in run("--disturber own_disturbers.Tracked -h", status=0)
    assert "--save_plots" in run("thermostat --help", status=0)


def test_help_loads_no_heavy_library():
    program = (
        "import sys; from jaxrobust.cli import main; main(['eval_robustness', '-h']); print(*sys.modules)"
    )
    words = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.split()
    assert "--use_wandb" in words and not {"jax", "pandas", "matplotlib", "gymnasium"} & set(words)


def test_an_environment_that_cannot_be_drawn_still_gives_its_tables(run, tmp_path):
    assert "cannot be drawn" in run(f"thermostat {NOISE} -r", status=0)
    assert list(tmp_path.glob("eval/*/eval_statistics.csv"))


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "gymnasium:CartPole-v1", "own_disturbers:cart"])
def test_animation_shows_the_first_episode_as_gymnasium_draws_it(run, env):
    pytest.importorskip("pygame")
    folder = run(f"cart ParameterChange --cfg 'length: 1' -n 3 -r --save --disable_baseline --env {env}")
    episode = tables(folder)[1].query("episode == 0").filter(like="observation").to_numpy()
    with gymnasium.make("CartPole-v1", render_mode="rgb_array").unwrapped as cart:
        cart.state, cart.length = episode[-1], 1
        expected = cart.render()
    with Image.open(folder / "figures/episode-0-length-1.gif") as animation:
        assert animation.n_frames == len(episode) + 1
        animation.seek(len(episode))
        last = np.asarray(animation.convert("RGB"), int)[-len(expected) :]
    assert abs(last - expected).max() < 40  # The palette rounds colours.


@pytest.mark.slow
def test_a_zoo_agent_scores_as_in_gymnasium(run, shared):
    agent = shared / "agents/ppo-Acrobot-v1"
    folder = run(f"{agent} ObservationRandomNoiseDisturber --cfg 'std: 1' -d -n 1000")
    rows = pd.read_csv(folder / "eval_statistics.csv").itertuples()
    for ours, theirs in zip(
        rows, json.loads((agent / "expected.json").read_text())["gymnasium"], strict=True
    ):
        assert ours.AverageEpRet == pytest.approx(theirs["mean_return"], abs=5 * theirs["standard_error"])
        assert ours.AverageDeathRate == pytest.approx(theirs["terminated"], abs=0.01)


@pytest.mark.slow
def test_weights_and_biases_gets_tables_and_plots(policies, tmp_path, monkeypatch):
    pytest.importorskip("wandb")
    for name in (
        "WANDB_DIR",
        "WANDB_DATA_DIR",
        "WANDB_CACHE_DIR",
        "WANDB_CONFIG_DIR",
        "JAX_COMPILATION_CACHE_DIR",
    ):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    line = (
        f"{policies / 'thermostat'} {NOISE} --save --data_dir {tmp_path} --use_wandb --wandb_group my-group"
    )
    subprocess.run([sys.executable, "-m", "jaxrobust", "eval_robustness", *shlex.split(line)], check=True)
    [logged] = tmp_path.glob("wandb/offline-run-*")
    record = next(logged.glob("*.wandb")).read_bytes()
    for word in "my-group", "thermostat_observation_random_noise_disturber", "eval_results.csv":
        assert word.encode() in record
    table = json.loads(next(logged.rglob("disturbance_diagnostics*.json")).read_text())
    statistics = tables(tmp_path / "eval/observation_random_noise_disturber")[0]
    np.testing.assert_allclose(
        pd.DataFrame(table["data"], columns=table["columns"])[FIGURES], statistics[FIGURES]
    )
    assert len(list(logged.rglob("*.png"))) == 7
