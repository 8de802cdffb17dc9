"""Each disturbance against what it is defined to do, and all of them against the contract."""

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from toys import Clock, DictClock, earn_one, echo, rest

import jaxrobust as jxr

STEPS = np.arange(20)


def steps_under(disturbance, env=None, policy=echo, episodes=1, **options):
    """The trajectories, as a function from a column to its values [episodes, steps]."""
    options |= {"episodes": episodes, "record": episodes, "baseline": False}
    table = jxr.evaluate(env or Clock(), policy, disturbance, **options).trajectories
    return lambda column: table[column].to_numpy().reshape(episodes, -1).squeeze()


def signal_cases():
    """For each fault of a signal, the arguments of a real one and of one at zero strength."""
    return {
        "Noise": ({"std": 0.1, "mean": 0.1}, {"std": 0}),
        "UniformNoise": ({"amplitude": 0.1}, {"amplitude": 0}),
        "CorrelatedNoise": ({"std": 0.1}, {"std": 0}),
        "Bias": ({"offset": 0.1}, {"offset": 0}),
        "Gain": ({"factor": 0.5}, {"factor": 1}),
        "Drift": ({"rate": 0.1}, {"rate": 0}),
        "Quantization": ({"resolution": 0.3}, {"resolution": 0}),
        "Saturation": ({"limit": 0.2}, {"limit": 1e9}),
        "Dropout": ({"probability": 0.3}, {"probability": 0}),
        "Stuck": ({"probability": 0.3, "duration": 3}, {"probability": 0}),
        "Delay": ({"steps": 2, "jitter": 1}, {"steps": 0}),
    }


CONTRACT = {
    side + kind: case for side in ("Observation", "Action") for kind, case in signal_cases().items()
} | {
    "ActionImpulse": ({"magnitude": 1, "time": 3}, {"magnitude": 0, "time": 3}),
    "ActionRepeat": ({"repeats": 2}, {"repeats": 0}),
    "RandomAction": ({"probability": 0.3}, {"probability": 0}),
    "RandomObservation": ({"probability": 0.3}, {"probability": 0}),
    "FalseDetection": ({"probability": 0.3}, {"probability": 0}),
    "MissedDetection": ({"probability": 0.3}, {"probability": 0}),
    "ObservationAttack": ({"epsilon": 0.1}, {"epsilon": 0}),
    "RewardNoise": ({"std": 0.1}, {"std": 0}),
    "RewardDelay": ({"steps": 2}, {"steps": 0}),
    "StatePush": ({"place": 0.1}, {"place": 0}),
    "StateNoise": ({"place": 0.1}, {"place": 0}),
    "ParameterChange": ({"wage": 2}, {"wage": 1}),
    "ParameterScale": ({"wage": 2}, {"wage": 1}),
    "ParameterDrift": ({"wage": 0.1}, {"wage": 0}),
    "ParameterCycle": ({"wage": 0.1, "period": 7}, {"wage": 0, "period": 7}),
    "ParameterWalk": ({"wage": 0.1}, {"wage": 0}),
}


class Sniffer(Clock):
    def get_obs(self, state, params=None, key=None):
        return jnp.int32(state.time % 2)


def test_the_contract_covers_every_built_in():
    kinds = vars(jxr.disturbances)
    kinds = {name: kind for name, kind in kinds.items() if isinstance(kind, type) and hasattr(kind, "hooks")}
    assert {n for n, kind in kinds.items() if kind.hooks()} == set(CONTRACT)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTRACT)
def test_contract(name):
    real, zero = (getattr(jxr, name)(**arguments) for arguments in CONTRACT[name])
    env = Sniffer() if name.endswith("Detection") else Clock()
    policy = echo if name.endswith("Attack") else None
    jxr.check_disturbance(
        real, env, zero=zero, policy=policy, params={"wage": 1.0, "ends_at": 5, "end_spread": 20.0}
    )


class Idle(jxr.Disturbance):
    def action(self, action, step):
        return action


class Impure(jxr.Disturbance):
    def action(self, action, step):
        return action + np.random.default_rng().normal(size=2)


