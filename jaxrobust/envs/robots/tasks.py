"""Gymnasium's six locomotion tasks, v4 and v5, as array code. Each works on NumPy's arrays and on JAX's."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from jaxrobust.core.aliases import Array, Info

Fields = Mapping[str, Array]  # Of `MjData`, and `body_mass`.
Draw = Callable[[int], Array]


class Task:
    """Run forwards, stay healthy, and spare the motors. The settings are those of Gymnasium's `env`."""

    unobserved: ClassVar[int] = 1  # Coordinates of the position on the track.
    normal_start_speeds: ClassVar[bool] = False
    reads: tuple[str, ...] = ()  # Derived fields. With none, `qpos` shows how far the robot has come.
    # For each version, the entries of `info`, with the figure that each is where that has another name.
    entries: ClassVar[dict[int, str]]

    def __init__(self, env: Any, version: int) -> None:
        self.version, self.dt = version, env.dt
        self.first = env.init_qpos.copy(), env.init_qvel.copy()
        plain = (int, float, str, tuple, list, np.ndarray, np.generic)
        own = {name[1:]: x for name, x in vars(env).items() if name[0] == "_" and isinstance(x, plain)}
        self.given: dict[str, Any] = copy.deepcopy(
            {n: x for n, x in own.items() if not n.startswith(("np_random", "ezpickle"))}
        )

    def start(self, uniform: Draw, normal: Draw) -> tuple[Array, Array]:
        """`qpos` and `qvel`, from standard draws."""
        (qpos, qvel), scale = self.first, self.given["reset_noise_scale"]
        moved = qpos + scale * (2 * uniform(len(qpos)) - 1)
        return moved, qvel + scale * (
            normal(len(qvel)) if self.normal_start_speeds else 2 * uniform(len(qvel)) - 1
        )

    def observe(self, now: Fields) -> Array:
        skipped = self.unobserved * bool(self.given["exclude_current_positions_from_observation"])
        return _xp(now["qpos"]).concat([now["qpos"][skipped:], *(x.ravel() for x in self.senses(now))])

    def judge(self, now: Fields, moved: Array, action: Array) -> tuple[Array, Array, Info]:
        """The reward, whether it has terminated, and `info`. `moved` is the change in its position."""
        xp, given = _xp(action), self.given
        velocity, healthy = self.position(moved, now) / self.dt, xp.asarray(self.is_healthy(now))
        ends = bool(given.get("terminate_when_unhealthy"))
        # Before v5, the step on which the robot falls still earns the reward for staying up.
        survive = (healthy | (ends and self.version < 5)).astype(velocity.dtype) * given.get(
            "healthy_reward", 0
        )
        rewards = {
            "reward_forward": given.get("forward_reward_weight", 1) * velocity[0],
            "reward_survive": survive,
            "reward_ctrl": -given["ctrl_cost_weight"] * xp.sum(action**2),
            "reward_contact": -self.contact_cost(now),
        }
        place = self.position(now[self.reads[0]], now) if self.reads and self.version < 5 else now["qpos"][:2]
        figures = rewards | {
            "x_position": place[0],
            "y_position": place[1],
            "x_velocity": velocity[0],
            "y_velocity": velocity[1],
            "distance_from_origin": xp.hypot(*place),
            "z_distance_from_origin": now["qpos"][1] - self.first[0][1],
        }
        named = [entry.partition("=") for entry in self.reported().split()]
        return (
            sum(rewards.values()),
            ~healthy & ends,
            {name: {**now, **figures}[own or name] for name, _, own in named},
        )

    def senses(self, now: Fields) -> list[Array]:
        """What follows `qpos` in the observation."""
        return [now["qvel"]]

    def position(self, field: Array, now: Fields) -> Array:
        """The robot's on the ground. It is linear in the `field`, so it serves for changes too."""
        return field[:2]

    def is_healthy(self, now: Fields) -> Array:
        return True

    def contact_cost(self, now: Fields) -> Array:
        return 0.0

    def reported(self) -> str:
        return self.entries[self.version]

    def _within(self, name: str, value: Array) -> Array:
        low, high = self.given[f"healthy_{name}_range"]
        return (low < value) & (value < high)


_RUNNING = "x_position x_velocity"
_ROAMING = f"{_RUNNING} y_position y_velocity distance_from_origin"


