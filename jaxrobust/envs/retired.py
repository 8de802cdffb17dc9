"""Ids that Gymnasium has retired, and under which published agents still go."""

import re
from typing import Any

import gymnasium

_SUCCESSORS: dict[str, tuple[str, dict[str, Any]]] = {
    r"Ant-v[23]": ("Ant-v4", {"use_contact_forces": True}),
    r"Pusher-v2": ("Pusher-v5", {}),  # MuJoCo 3 cannot load v4.
    r"(Hopper|Walker2d|HalfCheetah|Swimmer|Humanoid(?:Standup)?|Reacher|Inverted(?:Double)?Pendulum)-v[23]": (
        r"\1-v4",
        {},
    ),
    r"(LunarLander(?:Continuous)?)-v2": (r"\1-v3", {}),
}


def successor_of(env_id: str) -> tuple[str, dict[str, Any]] | None:
    """The nearest version with the same spaces and meaning, and the arguments that give it those."""
    for pattern, (successor, arguments) in _SUCCESSORS.items():
        if match := re.fullmatch(pattern, env_id):
            return match.expand(successor), dict(arguments)
    return None


def is_registered(env_id: str) -> bool:
    """Whether another package has brought it back. Gymnasium keeps some with a function that only raises."""
    spec = gymnasium.registry.get(env_id)
    return spec is not None and getattr(spec.entry_point, "__module__", "") != "gymnasium.envs"
