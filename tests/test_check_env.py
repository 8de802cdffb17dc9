import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.environments import spaces

import jaxrobust as jxr
from jaxrobust.envs.thermostat import Thermostat

SHORT = {"max_steps_in_episode": 6}


def thermostat(**faults):
    """A thermostat with some of its step's results replaced by `fault(result, state, params)`."""

    class Faulty(Thermostat):
        def step_env(self, key, state, action, params):
            names = ("observation", "state", "reward", "terminated", "info")
            results = dict(zip(names, super().step_env(key, state, action, params), strict=True))
            changed = {name: fault(results[name], results["state"], params) for name, fault in faults.items()}
            return tuple((results | changed).values())

    return Faulty()


@pytest.mark.slow
def test_a_sound_environment_passes():
    jxr.check_env("Thermostat-v0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [("SME-v0", {"n_state_channels": 3, "n_action_channels": 2}), ("Olfactory-v0", {}), ("CartPole-v1", {})],
)
def test_the_other_built_in_ones_pass(env_id, arguments):
    jxr.check_env(*jxr.make(env_id, **arguments))


COUNTER = itertools.count()
FAULTS = {
    "written in JAX": {"reward": lambda reward, *_: 1.0 if reward > 0 else 0.0},
    "must be one number": {"reward": lambda reward, *_: jnp.ones(2)},
    "after a reset but": {"observation": lambda observation, *_: jnp.ones(2)},
    "two answers to the same arguments": {"reward": lambda *_: np.float32(next(COUNTER))},
    "outside its Box": {"observation": lambda observation, *_: observation + 1},
    "reward was not finite": {"reward": lambda reward, *_: jnp.log(reward - 1)},
    "Add 1 to state.time": {"state": lambda state, *_: state.replace(time=state.time - 1)},
    "time limit as termination": {"terminated": lambda _, state, p: state.time >= p.max_steps_in_episode},
}


@pytest.mark.parametrize(
    "message", [pytest.param(m, marks=[pytest.mark.slow] * (3 <= i < 7)) for i, m in enumerate(FAULTS)]
)
def test_faults_are_named(message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.check_env(thermostat(**FAULTS[message]), SHORT)


@pytest.mark.slow
@pytest.mark.parametrize("space", [spaces.Box(0, 1, (2,)), spaces.Dict({"t": spaces.Box(0, 1, (1,))})])
def test_a_space_of_another_form_is_named(space):
    env = Thermostat()
    env.observation_space = lambda params: space
    with pytest.raises(jxr.InputError, match="but its space is"):
        jxr.check_env(env, SHORT)
