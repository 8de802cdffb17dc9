"""The trained agent against space-aware infotaxis, on searches that training has not seen."""

import numpy as np
import pandas as pd
import pytest

import jaxrobust as jxr
from jaxrobust.envs.olfactory import Olfactory, windy_plume
from jaxrobust.policies.olfactory.look_ahead import look_ahead_planner
from jaxrobust.policies.olfactory.point_based_agent import PointBased

CHANCES = windy_plume((21, 41), (10, 5))
ENV = Olfactory(hit_probabilities=CHANCES, data_source_position=(10, 5), source_radius=0, start_zone=CHANCES)


def searches(agent, episodes):
    return jxr.evaluate(ENV, agent, episodes=episodes, seed=1).episodes


@pytest.mark.slow
def test_look_ahead_begins_as_space_aware_infotaxis_and_is_saved_whole(tmp_path):
    heuristic = jxr.agents.space_aware_infotaxis(ENV)
    distances = abs(np.indices(ENV.shape) - np.reshape((10, 5), (2, 1, 1))).sum(0)
    same, other = (
        PointBased.of("point_based", look_ahead_planner(heuristic.params.filter, distances, shape))
        for shape in [(1, 1, 0), (4, 0.6, 0.5)]
    )
    assert np.mean(searches(same, 200)["length"] == searches(heuristic, 200)["length"]) > 0.97
    other.save(tmp_path / "agent.npz")
    pd.testing.assert_frame_equal(
        searches(jxr.load_policy(tmp_path / "agent.npz", ENV), 200), searches(other, 200)
    )
    np.savez(tmp_path / "cut.npz", **dict(np.load(tmp_path / "agent.npz")) | {"distances": distances[1:]})
    with pytest.raises(jxr.InputError, match="damaged"):
        jxr.agents.load_point_based(tmp_path / "cut.npz")


@pytest.mark.slow
def test_training_takes_fewer_steps_than_the_heuristic():
    trained = searches(jxr.agents.point_based(ENV, vectors=32, beliefs=100, rounds=5), 5000)
    assert trained["success"].mean() >= 0.997
    assert (
        trained["length"].mean()
        < 0.95 * searches(jxr.agents.space_aware_infotaxis(ENV), 5000)["length"].mean()
    )
