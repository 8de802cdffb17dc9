"""Box2D, PyBullet, highway-env and Stable-Baselines3's vector environments, against plain loops."""

import json

import gymnasium
import gymnasium.utils.env_checker
import jax.numpy as jnp
import numpy as np
import pytest
from hosts import SEED, TellsSeed, evaluate, plain_return, returns_of, seeds_of

import jaxrobust as jxr

for module in "Box2D", "highway_env", "pybullet_envs_gymnasium", "stable_baselines3":
    pytest.importorskip(
        module, reason='needs the extras peers and simulators: pip install -e ".[peers,simulators]"'
    )

from gymnasium.envs.box2d import bipedal_walker, lunar_lander  # noqa: E402
from stable_baselines3 import PPO  # noqa: E402
from stable_baselines3.common import env_checker, env_util, monitor, vec_env  # noqa: E402

pytestmark = pytest.mark.slow

AGENTS = {"LunarLander-v3": "ppo-LunarLander-v2", "BipedalWalker-v3": "ppo-BipedalWalker-v3"}


def agent(shared, env_id):
    return jxr.load_policy(shared / "checkpoints" / AGENTS[env_id], env_id)


def land(observation):
    """By comparisons alone, so that NumPy and JAX choose alike."""
    return 2 * (observation[3] < -0.3) + (observation[3] >= -0.3) * (1 + 2 * (observation[4] > 0))


def stride(observation):
    return (observation[np.array([5, 7, 10, 12])] > 0.1) * np.float32(-1) + np.float32(0.5)


def set_gravity(env, value):
    env.world.gravity = 0, value


def set_friction(env, value):
    for body in env.terrain:
        body.fixtures[0].friction = value
    for contact in env.world.contacts:
        contact.ResetFriction()


def window(edit, start, stop=10**9, nominal=None):
    """By hand: `edit(env, value)` at the step `start`, and back at `stop`."""
    return lambda value: (
        lambda env, step: edit(env, value) if step == start else edit(env, nominal) if step == stop else None
    )


def constant(module, name):
    return lambda env, value: setattr(module, name, value)


LANDER, WALKER = "LunarLander-v3", "BipedalWalker-v3"
CHANGES = [
    (LANDER, jxr.ParameterChange(gravity=-30, start=20), window(set_gravity, 20)(-30)),
    (LANDER, jxr.ParameterChange(gravity=-3, start=5, stop=9), window(set_gravity, 5, 9, -10)(-3)),
    (LANDER, jxr.ParameterDrift(gravity=-0.25), lambda env, step: set_gravity(env, -10 - 0.25 * step)),
    (
        LANDER,
        jxr.ParameterScale(main_engine_power=0.5),
        window(constant(lunar_lander, "MAIN_ENGINE_POWER"), 0)(6.5),
    ),
    (
        LANDER,
        jxr.ParameterChange(side_engine_power=2),
        window(constant(lunar_lander, "SIDE_ENGINE_POWER"), 0)(2),
    ),
    (WALKER, jxr.ParameterChange(gravity=-5, start=4), window(set_gravity, 4)(-5)),
    (
        WALKER,
        jxr.ParameterChange(motor_torque=20, start=4),
        window(constant(bipedal_walker, "MOTORS_TORQUE"), 4)(20),
    ),
    (WALKER, jxr.ParameterChange(ground_friction=0.1, start=9), window(set_friction, 9)(0.1)),
]


@pytest.mark.parametrize(("env_id", "change", "by_hand"), CHANGES, ids=[repr(each[1]) for each in CHANGES])
def test_box2d_physics_changes_as_by_hand(env_id, change, by_hand, monkeypatch):
    act = land if env_id == LANDER else stride
    result = evaluate(TellsSeed(gymnasium.make(env_id)), act, change, episodes=4, horizon=150, metrics=SEED)
    nominal, changed = returns_of(result)
    for seed, *ours in zip(seeds_of(result.episodes), nominal, changed, strict=False):
        assert ours[0] == pytest.approx(
            plain_return(gymnasium.make(env_id), act, seed, horizon=150), rel=1e-5
        )
        with monkeypatch.context() as patch:
            for module, name in (lunar_lander, "MAIN_ENGINE_POWER"), (lunar_lander, "SIDE_ENGINE_POWER"):
                patch.setattr(module, name, getattr(module, name))
            patch.setattr(bipedal_walker, "MOTORS_TORQUE", 80)
            env = gymnasium.make(env_id)
            expected = plain_return(env, act, seed, lambda step, env=env: by_hand(env.unwrapped, step), 150)
        assert ours[1] == pytest.approx(expected, rel=1e-5) and ours[1] != ours[0]


def test_the_landers_wind():
    with pytest.raises(jxr.InputError, match="enable_wind"):
        jxr.breaking_point(LANDER, land, jxr.sweep(jxr.ParameterChange, wind_power=[0, 1000]))
    winds = [
        jxr.ParameterChange(wind=12),
        jxr.ParameterChange(enable_wind=True),
        jxr.ParameterChange(wind=9, start=9),
    ]
    result = evaluate(
        lambda: TellsSeed(gymnasium.make(LANDER)), land, winds, episodes=100, horizon=100, metrics=SEED
    )
    made = [{}, {"enable_wind": True, "wind_power": 12, "turbulence_power": 0}, {"enable_wind": True}]
    *returns, late = returns_of(result)[:, -5:]
    for arguments, ours in zip(made, returns, strict=True):
        seeds = seeds_of(result.episodes)[-5:]
        assert ours == pytest.approx(
            [plain_return(gymnasium.make(LANDER, **arguments), land, s, horizon=100) for s in seeds], rel=1e-4
        )
    assert (late != returns[0]).all()


