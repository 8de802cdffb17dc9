"""What is evaluated: the policy in FOLDER, and its environment, compiled or in Gymnasium's form."""

import copy
import functools
from typing import Any

import gymnasium
import numpy as np

from jaxrobust.cli import loading
from jaxrobust.cli.code import call, load_object
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.eval_robustness.options import Options
from jaxrobust.core.errors import InputError, blaming
from jaxrobust.envs.adapters.gymnasium.adapter import PREFIX
from jaxrobust.envs.built_in import BUILT_IN
from jaxrobust.envs.registry import resolve, without_module
from jaxrobust.policies.loading import load_policy
from jaxrobust.training.gymnasium_form import GymnasiumForm

_HORIZON, _CLIPS = "max_steps_in_episode", "clip_action"


class Subject:
    def __init__(self, options: Options) -> None:
        env, self._changes = (None, {}) if options.env else loading.trained_on(options.folder, options.itr)
        self._entry = options.env or Entry.of(env)
        self.adapter, self.params = resolve(loading.environment(self._entry), self._changes or None)
        if hasattr(self.params, _CLIPS) and self.adapter.traces:  # So that a shove can exceed the motor.
            self._changes = {**self._changes, _CLIPS: False}
            self.params = resolve(self.adapter, self._changes)[1]
        self.horizon = options.len or self._changes.get(_HORIZON)
        if self.horizon is None and getattr(self.params, _HORIZON, None) is None:
            raise InputError(f"{self.env_name} has no time limit, so give --len.")
        self.policy = load_policy(
            options.folder,
            self.adapter,
            params=self.params,
            deterministic=options.deterministic,
            checkpoint=options.itr,
            normalization=options.normalization,
        )

    @property
    def env_name(self) -> str:
        return self.adapter.name.removeprefix(PREFIX)

    def gymnasium_env(self) -> gymnasium.Env:
        """A new one: Gymnasium's own if there is one, as that is what users' wrappers reach into."""
        name, items = self._entry.call("An environment")
        name, arguments = without_module(name), {key: item.data for key, item in items.items()}
        if (env_id := name.removeprefix(PREFIX)) in gymnasium.registry and name not in BUILT_IN:
            env = gymnasium.make(env_id, **arguments)
        elif not self.adapter.traces:
            own = load_object(name, self._entry.folder)
            env = call(own, arguments) if callable(own) else copy.deepcopy(own)
        else:
            env = copy.deepcopy(self._gymnasium_form)
        # Set before a wrapper sees them, since it may change the same ones.
        for parameter in self._changes.keys() - {_HORIZON}:
            if not hasattr(env.unwrapped, parameter):
                raise InputError(
                    f"The policy was saved with another {parameter}, which Gymnasium's {self.env_name} "
                    "does not have. Give --env."
                )
            setattr(env.unwrapped, parameter, self._changes[parameter])
        return env

    @functools.cached_property
    def _gymnasium_form(self) -> gymnasium.Env:
        with blaming(f"Giving {self.env_name} the form of a Gymnasium environment"):
            return GymnasiumForm(self.adapter.env, None)


def widened(env: gymnasium.Env) -> gymnasium.Env:
    """One that clips to its action space no longer does. The policy is still shown the same space."""
    space = env.unwrapped.action_space
    if not isinstance(space, gymnasium.spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        return env
    outer: gymnasium.Env = gymnasium.Wrapper(env)
    outer.action_space = env.action_space
    dtype: Any = space.dtype
    env.unwrapped.action_space = gymnasium.spaces.Box(-np.inf, np.inf, space.shape, dtype)
    return outer
