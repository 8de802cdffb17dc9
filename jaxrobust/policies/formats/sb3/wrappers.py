"""The wrappers that an RL Zoo configuration names."""

from collections.abc import Iterator
from typing import Any

from jaxrobust.core.errors import InputError
from jaxrobust.envs.protocol import Adapter
from jaxrobust.policies.formats.sb3.preparation import Preparation, TimeFeature
from jaxrobust.policies.formats.sb3.spaces import Entries

_HARMLESS = ("Monitor", "VecMonitor", "VecCheckNan", "RecordEpisodeStatistics")


def read_preparation(config: dict[str, Any], entries: Entries, adapter: Adapter | None) -> Preparation:
    """Without its normalisation. The environment must have any wrapper that cannot be part of a policy."""
    found: dict[str, Any] = {"frames": int(config.get("frame_stack", 1))}
    for setting in (
        "env_wrapper",
        "vec_env_wrapper",
    ):  # The Zoo then normalises, and then applies `frame_stack`.
        for name, arguments in _named(config.get(setting, [])):
            if name == "TimeFeatureWrapper":
                is_constant = str(arguments.get("test_mode")).lower() == "true"
                found["time"] = TimeFeature(int(arguments.get("max_steps", 1000)), is_constant)
            elif name == "VecFrameStack" and found["frames"] == 1:
                found |= {"frames": int(arguments["n_stack"]), "stacks_first": True}
                found["along_first_axis"] = arguments.get("channels_order") == "first"
            elif name not in (*_HARMLESS, *(adapter.wrappers if adapter else ())):
                raise InputError(
                    f"Its config.yml sets {setting}, so it was trained inside {name:.100}. "
                    "Give load_policy an environment that has that wrapper."
                )
    if found["frames"] < 1:
        raise ValueError("its frame_stack is below 1")
    return Preparation(entries, **found)


def _named(wrappers: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each is a dotted name, or a dict from that to its arguments."""
    for wrapper in wrappers if isinstance(wrappers, list) else [wrappers]:
        for name, arguments in (wrapper if isinstance(wrapper, dict) else {wrapper: None}).items():
            yield name.rpartition(".")[2], arguments or {}
