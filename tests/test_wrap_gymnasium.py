"""`wrap` around a Gymnasium environment."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hosts import Toy

import jaxrobust as jxr

FAULTS = jxr.chain(
    jxr.ObservationNoise(0.5), jxr.ActionDelay(2), jxr.ParameterScale(m=2), jxr.RewardNoise(1.0)
)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*WARN")
@pytest.mark.parametrize(
    ("env_id", "disturbance", "scenario"),
    [
        ("Pendulum-v1", FAULTS, "g: ${uniform: 5, 15}"),
        ("CartPole-v1", jxr.RandomAction(0.5), None),
        ("Blackjack-v1", jxr.ObservationDelay(1), None),
        ("Thermostat-v0", None, None),
    ],
)
def test_it_passes_gymnasiums_checker(env_id, disturbance, scenario):
    env = jxr.wrap(gymnasium.make(env_id), disturbance, scenario=scenario)
    assert isinstance(env, gymnasium.Wrapper)
    check_env(env, skip_render_check=True)


@pytest.mark.slow
def test_its_steps_are_those_of_the_environment_edited_by_hand():
    faults = jxr.chain(
        jxr.ObservationBias(0.25),
        jxr.ActionDelay(2),
        jxr.ParameterScale(m=2, start=3, stop=6),
        jxr.RewardDelay(1),
    )
    env, plain = jxr.wrap(gymnasium.make("Pendulum-v1"), faults), gymnasium.make("Pendulum-v1")
    for seed in 4, 5:
        np.testing.assert_array_equal(env.reset(seed=seed)[0], plain.reset(seed=seed)[0] + 0.25)
        rewards = []
        for step in range(200):
            seen, told, terminated, truncated, info = env.step(np.float32([np.sin(step + 1)]))
            plain.unwrapped.m = 2.0 if 3 <= step < 6 else 1.0
            observation, reward, *ends, _ = plain.step(np.float32([np.sin(max(step - 2, 0) + 1)]))
            assert (seen == observation + 0.25).all() and (info["true_observation"] == observation).all()
            assert info["true_reward"] == reward and [terminated, truncated] == ends
            assert told == pytest.approx(rewards[-1] if rewards else 0)
            rewards.append(reward)


@pytest.mark.slow
def test_a_scenario_is_drawn_at_each_reset_and_derived_values_follow():
    env = jxr.wrap(gymnasium.make("CartPole-v1"), scenario="masspole: ${uniform: 1, 2}")

    def masses(seed):
        env.reset(seed=seed)
        return env.unwrapped.masspole, env.unwrapped.total_mass

    drawn = [masses(0), *(masses(None) for _ in range(50))]
    assert len(set(drawn)) == 51 and masses(0) == drawn[0] and masses(None) == drawn[1]
    assert all(1 <= pole <= 2 and total == pole + 1 for pole, total in drawn)
    env.close()
    assert env.unwrapped.masspole == 0.1


@pytest.mark.slow
def test_normalisers_go_on_learning_and_frames_keep_their_noise():
    inner = gymnasium.wrappers.NormalizeObservation(Toy())
    env = jxr.wrap(gymnasium.wrappers.FrameStackObservation(inner, 2), jxr.ObservationNoise(1.0))
    first = env.reset(seed=0)[0]
    second, *_, info = env.step(np.zeros(1))
    assert (
        first[0] == first[1] == second[0] != info["true_observation"][0] and round(inner.obs_rms.count) == 2
    )


def test_functions_and_ids_of_the_host_are_made_and_mistakes_are_refused():
    assert jxr.wrap(Toy, jxr.ObservationBias(2.0)).reset()[0] == 2
    assert jxr.wrap("gymnasium:CartPole-v1").spec.id == "CartPole-v1"
    with pytest.raises(jxr.InputError, match="Did you mean 'length'"):
        jxr.wrap(Toy(), jxr.ParameterChange(lenght=2))
    with pytest.raises(jxr.InputError, match="Wrap each member"):
        jxr.wrap(gymnasium.make_vec("CartPole-v1"))
    with pytest.raises(gymnasium.error.ResetNeeded):
        jxr.wrap(Toy()).step(np.zeros(1))
