"""Vector environments, Gymnasium's and Stable-Baselines3's, as one environment like each of their members."""

import copy
import functools
import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from jaxrobust.core.errors import InputError
from jaxrobust.envs.host import sources
from jaxrobust.envs.host.copies import blueprint_of, received
from jaxrobust.envs.host.layers import are_equal, full_name, is_bystander
from jaxrobust.envs.host.normalisers import Standardised
from jaxrobust.envs.host.trial import Trial

Wrap = Callable[[gymnasium.Env], gymnasium.Env]

_SB3 = "stable_baselines3.common.vec_env."
_COURIER = "_jaxrobust_courier"
# They log, check, or normalise rewards, so a single environment does without them.
_LEFT_OUT = ("VecMonitor", "VecCheckNan", "VecVideoRecorder", "RecordEpisodeStatistics", "NormalizeReward")


def is_vector(env: object) -> bool:
    return isinstance(env, VectorEnv) or _is_sb3(env, "VecEnv")


def try_vector(envs: Any) -> Trial:
    """Its own members cannot be used, as they cannot wait for one another."""
    wraps: list[Wrap] = []
    while isinstance(envs, VectorWrapper) or _is_sb3(envs, "VecEnvWrapper"):
        wraps[:0] = _single_wrappers(envs)
        envs = envs.env if isinstance(envs, VectorWrapper) else envs.venv
    members, attempt = _members(envs)
    first, *others = (attempt(member, ()) for member in members)
    for number, other in enumerate(others, 1):
        if difference := _difference(first, other):
            raise InputError(
                f"The vector environment's {difference} is not the same throughout: member {number} differs "
                "from member 0. Pass one environment, and vary it with ParameterChange."
            )
    return attempt(members[0], wraps) if wraps else first


def _members(envs: Any) -> tuple[Sequence[Any], Callable[[Any, Sequence[Wrap]], Trial]]:
    """Environments or functions that make them, and how to try one inside some wrappers."""

    def instance(env: gymnasium.Env, wraps: Sequence[Wrap]) -> Trial:
        return sources.try_instance(_wrapped(lambda: env, wraps))

    def factory(make: Callable[[], gymnasium.Env], wraps: Sequence[Wrap]) -> Trial:
        return sources.try_factory(functools.partial(_wrapped, make, wraps))

    if isinstance(envs, SyncVectorEnv) or _is_sb3(envs, "DummyVecEnv"):
        return envs.envs, instance
    if isinstance(envs, AsyncVectorEnv) or _is_sb3(envs, "SubprocVecEnv"):
        envs.set_attr(_COURIER, _Courier())
        sent = envs.call(_COURIER) if isinstance(envs, AsyncVectorEnv) else envs.env_method(_COURIER)
        if all(sent):
            return list(map(received, sent)), instance
        if isinstance(envs, AsyncVectorEnv):
            return envs.env_fns, factory
        raise InputError(
            "Its members cannot be copied out of their processes. Pass the function that makes one."
        )
    if getattr(envs, "spec", None) is None or envs.spec.entry_point is None:
        raise InputError(f"{type(envs).__name__} cannot seed each episode. Pass a single environment.")
    own = ("num_envs", "vectorization_mode", "vector_kwargs")
    arguments = {name: value for name, value in envs.spec.kwargs.items() if name not in own}
    return [functools.partial(gymnasium.make, envs.spec.id, **arguments)], factory


class _Courier:
    """Set on a member in another process and called there, it sends that member back as it is now."""

    def __call__(self) -> bytes | None:
        # Neither library can call a function on a member, so it looks for whoever holds it.
        envs = (each for each in gc.get_objects() if issubclass(type(each), gymnasium.Env))
        env = next(each for each in envs if vars(each).get(_COURIER) is self)
        delattr(env, _COURIER)
        try:
            return (blueprint_of(env) or sources.rebuilt(env)).portable()
        except Exception:  # Which would end the user's worker.
            return None


def _difference(first: Trial, other: Trial) -> str | None:
    ours, theirs = _settings(first), _settings(other)
    if list(map(type, first.layers)) != list(map(type, other.layers)):
        return "class or wrappers"
    ones, others = first.recipe.parameters, other.recipe.parameters
    for name in ones.keys() | others.keys():
        if not (name in ones and name in others and are_equal(ones[name].nominal, others[name].nominal)):
            return name
    if names := [
        name for depth, name in ours | theirs if ours.get((depth, name)) != theirs.get((depth, name))
    ]:
        return names[0].strip("_")
    return None if first.agrees_with(other) else "behaviour"


