"""What is evaluated: the policy in FOLDER, and its environment, compiled or in Gymnasium's form."""

import copy
import functools
from pathlib import Path
from typing import Any

import gymnasium

from jaxrobust.cli import loading
from jaxrobust.cli.code import call, load_object
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.eval_robustness.options import Options
from jaxrobust.envs.registry import env_name, resolve
from jaxrobust.errors import InputError, blaming
from jaxrobust.interop.gymnasium_in import PREFIX, HostEnv
from jaxrobust.interop.gymnasium_out import GymnasiumForm
from jaxrobust.policies.loading import load_policy
from jaxrobust.policies.saved.folder import MANIFEST
from jaxrobust.registration import BUILT_IN

_HORIZON = "max_steps_in_episode"
_ORIGINAL_FILES = ("torch_save", "tf2_save", "vars.pkl")


class Subject:
    def __init__(self, options: Options) -> None:
        _refuse_other_formats(options.folder)
        env, self._changes = (None, {}) if options.env else loading.trained_on(options.folder, options.itr)
        self._entry = options.env or Entry.of(env)
        self.env, self.params = resolve(loading.environment(self._entry), self._changes or None)
        self.horizon = options.len or self._changes.get(_HORIZON)
        if self.horizon is None and getattr(self.params, _HORIZON, None) is None:
            raise InputError(f"{self.env_name} has no time limit, so give --len.")
        self.policy = load_policy(
            options.folder,
            self.env,
            params=self.params,
            deterministic=options.deterministic,
            checkpoint=options.itr,
            normalization=options.normalization,
        )

    @property
    def env_name(self) -> str:
        return env_name(self.env).removeprefix(PREFIX)

    def gymnasium_env(self, **offered: Any) -> gymnasium.Env:
        """A new one: Gymnasium's own if there is one, as that is what users' wrappers reach into."""
        name, items = self._entry.call("An environment")
        arguments = {key: item.data for key, item in items.items()}
        if (env_id := name.removeprefix(PREFIX)) in gymnasium.registry and name not in BUILT_IN:
            env = gymnasium.make(env_id, **arguments | offered)
        elif isinstance(self.env, HostEnv):
            own = load_object(name, self._entry.folder)
            env = call(own, arguments, **offered) if callable(own) else copy.deepcopy(own)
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
            return GymnasiumForm(self.env, None)


def _refuse_other_formats(path: Path) -> None:
    """What may be a policy of ours or a Stable-Baselines3 file is left for `load_policy` to judge."""
    if path.is_dir():
        patterns = [MANIFEST, f"*/{MANIFEST}", "*.zip", "policy.pth"]
        readable = any(any(path.glob(pattern)) for pattern in patterns)
    else:
        readable = not path.exists() or path.suffix in (".zip", "") or path.name == MANIFEST
    if readable or Path(f"{path}.zip").is_file():
        return
    if inside := sorted(path.glob("*/*.zip")):
        raise InputError(f"{path} holds no policy itself. Give one run's folder, such as {inside[0].parent}.")
    if any((path / name).exists() for name in _ORIGINAL_FILES):
        what = "is in Stable Learning Control's own format, which only its code can read"
    else:
        what = "is neither a policy saved by jaxrobust nor a Stable-Baselines3 or RL Zoo run"
    raise InputError(
        f"{path} {what}. Put the actor's weights in a jaxrobust.Policy(apply, weights), "
        "write it with jaxrobust.save_policy(policy, folder, env), and give that folder."
    )