@pytest.mark.parametrize(
    ("disturbance", "zero", "fault"),
    [
        (Idle(), None, "no effect"),
        (Impure(), None, "depends on more"),
        (jxr.ActionGain(2), jxr.ActionGain(0), "not nominal"),
    ],
)
def test_the_contract_catches_faults(disturbance, zero, fault):
    with pytest.raises(AssertionError, match=fault):
        jxr.check_disturbance(disturbance, Clock(), zero=zero)


@pytest.mark.slow
def test_a_users_own_disturbance_with_memory():
    class Lag(jxr.Disturbance):
        share: float

        def observation(self, observation, step):
            before = step.recall("filtered", observation)
            return step.remember("filtered", observation + self.share * (before - observation))

    expected = pd.Series(STEPS).ewm(alpha=0.25, adjust=False).mean()
    np.testing.assert_allclose(steps_under(Lag(0.75))("seen_0"), expected, rtol=1e-5)
    jxr.check_disturbance(Lag(0.5), Clock(), zero=Lag(0))


def test_noise_reaches_the_policy_from_the_first_step_and_spares_the_state():
    column = steps_under(jxr.ObservationNoise(std=[0.5, 2, 0], mean=[1, 0, 0]), episodes=2000, horizon=3)
    errors = [column(f"action_{i}") - column(f"observation_{i}") for i in (0, 1)]
    for step in range(3):
        assert stats.kstest(errors[0][:, step], stats.norm(1, 0.5).cdf).pvalue > 0.001
        assert stats.kstest(errors[1][:, step], stats.norm(0, 2).cdf).pvalue > 0.001
    assert abs(np.corrcoef(np.hstack(errors).T) - np.eye(6)).max() < 0.08
    assert (column("seen_2") == 0).all()
    assert (column("next_observation_0") == [1, 2, 3]).all()


def test_noise_on_dict_observations_spares_integers():
    column = steps_under(jxr.ObservationNoise(0.5), DictClock(), lambda o: o["pair"], episodes=100)
    assert column("action_1").std() == pytest.approx(0.5, rel=0.06)
    assert (column("seen.count") == STEPS).all()


@pytest.mark.parametrize(
    ("env", "arguments", "changed"),
    [
        (Clock(), {"offset": 1, "channels": 1}, {"seen_1": 1}),
        (Clock(), {"offset": [1, 2], "channels": [2, 0]}, {"seen_2": 1, "seen_0": 2}),
        (DictClock(), {"offset": 1, "channels": "pair"}, {"seen.pair_0": 1, "seen.pair_1": 1}),
        (DictClock(), {"offset": 1, "channels": [2]}, {"seen.pair_1": 1}),
    ],
)
def test_other_channels_stay_bit_identical(env, arguments, changed):
    table = jxr.evaluate(
        env, rest, jxr.ObservationBias(**arguments), episodes=1, record=1, baseline=False
    ).trajectories
    for name in table.filter(regex="^seen"):
        true = table[name.replace("seen", "observation")]
        assert (table[name] == true + true.dtype.type(changed.get(name, 0))).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("disturbance", "expected"),
    [
        (jxr.ObservationDelay(3), np.maximum(STEPS - 3, 0)),
        (jxr.ObservationDelay(9, start=12), np.where(STEPS < 12, STEPS, STEPS - 9)),
        (jxr.ObservationGain(1.5, start=5, stop=8), STEPS * np.where((STEPS >= 5) & (STEPS < 8), 1.5, 1)),
        (jxr.ObservationDrift(0.5, start=10), STEPS + 0.5 * np.maximum(STEPS - 10, 0)),
        (jxr.ObservationQuantization(3), 3 * np.round(STEPS / 3)),
        (jxr.ObservationSaturation(2, center=5), STEPS.clip(3, 7)),
        (jxr.ObservationDropout(1, fill=-1, stop=4), np.where(STEPS < 4, -1, STEPS)),
        (jxr.ObservationStuck(start=5, stop=9), np.where((STEPS >= 5) & (STEPS < 9), 4, STEPS)),
        (jxr.ActionDelay(2), np.maximum(STEPS - 2, 0)),
        (jxr.ActionRepeat(2), STEPS // 3 * 3),
        (jxr.ActionImpulse(10, time=6.9), STEPS + 10 * (STEPS == 6)),
        (jxr.chain(jxr.ActionBias(1), jxr.ActionGain(2), jxr.ObservationBias(3)), 2 * (STEPS + 4)),
    ],
    ids=lambda value: repr(value) if hasattr(value, "parts") else "",
)
def test_signal_faults(disturbance, expected):
    np.testing.assert_array_equal(steps_under(disturbance)("applied_action_0"), expected)


