"""Evaluating under a scenario."""

import jax
import numpy as np
import pytest
from toys import Clock, echo, rest

import jaxrobust as jxr

SCENARIO = """
wage: ${uniform: 1, 2}
ends_at: ${discrete: 3, 9}
start:
  place: ${gaussian: 0, 1}
disturbances:
  ActionBias:
    offset: ${log_uniform: 0.1, 10}
    channels: 0
notes:
  floor: ${categorical: [wood, ice]}
  purpose: a test
"""


def stay(observation):
    return observation[:0:-1]


@pytest.mark.slow
def test_every_section_drives_its_target_and_is_a_column():
    result = jxr.evaluate(Clock(), stay, jxr.ParameterScale(wage=3), scenario=SCENARIO, episodes=60, seed=2)
    table = result.episodes
    per_step = (
        table.wage * np.repeat([1, 3], 60) + table["start.place"] + table["disturbances.ActionBias.offset"]
    )
    np.testing.assert_allclose(table.episode_return, table.ends_at * per_step, rtol=1e-5, atol=1e-5)
    drawn = jxr.Scenario(SCENARIO).sample(jax.random.key(2), 60)
    np.testing.assert_array_equal(table.wage, np.tile(drawn["wage"], 2))
    assert table["notes.floor"][:60].tolist() == [["wood", "ice"][i] for i in drawn["notes"]["floor"]]
    assert len(result.plot_scenario()) == 5

    def pure(key):
        return jxr.rollout(key, Clock(), None, stay, episodes=60, scenario=SCENARIO).episode_return

    np.testing.assert_allclose(
        jax.jit(pure)(jax.random.key(2)), table.episode_return[:60], rtol=1e-5, atol=1e-5
    )


def test_drawn_delays():
    scenario = {"disturbances": {"ObservationDelay": {"steps": "${discrete: 0, 12}"}}}
    table = jxr.evaluate(Clock(), echo, scenario=scenario, episodes=60).episodes
    left = 19 - table["disturbances.ObservationDelay.steps"]
    assert (table.episode_return == left * (left + 1) / 2).all()


def test_a_mapping_lets_nested_keys_drive_anything():
    scenario = {
        "job": {"pay": "${uniform: 1, 2}", "title": "clerk"},
        "hand": {"offset": 0.5},
        "world": {"ends_at": 4},
    }
    mapping = {"job": "notes", "job.pay": "wage", "hand": "disturbances.ActionBias", "world": ""}
    table = jxr.evaluate(Clock(), rest, scenario=scenario, mapping=mapping, episodes=20).episodes
    np.testing.assert_allclose(table.episode_return, 4 * (table["job.pay"] + 0.5), rtol=1e-6)


@pytest.mark.slow
def test_a_drawn_parameter_updates_derived_ones_and_keeps_its_own_column():
    drawn = jxr.evaluate(
        "CartPole-v1", lambda o: 1, scenario={"length": "${categorical: [2.0]}", "masscart": 3}, episodes=20
    )
    given = jxr.evaluate("CartPole-v1", lambda o: 1, params={"length": 2, "masscart": 3}, episodes=20)
    assert (drawn.episodes["scenario.length"] == 2).all()
    np.testing.assert_array_equal(drawn.episodes.length, given.episodes.length)


@pytest.mark.slow
@pytest.mark.parametrize("sampling", ["sobol", "latin"])
def test_quasi_random_sampling_narrows_an_honest_interval(sampling):
    def interval(method):
        summary = jxr.evaluate(
            Clock(), rest, scenario="wage: ${uniform: 1, 2}", episodes=512, sampling=method
        ).summary
        return summary.mean_return_low[0], summary.mean_return_high[0]

    (low, high), plain = interval(sampling), interval("random")
    assert low < 30 < high
    # What is left is the allowance for an outcome that no episode met, from a total of 0 up to 40.
    assert high - low < 40 * 3.7 / 512 < np.ptp(plain) / 3


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ({"wages": 1}, {}, "key wages: It drives nothing.*Did you mean 'wage'"),
        ({"physics": {"wage": 1}}, {}, "physics.wage: It drives nothing"),
        ({"unused": "${uniform: 0, 1}"}, {}, "never reads the parameter 'unused'"),
        ({"ends_at": "${uniform: 1, 5}"}, {}, "cannot hold"),
        ({"wage": "0.5"}, {}, "not text"),
        ({"start": {"plaice": 1}}, {}, "start.plaice.*Did you mean 'place'"),
        ({"disturbances": {"ActionNoice": {"std": 1}}}, {}, "Did you mean 'ActionNoise'"),
        ({"disturbances": {"ActionNoise": 0.1}}, {}, "fields of ActionNoise by name"),
        ({"disturbances": {"ActionNoise": {"std": "${gaussian: 0, 1}"}}}, {}, "std must be at least 0"),
        ({"wage": 1, "pay": 2}, {"mapping": {"pay": "wage"}}, "already"),
        ({"wage": 1}, {"mapping": {"pay": "wage"}}, "scenario key in mapping"),
        ({"start": {"place": 1}}, {"starts": {"place": [2]}}, "Both"),
        ({"wage": "${uniform: 0, 1}"}, {"sampling": "sobol", "episodes": 12}, "multiple of 8"),
        (None, {"sampling": "sobol"}, "no scenario"),
    ],
)
def test_bad_scenarios_are_named(scenario, options, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.evaluate(Clock(), rest, scenario=scenario, **options)
