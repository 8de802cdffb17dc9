"""Gymnasium's robots, edited and stepped by hand: the truth for ours."""

import gymnasium
import jax.numpy as jnp
import mujoco
import numpy as np

import jaxrobust as jxr
from jaxrobust.envs.robots.quiet import quiet

make = quiet(gymnasium.make)
FIELDS = {
    "mass": "body_mass",
    "inertia": "body_inertia",
    "damping": "dof_damping",
    "armature": "dof_armature",
    "stiffness": "jnt_stiffness",
    "gear": "actuator_gear",
}


def scale(model, name, factor):
    if name == "gravity":
        model.opt.gravity *= factor
    elif name == "friction":
        model.geom_friction[:, 0] *= factor
    elif name in FIELDS:
        getattr(model, FIELDS[name])[...] *= factor
    else:
        model.body(name.removesuffix("_mass")).mass *= factor
    mujoco.mj_setConst(model, mujoco.MjData(model))


def playing(actions):
    """A policy that plays these actions in turn."""
    return jxr.MemoryPolicy(
        lambda *_: (),
        lambda table, memory, percept, key: (table[percept.step], memory, {}),
        jnp.asarray(actions),
    )


def columns(steps, name):
    return steps.filter(regex=rf"^{name}(_\d+)?$").to_numpy(float)


@quiet
def follow(env, steps, push=lambda step, data: None):
    """What `env` gives from the first state of these recorded `steps`, under their actions."""
    env.reset(seed=0)
    inner, answers = env.unwrapped, []
    inner.set_state(columns(steps, "state.qpos")[0], columns(steps, "state.qvel")[0])
    first = inner._get_obs()
    for step, action in enumerate(columns(steps, "applied_action").astype(np.float32)):
        push(step, inner.data)
        answers.append(env.step(action))
    return first, answers


def assert_same_steps(env, steps, ending, push=lambda step, data: None, tolerance=1e-5):
    first, answers = follow(env, steps, push)
    observations, rewards, terminated, _, infos = zip(*answers, strict=True)
    close = {"rtol": tolerance, "atol": tolerance}
    np.testing.assert_allclose(columns(steps, "observation")[0], first, **close)
    np.testing.assert_allclose(columns(steps, "next_observation"), observations, **close)
    np.testing.assert_allclose(steps["reward"], rewards, **close)
    assert list(terminated) == [False] * (len(steps) - 1) + [ending == "terminated"]
    assert {name.split(".")[1].rstrip("_0123456789") for name in steps.filter(like="info.")} == infos[
        0
    ].keys()
    for name in infos[0].keys() - {"tendon_length", "tendon_velocity"}:
        np.testing.assert_allclose(
            steps[f"info.{name}"], [info[name] for info in infos], **close, err_msg=name
        )
    for name in infos[0].keys() & {
        "tendon_length",
        "tendon_velocity",
    }:  # Gymnasium hands out its live arrays.
        np.testing.assert_allclose(columns(steps, f"info.{name}")[-1], infos[-1][name], **close)
