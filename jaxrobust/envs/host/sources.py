"""Getting more environments like the user's. A copy is used only once it has behaved as the original does."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium

from jaxrobust.core.errors import InputError
from jaxrobust.envs.host import box2d
from jaxrobust.envs.host.constructors import recorded_arguments
from jaxrobust.envs.host.copies import Blueprint, blueprint_of
from jaxrobust.envs.host.courses import part_slightly
from jaxrobust.envs.host.layers import are_equal, full_name, layers_of
from jaxrobust.envs.host.member import Source
from jaxrobust.envs.host.parameters import Parameter, declared_in, in_form_of
from jaxrobust.envs.host.reach import restorer
from jaxrobust.envs.host.trial import Trial


def try_factory(make: Callable[[], Any]) -> Trial:
    trial = Trial(Source(functools.partial(_checked, make)))
    return try_instance(make()) if trial.env.render_mode == "human" else trial


def try_instance(env: gymnasium.Env) -> Trial:
    """Of copies of `env` if they are faithful, and otherwise of `env` itself."""
    itself, layers = Source(lambda: env, is_single=True), layers_of(env)
    if env.render_mode == "human":
        return Trial(itself)
    blueprint = blueprint_of(env)
    # Only what can be copied can be put back: a simulator would be left with handles to what it has freed.
    restore = restorer(layers) if blueprint else lambda: None
    try:
        original = Trial(itself)
    finally:
        restore()
    for source in _sources(env, blueprint):
        with contextlib.suppress(Exception):
            copied = Trial(source())
            if copied.agrees_with(original) or _is_near(copied, original):
                return copied
        restore()  # An unfaithful copy may have stepped the original.
    return original


def keeps_residue(env: gymnasium.Env) -> bool:
    return any(full_name(kind) in box2d.KEEPS_RESIDUE for kind in type(env.unwrapped).__mro__)


def rebuilt(env: gymnasium.Env) -> Blueprint:
    """Copies of its wrappers around a new environment, which is given the changes made to this one."""
    inner, layers = env.unwrapped, layers_of(env)
    if (arguments := recorded_arguments(inner)) is None:
        raise InputError(f"{type(inner).__name__} cannot be copied, and does not say what it was made with.")
    make = arguments.call(functools.partial(functools.partial, type(inner)), inner, {})
    state = {name for _, name in Trial(Source(make)).state}
    kept = {name: x for name, x in vars(inner).items() if name not in state and blueprint_of(x, layers)}
    return Blueprint(env, rebuilt=(functools.partial(_with_declared, make, declared_in([inner])), kept))


def _sources(env: gymnasium.Env, blueprint: Blueprint | None) -> Iterator[Callable[[], Source]]:
    if blueprint:
        yield lambda: Source(blueprint, is_copy=True)
    yield lambda: Source(rebuilt(env))


def _is_near(copied: Trial, original: Trial) -> bool:
    """Where episodes leave numerical residue, no new environment equals a used one to the last bit."""
    if copied.recipe.source.is_copy or not part_slightly(original.course, copied.course):
        return False
    return keeps_residue(original.env) or not Trial(original.recipe.source).agrees_with(original)


def _with_declared(make: Callable[[], gymnasium.Env], declared: Mapping[Any, Parameter]) -> gymnasium.Env:
    env = make()
    for slot, now in declared_in([env]).items() if declared else ():
        if now.get and now.set and slot in declared and not are_equal(now.nominal, declared[slot].nominal):
            now.set(env, in_form_of(now.get(env), declared[slot].nominal))
    return env


def _checked(make: Callable[[], Any]) -> gymnasium.Env:
    if not isinstance(env := make(), gymnasium.Env):
        raise InputError(f"A function given as env must return a gymnasium.Env, not a {type(env).__name__}.")
    return env
