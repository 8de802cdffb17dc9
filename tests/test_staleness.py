"""A call gives what a fresh process would give, whatever has changed since the last one."""

import dataclasses
import functools
import os
import sys
import types

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Clock, rest

import jaxrobust as jxr

EFFORT = 1.0


def paid(policy, env=None, disturbance=None):
    result = jxr.evaluate(env or Clock(), policy, disturbance, episodes=1, horizon=1, baseline=False)
    return result.summary.mean_return[0]


def acting(effort):
    """A policy that earns `effort()`. As an array it is an argument of the program, which compiles once."""
    return lambda observation: jnp.asarray(np.full(2, effort(), np.float32))


def helper():
    return EFFORT


def a_global(monkeypatch, tmp_path):
    return lambda: helper(), lambda x: monkeypatch.setitem(globals(), "EFFORT", x)


def a_redefined_function(monkeypatch, tmp_path):
    return lambda: helper(), lambda x: monkeypatch.setitem(globals(), "helper", lambda: x)


def an_array_changed_in_place(monkeypatch, tmp_path):
    array = np.zeros(3)
    return lambda: array[1], array.fill


def a_large_array(monkeypatch, tmp_path):
    array = np.zeros(10**6)
    return lambda: array[-1], array.fill


def a_class_attribute(monkeypatch, tmp_path):
    class Base:
        effort = 0

    @dataclasses.dataclass(frozen=True)
    class Settings(Base):
        @property
        def twice(self):
            return 2 * self.effort

    settings = Settings()
    return lambda: settings.twice / 2, functools.partial(setattr, Base, "effort")


def a_wrapped_special_method(monkeypatch, tmp_path):
    class Effort:
        __call__ = staticmethod(lambda: EFFORT)

    return Effort(), lambda x: monkeypatch.setitem(globals(), "EFFORT", x)


def state_that_pickle_omits(monkeypatch, tmp_path):
    class Secretive:
        def __getstate__(self):
            return {}

    holder = Secretive()
    return lambda: holder.effort, functools.partial(setattr, holder, "effort")


def a_module(monkeypatch, tmp_path):
    module = types.ModuleType("settings")
    return lambda: module.effort, functools.partial(setattr, module, "effort")


def an_import_inside(monkeypatch, tmp_path):
    def effort():
        from own_settings import effort

        return effort

    return effort, lambda x: monkeypatch.setitem(sys.modules, "own_settings", types.SimpleNamespace(effort=x))


def the_environment(monkeypatch, tmp_path):
    return lambda: float(os.environ["EFFORT"]), lambda x: monkeypatch.setenv("EFFORT", str(x))


def a_file(monkeypatch, tmp_path):
    name = str(tmp_path / "effort.npy")
    return lambda: np.load(name), functools.partial(np.save, name)


def a_file_read_by_another_name(monkeypatch, tmp_path):
    read = functools.partial(np.load, str(tmp_path / "effort.npy"))
    return read, functools.partial(np.save, *read.args)


def a_checkpoint(monkeypatch, tmp_path):
    def save(effort):
        policy = jxr.Policy(lambda weights, observation, key: weights, np.full(1, effort, np.float32))
        jxr.save_policy(policy, name, "Pendulum-v1", overwrite=True)

    def effort():
        with jax.ensure_compile_time_eval():
            return np.asarray(jax.tree.leaves(jxr.load_policy(name).params)[0])

    name = str(tmp_path / "policy")
    return effort, save


def a_cleared_cache(monkeypatch, tmp_path):
    values = []
    last = functools.cache(lambda: values[-1])
    return last, lambda x: (values.append(x), last.cache_clear())


@pytest.mark.parametrize(
    "source",
    [
        *(a_global, a_redefined_function, an_array_changed_in_place, a_large_array, a_class_attribute),
        *(state_that_pickle_omits, a_module, an_import_inside, the_environment, a_file),
        *(a_file_read_by_another_name, a_checkpoint, a_cleared_cache),
        a_wrapped_special_method,
    ],
)
def test_a_change_is_seen(source, monkeypatch, tmp_path):
    effort, change = source(monkeypatch, tmp_path)
    policy = acting(effort)
    for value in 2.0, 3.0, 2.0:
        change(value)
        assert paid(policy) == value


def test_a_kept_trace_does_not_follow_the_array_that_it_was_made_from():
    def policy(array):
        return jxr.Policy(lambda params, observation, key: observation[:2] * 0 + array)

    first = np.full(2, 7, np.float32)
    assert paid(policy(first)) == 7
    first[:] = 8
    assert paid(policy(np.full(2, 7, np.float32))) == 7


def test_a_callback_reaches_the_objects_of_its_own_call():
    def policy(log):
        return lambda observation: jax.debug.callback(lambda: log.append(1)) or jnp.zeros(2)

    for log in [], []:
        paid(policy(log))
        assert log


def test_changes_to_an_environment_are_seen(monkeypatch):
    class Paying(Clock):
        def step_env(self, key, state, action, params):
            return super().step_env(key, state, action + self.bonus, params)

    env = Paying()
    for env.bonus in np.full(2, 4.0), np.full(2, 5.0):
        assert paid(rest, env) == env.bonus[0]
    kind = type(gymnax.make("Pendulum-v1")[0])
    assert paid(lambda o: o[:1], "Pendulum-v1") < 0
    step = kind.step_env
    monkeypatch.setattr(kind, "step_env", lambda *given: (*step(*given)[:2], 6.0, *step(*given)[3:]))
    assert paid(lambda o: o[:1], "Pendulum-v1") == 6
