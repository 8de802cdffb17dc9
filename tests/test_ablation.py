"""Several environments of one kind in one table."""

import numpy as np
import pytest

import jaxrobust as jxr

ARGUMENTS = {"n_state_channels": [2, 3], "n_action_channels": 1, "episode_length": 4, "seed": range(1, 3)}


@pytest.mark.slow
def test_each_row_is_that_of_its_own_evaluation(tmp_path):
    noise, common = jxr.ObservationNoise(0.1), {"episodes": 20, "record": 1}
    result = jxr.ablation(
        "SME-v0", None, noise, arguments=ARGUMENTS, policy_for=jxr.agents.optimal, out=tmp_path, **common
    )
    assert len(result.summary) == 8
    labels = [each.get_text() for each in result.plot().get_legend().get_texts()]
    assert labels == [
        *(f"n_state_channels {n}, seed {seed}" for n in (2, 3) for seed in (1, 2)),
        "95% interval",
    ]
    for (channels, seed), rows in result.summary.groupby(["n_state_channels", "seed"]):
        env, _ = jxr.make("SME-v0", **ARGUMENTS | {"n_state_channels": channels, "seed": seed})
        alone = jxr.evaluate(env, jxr.agents.optimal(env), noise, **common)
        np.testing.assert_array_equal(rows["mean_return"], alone.summary["mean_return"])
    assert jxr.replay(result, 1, 7, n_state_channels=3, seed=2).matches


def test_one_policy_serves_all_and_mistakes_are_named():
    result = jxr.ablation(
        "Thermostat-v0", lambda seen: 0, arguments={"target": [0.5, 2.0], "tau": 0.01}, horizon=5
    )
    assert result.summary["target"].tolist() == [0.5, 2]
    assert result.summary["mean_return"].tolist() == pytest.approx([-5 * 0.4, -5 * 1.9])
    for arguments, message in [
        ({"tau": 1}, "must have lists"),
        ({"tua": [1]}, "'tau'"),
        ({"tau": [[1]]}, "tuple"),
    ]:
        with pytest.raises(jxr.InputError, match=message):
            jxr.ablation("Thermostat-v0", lambda seen: 0, arguments=arguments)
    with pytest.raises(jxr.InputError, match="or policy_for"):
        jxr.ablation("SME-v0", arguments=ARGUMENTS)
