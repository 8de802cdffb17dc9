"""Several levels of hits, layers' own thresholds, cycles, concentrations, and saving."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxrobust as jxr
from jaxrobust.envs.olfactory import Olfactory, isotropic_plume

FRAMES = np.random.default_rng(0).random((2, 7, 5, 6))
LAYERS = {"layers": ["ground", "air"], "thresholds": {"air": [0.2, 0.5], "ground": [0.6, 0.9]}}


def playing(*actions):
    def act(_, memory, percept, key):
        return jnp.array(actions)[percept.step % len(actions)], memory

    return jxr.MemoryPolicy(lambda *_: jnp.zeros(()), act)


@pytest.mark.slow
def test_hits_come_by_poissons_law_in_the_isotropic_model():
    chances = isotropic_plume((19, 19), (9, 9), intensity=2, dispersion_length=3)
    env = Olfactory(hit_probabilities=chances, data_source_position=(9, 9), hit_levels=4, source_radius=0)
    law = stats.poisson(2 * special.k0(np.hypot(9, 2) / 3) / np.log(6))
    expected = [*law.pmf(range(3)), law.sf(2)]
    np.testing.assert_allclose(env.level_shares()[0, :, 0, 7], expected, atol=1e-6)
    near = stats.poisson(2 * special.k0(1 / 3) / np.log(6))
    last = {"level": jxr.Last(lambda step: step.state.level)}
    found = jxr.evaluate(
        env, playing(0), starts={"y": [10], "x": [8]}, episodes=20_000, horizon=1, metrics=last
    )
    shares = np.bincount(found.episodes["level"].astype(int)) / 20_000
    np.testing.assert_allclose(shares, [*near.pmf(range(3)), near.sf(2)], atol=0.012)
    assert isotropic_plume((3, 3, 5), (1, 1, 0))[1, 1, 2] == pytest.approx(1 - np.exp(-np.exp(-2) / 4))


@pytest.mark.slow
def test_each_layer_has_its_thresholds_and_a_record_has_the_concentrations():
    env = Olfactory(FRAMES, (0, 0), margins=1, source_radius=0, **LAYERS)
    shifts = jxr.sweep(jxr.ParameterChange, time_shift=[3])
    start = {"y": [3], "x": [2]}
    study = {
        "starts": start,
        "episodes": 1,
        "horizon": 6,
        "metrics": {"hits": jxr.Sum(lambda step: step.state.level)},
    }
    steps = jxr.evaluate(env, playing(1, 5), shifts, record=1, **study).trajectories
    for row, shift in zip(steps.to_dict("records"), np.repeat([0, 3], 6), strict=True):
        layer, x = row["step"] % 2, row["next_state.x"] - 1
        value = FRAMES[layer, (row["step"] + shift) % 7, 2, x] if x < 6 else 0
        assert row["concentration"] == value
        assert row["next_state.level"] == np.digitize(value, [[0.6, 0.9], [0.2, 0.5]][layer])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"thresholds": {"air": 1}}, "each of the layers"),
        ({"thresholds": {"air": 1, "ground": [1, 2]}}, "equally many"),
        ({"thresholds": {"air": 1, "grond": 1}}, "Did you mean 'ground'"),
        ({"hit_levels": 3}, "hit_levels with hit_probabilities"),
    ],
)
def test_levels_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(jxr.InputError, match=message):
        Olfactory(FRAMES, (0, 0), **LAYERS | changes)


@pytest.mark.slow
def test_a_search_in_a_cycle_or_against_a_wall_is_stuck_and_a_slow_one_is_not():
    env = Olfactory(np.zeros((1, 9, 200)), (4, 0), source_radius=0)
    plans = {"to and fro": (0, 2), "square": (0, 1, 2, 3), "wall": (0,), "slow": (0, 2, 1), "finds": (3,)}
    policies = {name: playing(*(plan * 12)[:12]) for name, plan in plans.items()}
    found = jxr.evaluate(env, policies, starts={"y": [4], "x": [50]}, episodes=1, horizon=100).episodes
    assert found["stuck"].tolist() == [True, True, True, False, False]


@pytest.mark.slow
def test_a_saved_environment_gives_the_same_searches_and_is_not_overwritten(tmp_path):
    env = Olfactory(FRAMES, (2, 1), margins=[[1, 2], [0, 3]], scale=1.5, time_shift=2, **LAYERS)
    again = Olfactory.load(folder := env.save(tmp_path, "two layers"))
    assert folder.name == "Env-two layers" and again.shape == env.shape
    assert again.thresholds == {"ground": (0.6, 0.9), "air": (0.2, 0.5)}
    first, second = (
        jxr.all_starts(each, jxr.agents.qmdp(each), horizon=40).episodes for each in (env, again)
    )
    pd.testing.assert_frame_equal(first, second)
    with pytest.raises(jxr.InputError, match="overwrite=True"):
        env.save(tmp_path, "two layers")
    assert again.save(tmp_path, "two layers", overwrite=True) == folder  # It reads the file that it replaces.
    np.testing.assert_array_equal(Olfactory.load(folder).frame(3, 1), env.frame(3, 1))
    np.testing.assert_array_equal(env.plot(3, 1).images[0].get_array(), env.frame(3, 1))


@pytest.mark.slow
def test_a_subclass_with_its_own_info_is_recorded():
    class Quiet(Olfactory):
        def step_env(self, *arguments):
            return *super().step_env(*arguments)[:-1], {}

    result = jxr.evaluate(
        Quiet(FRAMES[0], (0, 0), thresholds=0.4), playing(1), episodes=1, horizon=2, record=1
    )
    assert len(result.trajectories) == 2 and "concentration" not in result.trajectories