def _settings(trial: Trial) -> dict[tuple[int, str], Any]:
    """The layers' plain attributes that episodes leave alone. One may matter where no trial goes."""
    found = {
        (depth, name): value
        for depth, layer in enumerate(trial.layers)
        for name, value in vars(layer).items()
        if not is_bystander(layer) and (depth, name) not in trial.state and name != "render_mode"
    }
    return {slot: repr(value) for slot, value in found.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_plain, value.values()))
    return (
        all(map(_is_plain, value))
        if isinstance(value, tuple)
        else isinstance(value, str | int | float | None)
    )


def _single_wrappers(vector: Any) -> list[Wrap]:
    """What this wrapper of a whole vector environment does to one member."""
    library, name = type(vector).__module__, type(vector).__name__
    name = name if library.startswith((_SB3, "gymnasium.")) else ""
    if (
        name in _LEFT_OUT
        or (name == "VecNormalize" and not vector.norm_obs)
        or getattr(vector, "skip", 0) is True
    ):
        return []
    if name == "VecNormalize":
        change = _normaliser(vector.obs_rms, vector.epsilon, vector.clip_obs)
    elif name == "NormalizeObservation":
        change = _normaliser(vector.obs_rms, vector.epsilon, np.inf)
    elif name == "VecTransposeImage":
        change = functools.partial(_transposed, getattr(vector, "image_space_keys", None))
    elif name == "VecExtractDictObs":
        change = functools.partial(_entry, vector.key)
    elif name == "VecFrameStack":
        parts = getattr(vector.stacked_obs, "sub_stacked_observations", None)
        first = (
            {key: x.channels_first for key, x in parts.items()}
            if parts
            else vector.stacked_obs.channels_first
        )
        stack = functools.partial(
            wrappers.FrameStackObservation, stack_size=vector.stacked_obs.n_stack, padding_type="zero"
        )
        return [stack, _transforming(functools.partial(_joined, first), vector.observation_space)]
    else:
        raise InputError(
            f"{type(vector).__name__} wraps a whole vector environment, and may mix episodes. "
            "Wrap the single environments inside it."
        )
    statistics = vars(vector).get("obs_rms", {})
    has_learned = any(
        x.count >= 1 for x in (statistics.values() if isinstance(statistics, Mapping) else [statistics])
    )
    space = getattr(vector, "single_observation_space", vector.observation_space)
    return [_transforming(change, space, Standardised if has_learned else wrappers.TransformObservation)]


def _transforming(
    change: Callable[[Any], Any], space: spaces.Space, kind: Any = wrappers.TransformObservation
) -> Wrap:
    return functools.partial(kind, func=change, observation_space=copy.deepcopy(space))


def _normaliser(statistics: Any, epsilon: float, limit: float) -> Callable[[Any], Any]:
    """With the statistics as they are now."""
    if isinstance(statistics, Mapping):
        parts = {key: _normaliser(each, epsilon, limit) for key, each in statistics.items()}
        return lambda observation: {
            key: parts[key](x) if key in parts else x for key, x in observation.items()
        }
    mean, deviation = statistics.mean.copy(), np.sqrt(statistics.var + epsilon)
    return lambda observation: np.clip((observation - mean) / deviation, -limit, limit).astype(np.float32)


def _transposed(keys: Sequence[str] | None, observation: Any) -> Any:
    if keys is None:
        return observation.transpose(2, 0, 1)
    return {key: _transposed(None, x) if key in keys else x for key, x in observation.items()}


def _entry(key: str, observation: Any) -> Any:
    return observation[key]


def _joined(first: bool | Mapping[str, bool], frames: Any) -> Any:
    """Stable-Baselines3 joins frames along their first axis or their last."""
    if isinstance(first, Mapping):
        return {key: _joined(first[key], x) for key, x in frames.items()}
    return np.concatenate(frames, 0 if first else -1)


def _wrapped(make: Callable[[], gymnasium.Env], wraps: Sequence[Wrap]) -> gymnasium.Env:
    return functools.reduce(lambda env, wrap: wrap(env), wraps, make())


def _is_sb3(env: object, name: str) -> bool:
    return any(full_name(kind).startswith(_SB3) and kind.__name__ == name for kind in type(env).__mro__)