class HalfCheetah(Task):
    normal_start_speeds = True
    entries: ClassVar = {
        4: f"{_RUNNING} reward_run=reward_forward reward_ctrl",
        5: f"{_RUNNING} reward_forward reward_ctrl",
    }


class Walker2d(Task):
    entries: ClassVar = {
        4: _RUNNING,
        5: f"{_RUNNING} z_distance_from_origin reward_forward reward_ctrl reward_survive",
    }

    def senses(self, now: Fields) -> list[Array]:
        return [now["qvel"].clip(-10, 10)]

    def is_healthy(self, now: Fields) -> Array:
        return self._within("z", now["qpos"][1]) & self._within("angle", now["qpos"][2])


class Hopper(Walker2d):
    def is_healthy(self, now: Fields) -> Array:
        bounded = self._within("state", now["qpos"][2:]).all() & self._within("state", now["qvel"]).all()
        return super().is_healthy(now) & bounded


class Swimmer(Task):
    unobserved = 2
    entries: ClassVar = {
        4: f"{_ROAMING} reward_fwd=reward_forward forward_reward=reward_forward reward_ctrl",
        5: f"{_ROAMING} reward_forward reward_ctrl",
    }


class Ant(Task):
    unobserved, normal_start_speeds = 2, True
    entries: ClassVar = {
        4: f"{_ROAMING} reward_forward forward_reward=reward_forward reward_survive reward_ctrl",
        5: f"{_ROAMING} reward_forward reward_ctrl reward_contact reward_survive",
    }

    def __init__(self, env: Any, version: int) -> None:
        super().__init__(env, version)
        self._body = env.model.body(self.given.get("main_body", "torso")).id
        self._feels = bool(self.given.get("use_contact_forces", True))
        self.reads = ("xpos", "cfrc_ext") if self._feels else ("xpos",)

    def senses(self, now: Fields) -> list[Array]:
        if self._feels and self.given.get("include_cfrc_ext_in_observation", True):
            return [now["qvel"], self._forces(now)[self.version - 4 :]]  # v5 leaves out the world's body.
        return [now["qvel"]]

    def position(self, field: Array, now: Fields) -> Array:
        return field[self._body, :2]

    def is_healthy(self, now: Fields) -> Array:
        low, high = self.given["healthy_z_range"]
        return (low <= now["qpos"][2]) & (now["qpos"][2] <= high)

    def contact_cost(self, now: Fields) -> Array:
        return self.given["contact_cost_weight"] * (self._forces(now) ** 2).sum() if self._feels else 0.0

    def reported(self) -> str:
        return super().reported() + "=reward_contact" * (
            self.version < 5 and self._feels
        )  # As v4 mislabels it.

    def _forces(self, now: Fields) -> Array:
        return now["cfrc_ext"].clip(*self.given["contact_force_range"])


class Humanoid(Task):
    unobserved = 2
    reads = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext", "ten_length", "ten_velocity")
    entries: ClassVar = {
        4: f"{_ROAMING} reward_linvel=reward_forward forward_reward=reward_forward "
        "reward_quadctrl=reward_ctrl reward_alive=reward_survive",
        5: f"{_ROAMING} reward_forward reward_ctrl reward_contact reward_survive "
        "tendon_length=ten_length tendon_velocity=ten_velocity",
    }

    def senses(self, now: Fields) -> list[Array]:
        # v5 leaves out what is always 0: the world's body, and the motors of the free joint.
        skipped = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}
        shown = [name for name in skipped if self.given.get(f"include_{name}_in_observation", True) is True]
        return [now["qvel"], *(now[name][skipped[name] * (self.version - 4) :] for name in shown)]

    def position(self, field: Array, now: Fields) -> Array:
        return (now["body_mass"][:, None] * field[:, :2]).sum(0) / now["body_mass"].sum()

    def is_healthy(self, now: Fields) -> Array:
        return self._within("z", now["qpos"][2])

    def contact_cost(self, now: Fields) -> Array:
        if self.version < 5:
            return 0.0
        cost = self.given["contact_cost_weight"] * (now["cfrc_ext"] ** 2).sum()
        return cost.clip(*self.given["contact_cost_range"])


def _xp(array: Array) -> Any:
    return array.__array_namespace__()


# By the module of Gymnasium's class, less its version.
TASKS: dict[str, type[Task]] = {
    "ant": Ant,
    "half_cheetah": HalfCheetah,
    "hopper": Hopper,
    "humanoid": Humanoid,
    "swimmer": Swimmer,
    "walker2d": Walker2d,
}