@pytest.mark.parametrize("env_id", AGENTS)
def test_the_zoos_agents_earn_their_known_returns(shared, env_id):
    [known] = json.loads((shared / "checkpoints" / AGENTS[env_id] / "expected.json").read_text())["returns"]
    env = gymnasium.make(env_id)
    plain_return(env, lambda _: env.action_space.sample(), 0)
    nominal, again = returns_of(evaluate(env, agent(shared, env_id), jxr.ObservationBias(0.0), episodes=40))
    assert (nominal == again).all()
    assert abs(nominal.mean() - known["mean"]) < 3 * np.hypot(known["se"], nominal.std() / 40**0.5)


@pytest.mark.long
def test_an_audit_of_the_lander_reaches_its_physics(shared):
    audit = jxr.audit(LANDER, agent(shared, LANDER), include="physics", episodes=8, progress=False)
    points = audit.summary.set_index("disturbance")["breaking_point"]
    assert 0 < points["gravity up"] < 3 and 0 < points["main_engine_power down"] < 0.9
    assert "enable_wind" in audit.tables["skipped"].set_index("disturbance")["reason"]["wind_power"]


@pytest.mark.parametrize("env_id", ["InvertedPendulumBulletEnv-v0", "HopperBulletEnv-v0"])
def test_a_pybullet_instance_that_has_been_reset(env_id):
    env = TellsSeed(gymnasium.make(env_id))
    env.reset(seed=0)
    zero = np.zeros(env.action_space.shape, np.float32)
    result = evaluate(env, lambda _: zero, episodes=60, metrics=SEED)
    expected = [plain_return(env, lambda _: zero, seed) for seed in seeds_of(result.episodes)]
    np.testing.assert_allclose(result.episodes["episode_return"], expected, rtol=1e-5)
    assert result.settings["lanes"] != [1] and np.mean(expected) > 15


def test_highway_env_needs_no_horizon():
    result = evaluate(
        lambda: TellsSeed(gymnasium.make("highway-fast-v0")), lambda _: 1, episodes=10, metrics=SEED
    )
    expected = [
        plain_return(gymnasium.make("highway-fast-v0"), lambda _: 1, s) for s in seeds_of(result.episodes)
    ]
    np.testing.assert_allclose(result.episodes["episode_return"], expected, rtol=1e-5)


@pytest.mark.parametrize("kind", [vec_env.DummyVecEnv, vec_env.SubprocVecEnv])
def test_a_vec_env_in_training_wrappers_gives_its_own_returns(kind, tmp_path):
    envs = env_util.make_vec_env("Pendulum-v1", 2, seed=0, vec_env_cls=kind, monitor_dir=str(tmp_path))
    envs.env_method("set_wrapper_attr", "g", 4.0)
    normalised = vec_env.VecNormalize(envs, clip_obs=1.5)
    envs = vec_env.VecFrameStack(vec_env.VecMonitor(normalised), 2)
    envs.reset()
    for _ in range(50):
        envs.step(np.ones((2, 1)))
    count, logs = normalised.obs_rms.count, [path.read_text() for path in sorted(tmp_path.iterdir())]

    def act(observation):
        return (observation[..., 5:] > observation[..., 2:3]) * np.float32(2) - 1

    result = evaluate(envs, act, jxr.ObservationNoise(0.1), episodes=4, record=4)
    assert (normalised.obs_rms.count, [path.read_text() for path in sorted(tmp_path.iterdir())]) == (
        count,
        logs,
    )
    noisy = result.trajectories.filter(regex="^seen").to_numpy()[-200:]
    assert (noisy[1:, :3] == noisy[:-1, 3:]).all()
    normalised.training = normalised.norm_reward = False
    envs.seed(
        seeds_of(
            evaluate(
                TellsSeed(gymnasium.make("Pendulum-v1")), lambda x: x[:1], episodes=1, metrics=SEED
            ).episodes
        )[0]
    )
    observation, total = envs.reset(), 0
    for _ in range(200):
        observation, reward, _, _ = envs.step(act(observation))
        total += reward
    envs.close()
    assert returns_of(result)[0, :2] == pytest.approx(total, rel=1e-4)


def test_vec_env_members_that_differ_are_refused():
    envs = vec_env.DummyVecEnv(
        [lambda g=g: monitor.Monitor(gymnasium.make("Pendulum-v1", g=g)) for g in (9, 10)]
    )
    with pytest.raises(jxr.InputError, match="g is not the same throughout"):
        evaluate(envs, lambda _: jnp.zeros(1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("env_id", "physics"),
    [(LANDER, "wind: ${uniform: 0, 20}"), ("Hopper-v5", "torso_mass: ${uniform: 2, 5}")],
)
def test_stable_baselines3_checks_a_wrapped_environment_and_trains_on_it(env_id, physics):
    env = jxr.wrap(
        gymnasium.make(env_id), jxr.chain(jxr.ObservationNoise(0.1), jxr.ActionDelay(1)), scenario=physics
    )
    env_checker.check_env(env)
    gymnasium.utils.env_checker.check_env(env, skip_render_check=True)
    assert PPO("MlpPolicy", env, n_steps=64, device="cpu").learn(128).num_timesteps == 128