@pytest.mark.slow
def test_random_faults_have_their_distributions():
    def errors(disturbance):
        return steps_under(disturbance, episodes=500)("applied_action_0") - STEPS

    assert stats.kstest(errors(jxr.ActionUniformNoise(2)).ravel(), "uniform", (-2, 4)).pvalue > 0.001
    correlated = errors(jxr.ActionCorrelatedNoise(2, correlation=0.8))
    np.testing.assert_allclose(correlated.std(0), 2, rtol=0.12)
    assert np.corrcoef(correlated[:, 1:].ravel(), correlated[:, :-1].ravel())[0, 1] == pytest.approx(
        0.8, abs=0.02
    )
    lags = -errors(jxr.ActionDelay(1, jitter=2))[:, 3:].ravel().astype(int)
    np.testing.assert_allclose(np.bincount(lags) / lags.size, [0, 1 / 3, 1 / 3, 1 / 3], atol=0.02)
    assert errors(jxr.ActionBias(1, probability=0.3)).mean() == pytest.approx(0.3, abs=0.015)
    stuck = -errors(jxr.ActionStuck(0.1, duration=3, start=1))
    assert (stuck[:, 2:][stuck[:, 1:-1] == 1] == 2).all()


@pytest.mark.slow
def test_random_actions_cover_a_discrete_space_evenly():
    actions = steps_under(jxr.RandomAction(0.6), "MountainCar-v0", lambda o: 0, episodes=50)("applied_action")
    np.testing.assert_allclose(np.bincount(actions.ravel()) / actions.size, [0.6, 0.2, 0.2], atol=0.015)


@pytest.mark.slow
def test_rewards_are_disturbed_only_for_the_policy():
    def report(params, memory, percept, key):
        return jnp.array([percept.step + 1, percept.last_reward]), memory

    column = steps_under(jxr.RewardDelay(2), policy=jxr.MemoryPolicy(lambda *_: None, report))
    np.testing.assert_array_equal(column("reward"), STEPS + 1)
    np.testing.assert_array_equal(column("action_1"), np.maximum(STEPS - 2, 0))


