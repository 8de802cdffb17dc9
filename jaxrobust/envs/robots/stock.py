"""Recognising a Gymnasium environment that is one of our tasks, whatever has been done to its model."""

import copy
import inspect
import re
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from jaxrobust.envs.robots.quiet import quiet
from jaxrobust.envs.robots.tasks import TASKS, Task

_MODULE = re.compile(r"gymnasium\.envs\.mujoco\.(\w+)_v([45])")
_HARMLESS = (TimeLimit, OrderEnforcing, PassiveEnvChecker)
_CALLBACKS = ("passive", "control", "contactfilter", "sensor", "act_dyn", "act_gain", "act_bias")
_TRIAL_STEPS = 4


def task_of(env: gymnasium.Env) -> Task | None:
    """None for a subclass, a wrapper that changes anything, or code that has been replaced."""
    layer: Any = env
    while type(layer) in _HARMLESS and _is_untouched(layer):
        layer = layer.env
    known = _MODULE.fullmatch(type(layer).__module__)
    if not (known and known[1] in TASKS and _is_untouched(layer)) or layer.render_mode == "human":
        return None
    if any(getattr(mujoco, f"get_mjcb_{name}")() for name in _CALLBACKS) or _keeps_other_state(layer.model):
        return None
    task = TASKS[known[1]](layer, int(known[2]))
    return task if _agrees(layer, task) else None


def _is_untouched(layer: gymnasium.Env) -> bool:
    """Whether its methods are all Gymnasium's own. A trial would miss a change that seldom acts."""
    kinds = type(layer).__mro__
    functions = [getattr(member, "fget", member) for kind in kinds for member in vars(kind).values()]
    homes = {each.__globals__["__name__"].partition(".")[0] for each in functions if inspect.isfunction(each)}
    replaced = any(callable(value) and hasattr(type(layer), name) for name, value in vars(layer).items())
    return homes <= {"gymnasium", "typing"} and not replaced


def _keeps_other_state(model: mujoco.MjModel) -> bool:
    sleeps = model.opt.enableflags & (mujoco.mjtEnableBit.mjENBL_SLEEP | mujoco.mjtEnableBit.mjENBL_IPC)
    return bool(sleeps or model.nplugin or model.nhistory or model.nplastic or model.nflex)


@quiet
def _agrees(env: Any, task: Task) -> bool:
    """Whether a short episode of this release of Gymnasium is what the task and plain MuJoCo make of it."""
    twin, model = object.__new__(type(env)), env.model
    vars(twin).update(vars(env), data=mujoco.MjData(model))
    generator, data = np.random.default_rng(0), mujoco.MjData(model)
    data.qpos, data.qvel = task.start(generator.random, generator.standard_normal)
    observation, _ = twin.reset(seed=0)
    mujoco.mj_forward(model, data)

    def now() -> dict[str, np.ndarray]:
        return {name: getattr(data, name) for name in ("qpos", "qvel", *task.reads)} | {
            "body_mass": model.body_mass
        }

    pairs, followed = [(observation, task.observe(now()))], (*task.reads, "qpos")[0]
    for _ in range(_TRIAL_STEPS):
        before, action = copy.copy(now()[followed]), generator.uniform(-1, 1, model.nu)
        data.ctrl = action
        mujoco.mj_step(model, data, env.frame_skip)
        mujoco.mj_rnePostConstraint(model, data)
        reward, terminated, info = task.judge(now(), now()[followed] - before, action)
        theirs = twin.step(action)
        if theirs[4].keys() != info.keys():
            return False
        pairs += zip(
            [*theirs[:3], *map(theirs[4].get, info)],
            [task.observe(now()), reward, terminated, *info.values()],
            strict=True,
        )
    return all(np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-6, 1e-8, equal_nan=True) for a, b in pairs)
