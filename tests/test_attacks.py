import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Clock, DictClock

import jaxrobust as jxr

WEIGHTS = np.array([0.0, 3.0, -4.0], np.float32)


def linear(observation):
    return jnp.array([observation @ WEIGHTS, 0])


def changes(policy, attack, env=None, horizon=6):
    """What the attack adds to each observation, [steps, channels], and the recorded steps."""
    result = jxr.evaluate(
        env or Clock(), policy, attack, episodes=8, horizon=horizon, baseline=False, record=8
    )
    steps = result.trajectories
    seen, true = (steps.filter(regex=f"^{name}").to_numpy(float) for name in ("seen", "observation"))
    return seen - true, steps


@pytest.mark.parametrize(
    ("options", "reach"),
    [
        ({"epsilon": 0.1}, 0.7),
        pytest.param({"epsilon": 0.1, "norm": "l2", "channels": [1]}, 0.3, marks=pytest.mark.slow),
        ({"epsilon": [0, 0.4, 0.125], "norm": "l2"}, 1.3),
    ],
)
def test_one_step_moves_a_linear_policy_by_the_dual_norm(options, reach):
    change, _ = changes(linear, jxr.ObservationAttack(objective="action", iterations=1, **options))
    np.testing.assert_allclose(abs(change @ WEIGHTS), reach, rtol=1e-4)
    scaled = change[:, 1:] / np.broadcast_to(options["epsilon"], 3)[1:]
    assert (np.linalg.norm(scaled, 2 if "norm" in options else np.inf, axis=1) < 1.0001).all()
    assert "channels" not in options or not change[:, [0, 2]].any()


@pytest.mark.slow
def test_lag_holds_back_a_rising_output_and_then_a_falling_one():
    def peak(observation):
        return jnp.array([observation[2] - (observation[0] - 3) ** 2 + 9, 0])

    change, steps = changes(peak, jxr.ObservationAttack(0.1, channels=[2]))
    later = steps["step"] > 0
    np.testing.assert_allclose(change[later, 2], np.where(steps["step"][later] <= 3, -0.1, 0.1))


@pytest.mark.slow
def test_a_clipped_action_is_attacked_although_its_gradient_is_zero():
    def saturated(observation):
        return jnp.array([jnp.clip(1.05 + observation[2], -1, 1), 0])

    _, steps = changes(saturated, jxr.ObservationAttack(0.1, objective="action"))
    np.testing.assert_allclose(steps["action_0"], 0.95)


def test_a_discrete_choice_flips_exactly_where_the_budget_allows():
    def logits(_, observation):
        return jnp.array([observation[0] - 0.5, 0])

    policy = jxr.Policy(lambda p, seen, key: logits(p, seen).argmax(), logits=logits)
    _, steps = changes(policy, jxr.ObservationAttack(0.2, objective="action"), "Thermostat-v0")
    flipped = steps["action"] != (steps["observation_0"] < 0.5)
    assert flipped.any() and not flipped.all() and flipped.equals(abs(steps["observation_0"] - 0.5) < 0.2)


@pytest.mark.slow
def test_whole_entries_of_a_dict_are_left_alone():
    change, _ = changes(lambda seen: seen["pair"] + seen["count"], jxr.ObservationAttack(2.5), DictClock())
    assert not change[:, 0].any() and abs(change[:, 1:]).max() == pytest.approx(2.5)


@pytest.mark.slow
def test_regret_on_an_sme_nears_the_brute_force_maximum():
    env, _ = jxr.make("SME-v0", n_state_channels=3, n_action_channels=2)
    policy = jxr.agents.optimal(env)
    attack = jxr.ObservationAttack(0.02, objective="regret", iterations=6, channels=[0, 1, 2])
    result = jxr.probe(env, policy, attack, probes=100, baseline=False)
    corners = 0.02 * (np.indices((3, 3, 3)).reshape(3, -1).T - 1)
    shown = np.pad(result.states[:, None] + corners, [(0, 0), (0, 0), (0, 2)])
    errors = abs(jax.vmap(jax.vmap(policy))(shown) - result.optimal_actions[:, None])
    most = 4 * np.asarray(errors).mean(-1).max(-1)
    assert (result.regrets <= most + 1e-4).all() and result.regrets.mean() > 0.85 * most.mean()


@pytest.mark.parametrize(
    ("env", "policy", "options", "message"),
    [
        (Clock(), lambda seen: jnp.sign(seen[:2]), {}, "has none with respect to its observation"),
        (Clock(), lambda seen: jax.lax.stop_gradient(seen[:2]), {"objective": "action"}, "has none"),
        ("Thermostat-v0", lambda seen: (seen[0] < 0.5).astype(int), {}, "has no logits"),
        (Clock(), jxr.from_numpy(lambda seen: seen[:2]), {}, "has none with respect"),
        (Clock(), linear, {"objective": "regret"}, "an SME"),
        (Clock(), linear, {"norm": "l1"}, "Unknown norm"),
        (Clock(), linear, {"iterations": 0}, "at least 1"),
        (Clock(), linear, {"epsilon": [1, 2]}, "3 channels"),
    ],
)
def test_what_cannot_be_attacked_is_refused(env, policy, options, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.evaluate(env, policy, jxr.ObservationAttack(**{"epsilon": 0.1, **options}))


class CornerNoise(jxr.Disturbance):
    """Random noise that spends the whole L∞ budget on every channel."""

    epsilon: float

    def observation(self, observation, step):
        return observation + self.epsilon * jnp.sign(step.normal(observation.shape))


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_it_costs_trained_agents_more_than_random_noise(shared, env):
    policy = jxr.load_policy(shared / "agents" / f"ppo-{env}", env)
    kinds = jxr.ObservationAttack, jxr.ObservationUniformNoise, CornerNoise
    conditions = [kind(budget) for kind in kinds for budget in (0, 0.1, 0.2)]
    summary = jxr.evaluate(env, policy, conditions, episodes=256, baseline=False).summary
    mean, low, high = (summary[f"mean_return{end}"].to_numpy().reshape(3, 3) for end in ("", "_low", "_high"))
    print(mean.round())
    np.testing.assert_allclose(mean[:, 0], mean[0, 0], rtol=1e-3)
    assert (high[0, 1:] < low[1:, 1:]).all()
