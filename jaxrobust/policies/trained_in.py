"""What a Stable-Baselines3 model in memory shows of the wrappers and spaces that it was trained in."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import DAMAGE, as_path
from jaxrobust.envs.host.layers import full_name
from jaxrobust.policies.formats import sb3
from jaxrobust.policies.formats.protocol import Normalization
from jaxrobust.policies.formats.sb3.archive import read_checkpoint
from jaxrobust.policies.formats.sb3.normalization import REMEDY, read_statistics, used_normalization
from jaxrobust.policies.formats.sb3.preparation import Preparation, Statistics
from jaxrobust.policies.formats.sb3.spaces import Entries, SavedSpace, entry_of, live_entries
from jaxrobust.policies.host import Same, on_host
from jaxrobust.policies.policy import AnyPolicy
from jaxrobust.policies.situation import situation


class Training:
    """`around` gives a policy the model's wrappers, and `check` refuses an environment that does not fit."""

    def __init__(self, model: Any, normalization: Normalization) -> None:
        self._name, self._params = type(model).__name__, None
        entries, actions = (
            live_entries(getattr(model, f"{x}_space", None)) for x in ("observation", "action")
        )
        self._actions: SavedSpace | None = actions[0][1] if actions and len(actions) == 1 else None
        self._preparation = entries and _preparation(model, entries, normalization is None)
        self._lacks_statistics = False
        if self._preparation and normalization:
            entries = self._preparation.normalised
            if statistics := read_statistics(as_path("normalization", normalization), entries):
                self._params = {"normalization": jax.tree.map(jnp.float32, statistics)}
                self._preparation = dataclasses.replace(self._preparation, normalise=Statistics(entries))
        elif normalization:
            raise InputError(f"normalization= needs a model with an observation_space, unlike {self._name}.")
        elif entries and normalization is None and not any(map(_is_normaliser, _wrappers(model))):
            self._lacks_statistics = _was_normalised(model, entries)

    def around(self, policy: AnyPolicy) -> AnyPolicy:
        return self._preparation.around(policy.replace(params=self._params)) if self._preparation else policy

    def check(self) -> None:
        """Of the environment that the policy is being traced for."""
        if self._lacks_statistics and not ((now := situation()) and now.adapter.normalises):
            raise InputError(
                f"This {self._name} seems to be trained with VecNormalize, but has none attached. "
                f"Give it to from_predict. {REMEDY}"
            )
        if (now := situation()) and self._preparation and self._actions:
            with jax.core.eval_context():
                sb3.fitted(self._preparation, self._actions, now.adapter, now.adapter.default_params)


@dataclasses.dataclass(frozen=True)
class _Normaliser:
    """The model's own, with the statistics that it has when it is called."""

    wrapper: Same
    entries: Entries

    def __call__(self, params: Any, observation: Any) -> Any:
        values = {key: space.shaped(entry_of(observation, key)) for key, space in self.entries}
        observation = values.get(None, values)
        return on_host(Same.of(self.wrapper.value.normalize_obs), observation, observation)


def _wrappers(model: Any) -> Iterator[Any]:
    """The outermost first."""
    env = getattr(model, "env", None) or getattr(model, "get_vec_normalize_env", lambda: None)()
    while env is not None:
        yield env
        env = vars(env).get("venv")


def _is_normaliser(wrapper: Any) -> bool:
    return hasattr(type(wrapper), "normalize_obs")


def _preparation(model: Any, entries: Entries, normalises: bool) -> Preparation:
    found, normaliser = Preparation(entries), None
    for wrapper in _wrappers(model):
        if _is_normaliser(wrapper):
            normaliser = wrapper
        elif stack := vars(wrapper).get("stacked_obs"):
            first = bool(getattr(stack, "channels_first", False))
            found = Preparation(entries, None, stack.n_stack, None, normaliser is not None, first)
    if not (normalises and normaliser and getattr(normaliser, "norm_obs", True)):
        return found
    return dataclasses.replace(found, normalise=_Normaliser(Same.of(normaliser), found.normalised))


def _was_normalised(model: Any, entries: Entries) -> bool:
    """By the signs in the file that it would save."""
    if "stable_baselines3.common.base_class.BaseAlgorithm" not in map(full_name, type(model).__mro__):
        return False
    if getattr(model, "_last_original_obs", None) is None:
        return False
    if not hasattr(model, "buffer_size"):
        return True
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(*DAMAGE):
        model.save(file := Path(folder, "model.zip"))
        return bool(used_normalization(read_checkpoint(file), entries))
    return False
