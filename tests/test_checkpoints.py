"""Real agents from other libraries give their recorded figures. None of it needs those libraries."""

import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust import cli


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["ars-Pendulum-v1", "ars-Swimmer-v3", "ppo-Walker2d-v3"])
def test_zoo_agents_earn_their_recorded_returns(agent, shared):
    pytest.importorskip("mujoco")
    expected = json.loads((shared / "checkpoints" / agent / "expected.json").read_text())
    policy, [known] = jxr.load_policy(shared / "checkpoints" / agent, expected["env"]), expected["returns"]
    returns = jxr.evaluate(expected["env"], policy, episodes=expected["episodes"]).episodes["episode_return"]
    assert abs(returns.mean() - known["mean"]) < 3 * np.hypot(known["se"], returns.sem())


@pytest.mark.slow
def test_an_agent_in_pytorchs_old_format_swings_up(shared):
    policy = jxr.load_policy(shared / "checkpoints/sac-Pendulum-v1", "Pendulum-v1")
    assert -190 < jxr.evaluate("Pendulum-v1", policy, episodes=500).summary["mean_return"].item() < -130


@pytest.fixture
def lac(shared, tmp_path):
    return shutil.copytree(
        shared / "checkpoints/slc-lac-Oscillator-v1", tmp_path / "lac", copy_function=shutil.copyfile
    )


@pytest.mark.slow
def test_stable_learning_controls_agent_gives_its_own_actions(lac):
    expected = json.loads((lac / "expected.json").read_text())
    observations = np.float32(expected["observations"])
    for path in lac, lac / "torch_save", lac / "torch_save/model_state.pt":
        np.testing.assert_allclose(
            jax.vmap(jxr.load_policy(path))(observations), expected["actions"], atol=1e-5
        )
    drawn = jax.vmap(lambda key: jxr.load_policy(lac, deterministic=False)(observations[0], key))
    actions = drawn(jax.random.split(jax.random.key(0), 4000))
    np.testing.assert_allclose(np.median(actions, 0), expected["actions"][0], atol=0.03)
    assert actions.std() > 0.01 and 0 <= actions.min() < actions.max() <= 1


@pytest.mark.slow
def test_eval_robustness_runs_a_numbered_checkpoint_of_its_folder(lac, capsys):
    (numbered := lac / "torch_save/checkpoints/iter3").mkdir(parents=True)
    (lac / "torch_save/model_state.pt").rename(numbered / "model_state.pt")
    line = [
        "eval_robustness",
        str(lac),
        "ActionRandomNoiseDisturber",
        "--cfg",
        "{mean: [0], std: [0.5]}",
        "-n",
        "8",
    ]
    assert cli.main([*line, "--itr", "4"]) == 2 and "numbered ones are: 3" in capsys.readouterr().err
    assert cli.main([*line, "--itr", "3", "-d"]) == 0
    table = pd.read_csv(next(lac.rglob("eval_statistics.csv")))
    own = jxr.evaluate("Oscillator-v1", jxr.load_policy(lac, checkpoint=3), episodes=8)
    assert table["AverageEpRet"][0] == pytest.approx(own.summary["mean_return"].item(), rel=1e-4)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"ac_kwargs": {"activation": "PReLU"}}, "PReLU, cannot be reproduced"),
        ({"env": "CartPoleCost-v1"}, r"observes Box of shape \(8,\)"),
        ({"env": None}, "which environment"),
    ],
)
def test_a_configuration_that_does_not_fit_is_refused(lac, edit, message):
    (lac / "config.json").write_text(json.dumps(json.loads((lac / "config.json").read_text()) | edit))
    with pytest.raises(jxr.InputError, match=message):
        jxr.load_policy(lac)