@pytest.mark.parametrize(
    ("env", "dt", "times"),
    [("Pendulum-v1", 0.05, [0, 0.15, 0.35, 0.349, 1.0, 9.95]), ("Pendulum-v1", 0.1, [0.3, 0.7, 15])],
)
def test_an_impulse_fires_once_in_the_step_that_contains_its_time(env, dt, times):
    impulses = jxr.sweep(jxr.ActionImpulse, magnitude=5, time=times)
    metrics = {
        "total": jxr.Sum(lambda step: step.applied_action),
        "when": jxr.Sum(lambda step: (step.length - 1) * (step.applied_action > 0)),
    }
    conditions = jxr.chain(jxr.ParameterChange(dt=dt), impulses)
    table = jxr.evaluate(env, lambda o: 0.0, conditions, episodes=1, metrics=metrics, baseline=False).episodes
    assert (table.total == 5).all()  # Beyond the action space, and not clipped to it.
    assert table.when.tolist() == [round(time * 1000) // round(dt * 1000) for time in times]


@pytest.mark.parametrize(
    ("disturbance", "expected"),
    [
        (jxr.ParameterScale(wage=1.1), np.full(20, 2.2)),
        (jxr.ParameterChange(wage=5, start=4), np.where(STEPS < 4, 2, 5)),
        (jxr.ParameterDrift(wage=0.1, relative=True), 2 * (1 + 0.1 * STEPS)),
        (jxr.ParameterCycle(wage=0.5, period=8), 2 + 0.5 * np.sin(2 * np.pi * STEPS / 8)),
    ],
    ids=["scale", "step", "drift", "cycle"],
)
def test_parameters_follow_their_course_in_every_episode(disturbance, expected):
    rewards = steps_under(disturbance, policy=rest, episodes=40, params={"wage": 2})("reward")
    np.testing.assert_allclose(rewards, np.tile(expected, (40, 1)), atol=1e-5)


@pytest.mark.slow
def test_walks_and_pushes():
    both = jxr.chain(jxr.ParameterWalk(wage=0.5), jxr.StateNoise(place=2))
    column = steps_under(both, policy=rest, episodes=2000)
    np.testing.assert_allclose(column("reward").std(0), 0.5 * np.sqrt(STEPS), rtol=0.06)
    np.testing.assert_allclose(column("next_state.place").std(0), 2 * np.sqrt(STEPS + 1), rtol=0.06)
    pushed = steps_under(jxr.StatePush(place=3, start=5, stop=7))("next_observation_2")
    np.testing.assert_array_equal(pushed, 3 * (STEPS - 4).clip(0, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value", "derived"),
    [
        ("masspole", 0.5, {"total_mass": 1.5, "polemass_length": 0.25}),
        ("masscart", 2.0, {"total_mass": 2.1}),
        ("length", 1.0, {"polemass_length": 0.1}),
    ],
)
def test_cartpoles_derived_parameters_follow(name, value, derived):
    env, params = gymnax.make("CartPole-v1")
    options = {"policy": lambda o: 1, "horizon": 5}
    changed = steps_under(jxr.ParameterChange({name: value}), env, **options)
    given = steps_under(None, env, params=params.replace(**{name: value}), **options)
    start = {field: changed(f"state.{field}")[0] for field in ("x", "x_dot", "theta", "theta_dot", "time")}
    state, truth = type(env.reset(jax.random.key(0))[1])(**start), params.replace(**{name: value}, **derived)
    for step in range(5):
        observation, state, *_ = env.step_env(None, state, 1, truth)
        for column in (changed, given):
            np.testing.assert_allclose(
                [column(f"next_observation_{i}")[step] for i in range(4)], observation, atol=1e-5
            )


def test_nested_parameters_have_dotted_names():
    env, _ = jxr.make("SME-v0", n_state_channels=2, n_action_channels=1)
    flat = jxr.ParameterScale({"layers.0": 0})  # The optimum is then one half everywhere.
    assert jxr.evaluate(env, lambda o: 0.5, flat, episodes=3).summary.mean_return[1] == 100


@pytest.mark.slow
def test_conditions_are_paired_and_a_chain_keeps_its_draws():
    noise = jxr.ActionNoise(1)
    others = [jxr.ActionNoise(2), jxr.chain(jxr.ObservationNoise(1), noise), jxr.ActionNoise(0)]
    result = jxr.evaluate(Clock(), rest, [noise, *others], episodes=50)
    baseline, once, twice, chained, zero = result.episodes.episode_return.to_numpy().reshape(5, 50)
    assert once.std() > 3
    np.testing.assert_allclose([twice / 2, chained], [once, once], atol=1e-5)
    np.testing.assert_array_equal(zero, baseline)


def test_a_sweep_of_delays_is_one_program(compilations):
    jxr.evaluate(Clock(), echo, jxr.sweep(jxr.ObservationDelay, steps=[0, 2, 13]), episodes=3)
    assert compilations.count("jit(advance)") == 1
    summary = jxr.evaluate(Clock(), echo, jxr.sweep(jxr.ObservationDelay, steps=[1, 16]), episodes=3).summary
    assert compilations.count("jit(advance)") == 1
    assert summary.mean_return.tolist() == [190, 171, 6]


def test_sweeps_grids_labels_and_columns():
    paired = jxr.sweep(jxr.ActionNoise, mean=[0.25, 0.5], std=np.array([0.05, 0.1]))
    assert list(map(repr, paired)) == ["ActionNoise(std=0.05, mean=0.25)", "ActionNoise(std=0.1, mean=0.5)"]
    product = jxr.grid(jxr.ActionNoise, std=[1, 2], mean=[3, 4, 5])
    assert [(d.std, d.mean) for d in product] == [(s, m) for s in (1, 2) for m in (3, 4, 5)]
    twins = jxr.sweep(jxr.ParameterChange, length=[0.7, 0.7], gravity=12)
    result = jxr.evaluate("CartPole-v1", lambda o: 1, twins, episodes=2)
    label = "ParameterChange(length=0.7, gravity=12)"
    assert result.summary.condition.tolist() == ["baseline", label, f"{label} #2"]
    np.testing.assert_array_equal(result.episodes["ParameterChange.length"], [np.nan] * 2 + [0.7] * 4)
    assert result.episodes.length.between(5, 15).all()


class Reshaping(jxr.Disturbance):
    def observation(self, observation, step):
        return observation[:1]


class Rounded(jxr.Disturbance):
    def action(self, action, step):
        return action + 0.1


@pytest.mark.parametrize(
    ("env", "make", "message"),
    [
        ("CartPole-v1", lambda: jxr.ParameterChange(gravty=1), "Did you mean 'gravity'"),
        (
            "Acrobot-v1",
            lambda: jxr.ParameterChange(link_length_2=2),
            "never reads the parameter 'link_length_2'",
        ),
        (Clock(), lambda: jxr.ParameterScale(wage=2, unused=2), "never reads the parameter 'unused'"),
        (Clock(), lambda: jxr.ParameterChange(max_steps_in_episode=5), "horizon="),
        (Clock(), lambda: jxr.ParameterChange(ends_at=2.5), "cannot hold 2.5"),
        (Clock(), lambda: jxr.ParameterScale(ends_at=1.1), "discrete"),
        (Clock(), lambda: jxr.ParameterChange(wage=[1, 2]), "has shape"),
        (Clock(), lambda: jxr.ParameterChange(), "needs a name and a value"),
        (Clock(), lambda: jxr.StatePush(plaice=1), "Did you mean 'place'"),
        ("CartPole-v1", lambda: jxr.ActionNoise(0.1), "discrete action. Use RandomAction"),
        ("CartPole-v1", lambda: jxr.ActionImpulse(1, 0.1), "discrete action. Use RandomAction"),
        ("CartPole-v1", lambda: jxr.ActionDropout(0.5, fill=0.5), "whole number"),
        ("CartPole-v1", Rounded, r"got int32\[\] and must not return float32"),
        (Sniffer(), lambda: jxr.ObservationNoise(0.1), "discrete observation"),
        (DictClock(), lambda: jxr.ObservationNoise(0.1, channels="count"), "discrete observation"),
        (DictClock(), lambda: jxr.ObservationNoise(0.1, channels="pear"), "Did you mean 'pair'"),
        (Clock(), lambda: jxr.ObservationNoise([0.1, 0.2]), "has 2 values, but the observation has 3"),
        (Clock(), lambda: jxr.ObservationNoise(0.1, channels=[3]), "names channel 3"),
        (Clock(), lambda: jxr.ObservationDelay([1, 2, 3]), "one number"),
        (Clock(), lambda: jxr.ObservationNoise(-1), "std must be at least 0"),
        (Clock(), lambda: jxr.ObservationNoise(np.nan), "must be finite"),
        (Clock(), lambda: jxr.ObservationNoise("0.1"), "must be a number"),
        (Clock(), lambda: jxr.ObservationNoise(stdd=1), "Did you mean 'std'"),
        (Clock(), lambda: jxr.ObservationDelay(1.5), "whole number"),
        (Clock(), lambda: jxr.ObservationDelay(10**9), "at most 1024"),
        (Clock(), lambda: jxr.ActionBias(1, start=20), "past the horizon"),
        (Clock(), lambda: jxr.ActionBias(1, start=5, stop=5), "never act"),
        (Clock(), lambda: jxr.ActionImpulse(1, 20), "past the horizon"),
        ("Pendulum-v1", lambda: jxr.ActionImpulse(1, 10.0), "past the horizon"),
        (
            "Pendulum-v1",
            lambda: jxr.chain(jxr.ParameterScale(dt=0.1), jxr.ActionImpulse(1, 5)),
            "in step 1000",
        ),
        (Clock(), lambda: jxr.RewardNoise(1), "never reads its rewards"),
        (Clock(), lambda: jxr.sweep(jxr.ActionNoise, std=[1, 2], mean=[1, 2, 3]), "equal length"),
        (Clock(), lambda: jxr.sweep(jxr.ActionNoise, std=[]), "empty"),
        (Clock(), lambda: jxr.grid(jxr.ActionNoise, std=range(1000), mean=range(1000)), "100,000 conditions"),
        (Clock(), lambda: jxr.ParameterScale(wage={"a": 1}), "wage must be a number"),
        (Clock(), lambda: jxr.ParameterScale(2), "needs names and their values"),
        (Clock(), lambda: jxr.ObservationNoise(1, channels=""), "channels must be a number"),
        (Clock(), lambda: jxr.StateNoise({}), "names no state field"),
        (Clock(), jxr.Disturbance, "disturb"),
        (Clock(), Reshaping, r"got float32\[3\] and must not return float32\[1\]"),
    ],
)
def test_what_cannot_work_is_refused(env, make, message):
    policy = rest if not isinstance(env, str) else lambda o: 0
    with pytest.raises(jxr.InputError, match=message):
        jxr.evaluate(env, policy, make())


def test_measures():
    metrics = {
        "total": jxr.Sum(lambda step: step.action),
        "average": jxr.Mean(lambda step: step.observation[0]),
        "peak": jxr.Max(lambda step: -step.observation[0]),
        "late": jxr.Violations(lambda step: step.length <= 15),
        "error": jxr.TrackingError(),
        "failure": jxr.TimeToFailure(lambda step: step.state.place > 2.5),
        "death": jxr.TimeToFailure(),
    }
    result = jxr.evaluate(Clock(), earn_one, jxr.StatePush(place=1), episodes=20, metrics=metrics)
    expected = [20, 10.5, -1, 5, np.sqrt(np.mean((STEPS + 1.0) ** 2)), 3, np.nan]
    np.testing.assert_allclose(result.episodes[list(metrics)].iloc[-1], expected, rtol=1e-6)
    assert result.summary.failure_defined_rate.tolist() == [0, 1]
    assert result.summary.mean_failure[1] == 3


def test_recovery_time_of_a_decaying_push():
    # With the heater off, a push of m decays as m·exp(−n/3), n counting from the step of the push.
    pushes = jxr.sweep(jxr.StatePush, temperature=[0.01, 1, 5, 1e30], start=20, stop=21)
    options = {
        "params": {"target": 0},
        "starts": [0.0],
        "horizon": 60,
        "metrics": {"back": jxr.RecoveryTime(0.1)},
    }
    times = jxr.evaluate("Thermostat-v0", lambda o: 0, pushes, **options).episodes.back
    np.testing.assert_array_equal(times, [np.nan, 0, *(np.ceil(3 * np.log([10, 50])) - 1), np.nan])


@pytest.mark.slow
def test_wrap_trains_on_what_evaluate_measures():
    faults = jxr.chain(jxr.ObservationDelay(2), jxr.ActionBias(1, start=3), jxr.ParameterDrift(wage=0.5))
    env = jxr.wrap(Clock(), jxr.chain(faults, jxr.RewardDelay(1)), params={"ends_at": 8})
    expected = steps_under(faults, params={"ends_at": 8})("reward")
    observation, state = env.reset(jax.random.key(0))
    for step in [*range(8), *range(8)]:  # The second episode starts afresh.
        assert observation[0] == max(step - 2, 0)
        observation, state, reward, terminated, truncated, info = env.step(
            jax.random.key(step), state, echo(observation)
        )
        assert (info["true_reward"], reward) == (expected[step], expected[step - 1] if step else 0)
        assert (terminated, truncated) == (step == 7, False)


@pytest.mark.slow
def test_wrap_draws_a_scenario_for_each_episode():
    scenario = {"wage": "${uniform: 1, 2}", "disturbances": {"ActionDelay": {"steps": "${discrete: 0, 6}"}}}
    summary = jxr.evaluate(jxr.wrap(Clock(), scenario=scenario), rest, episodes=2000).summary
    assert summary.mean_return[0] == pytest.approx(30, abs=0.5)
    assert summary.std_return[0] == pytest.approx(20 / np.sqrt(12), rel=0.05)
    with pytest.raises(jxr.InputError, match="never reads"):
        jxr.wrap(Clock(), jxr.ParameterChange(unused=2))
