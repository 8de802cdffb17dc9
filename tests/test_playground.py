import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jxr
from jaxrobust.core.draws import Draws, root_of

pytestmark = pytest.mark.slow
STEPS = 30


@pytest.fixture(scope="module")
def task():
    return pytest.importorskip("mujoco_playground").registry.load(
        "CartpoleBalance", config_overrides={"impl": "jax"}
    )


def push(observation):
    return 0.5 + observation[2:3]


def test_the_baseline_is_playgrounds_own_and_changed_physics_is_mujocos(task):
    import mujoco

    change = jxr.chain(jxr.ParameterScale(pole_1_mass=3.0), jxr.ParameterChange(gravity=[0, 0, -20]))
    last = {"qvel": jxr.Last(lambda step: step.state.data.qvel[1])}
    episodes = jxr.evaluate(task, push, change, episodes=1, horizon=STEPS, metrics=last).episodes
    assert episodes["length"].tolist() == [STEPS] * 2

    first = state = jax.jit(task.reset)(Draws(root_of(jax.random.key(0)), 0).key("reset"))
    step, total = jax.jit(task.step), 0
    for _ in range(STEPS):
        state = step(state, push(state.obs))
        total += float(state.reward)
    assert episodes["episode_return"][0] == pytest.approx(total, rel=1e-4)

    model = task.mj_model.__copy__()
    model.body("pole_1").mass *= 3
    model.opt.gravity[2] = -20
    data = mujoco.MjData(model)
    data.qpos, data.qvel = first.data.qpos, first.data.qvel
    mujoco.mj_forward(model, data)
    for _ in range(STEPS):
        data.ctrl = 0.5 + data.xmat[2, 2]
        mujoco.mj_step(model, data)
    assert episodes["qvel"][1] == pytest.approx(data.qvel[1], rel=1e-3)
    assert episodes["qvel"][0] != pytest.approx(data.qvel[1], rel=0.05)


def test_arrays_and_their_named_rows_follow_each_other(task):
    _, params = jxr.make("CartpoleBalance")
    assert params.max_steps_in_episode == 1000
    assert params.replace(pole_1_mass=0.5).body_mass.tolist() == [0, 1, 0.5]
    assert params.replace(body_mass=jnp.arange(3.0)).cart_mass == 1
    np.testing.assert_array_equal(params.slide_gear, task.mj_model.actuator_gear[0].astype(np.float32))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"pole_mass": 2}, "Did you mean 'pole_1_mass'"), ({"geom_friction": 2}, "never reads")],
)
def test_a_parameter_without_effect_is_refused(task, change, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.evaluate(task, push, jxr.ParameterScale(**change))


@pytest.mark.long
def test_a_walker_slips_when_it_is_pushed():
    env = pytest.importorskip("mujoco_playground").registry.load(
        "WalkerWalk", config_overrides={"impl": "jax"}
    )
    # With its own two iterations, MuJoCo's solver is far from Coulomb's law on ice.
    env._mjx_model = env.mjx_model.tree_replace({"opt.iterations": 30, "opt.ls_iterations": 30})
    mass = env.mj_model.body_mass.sum() + 2 * env.mj_model.body("torso").mass[0]
    factors = np.array([1, 0.1, 0.01, 0])
    ice = jxr.sweep(jxr.ParameterScale, floor_friction=factors, torso_mass=3)
    centre = {"x": jxr.Last(lambda step: step.state.data.subtree_com[1, 0])}
    changes = jxr.chain(ice, jxr.ParameterChange(torso_force_x=100))
    result = jxr.evaluate(env, lambda _: jnp.zeros(6), changes, episodes=4, horizon=80, metrics=centre)
    # After 2 s under Coulomb's law. With full friction it only falls over.
    acceleration = 100 / mass - factors * 0.7 * 9.81
    distances = result.summary["mean_x"][1:].to_numpy()
    assert distances[1:] == pytest.approx(2 * acceleration[1:], abs=0.7) and distances[0] < 1.6
    assert not result.summary["invalid"].any()
