"""A call gives what a fresh process would give, whatever has changed since the last one."""

import dataclasses
import functools
import gc
import itertools
import json
import os
import re
import subprocess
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


@pytest.mark.slow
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


# What JAX itself has cached. Heating below 0.5 earns about −0.06, and below 0.9 about −30.

LIMIT = 0.5


def heat(observation):
    return (observation[0] < LIMIT).astype(int)


def margin(temperature):
    return temperature - LIMIT


JITTED, MAPPED, SMOOTH = jax.jit(heat), jax.jit(jax.vmap(heat)), jax.custom_jvp(margin)
SMOOTH.defjvps(lambda tangent, *_: tangent)


def heat_in_a_loop(carry, _):
    return carry, heat(carry)


def heat_until_done(carry):
    return carry[0], heat(carry[0])


def is_undecided(carry):
    return carry[1] < 0


CACHED = {
    "cond": lambda o: jax.lax.cond(o[0] > -9, heat, heat, o),
    "switch": lambda o: jax.lax.switch((o[0] > 9).astype(int), [heat, heat], o),
    "scan": lambda o: jax.lax.scan(heat_in_a_loop, o, length=1)[1][0],
    "while": lambda o: jax.lax.while_loop(is_undecided, heat_until_done, (o, jnp.array(-1, int)))[1],
    "jit": lambda o: JITTED(o),
    "jit as the policy": JITTED,
    "checkpoint": lambda o: jax.checkpoint(heat)(o),
    "jit of vmap": lambda o: MAPPED(o[None])[0],
    "one of JAX's own jits": lambda o: (jnp.piecewise(o[0], [o[0] > -9], [margin]) < 0).astype(int),
    "custom_jvp": lambda o: (SMOOTH(o[0]) < 0).astype(int),
}


def earned(policy, env="Thermostat-v0", **arguments):
    return jxr.evaluate(env, policy, episodes=16, **arguments).summary["mean_return"][0]


@pytest.mark.slow
@pytest.mark.parametrize("form", CACHED)
def test_a_function_that_jax_has_cached_sees_a_changed_global(form, monkeypatch):
    CACHED[form](jnp.zeros(1))  # The user has tried it by hand.
    assert earned(CACHED[form]) == pytest.approx(-0.06, abs=0.05)
    monkeypatch.setitem(globals(), "LIMIT", 0.9)
    assert earned(CACHED[form]) == earned(lambda o: (o[0] < 0.9).astype(int)) == pytest.approx(-30, abs=10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "figure",
    [
        lambda policy: jxr.all_starts("Thermostat-v0", policy).summary["mean_return"][0],
        lambda policy: jxr.worst_case(
            "Thermostat-v0", policy, "tau: ${uniform: 2, 3}", episodes=320
        ).episodes.episode_return.mean(),
        lambda policy: jxr.rollout(
            jax.random.key(0), *jxr.make("Thermostat-v0"), policy, episodes=4
        ).episode_return.mean(),
    ],
    ids=["all_starts", "worst_case", "rollout"],
)
def test_every_way_in_sees_it(figure, monkeypatch):
    assert figure(CACHED["cond"]) > -5
    monkeypatch.setitem(globals(), "LIMIT", 0.9)
    assert figure(CACHED["cond"]) < -15


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jit"])
def test_an_array_that_jax_has_converted_is_read_again(dtype, wrap):
    weights = np.zeros(2, dtype)
    policy = wrap(lambda observation: observation[:2] * 0 + weights)
    for weights[0] in 2, 3:
        assert paid(policy) == weights[0]


def test_an_environment_whose_step_is_jitted_sees_a_changed_attribute():
    class Taxed(type(jxr.make("Thermostat-v0")[0])):
        tax = 1

        def step(self, *arguments):
            return super().step(*arguments)

        def step_env(self, *arguments):
            observation, state, reward, *rest = super().step_env(*arguments)
            return observation, state, reward - self.tax, *rest

    env = Taxed()
    before, Taxed.tax = earned(heat, env, horizon=10), 5
    assert earned(heat, env, horizon=10) == earned(heat, Taxed(), horizon=10) == pytest.approx(before - 40)


@pytest.mark.slow
def test_a_setting_of_jax_acts_as_in_a_fresh_process():
    call = (
        'jxr.evaluate("CartPole-v1", lambda o: (o[2] > 0).astype(int), episodes=16).episodes.length.tolist()'
    )
    before = eval(call)
    with jax.threefry_partitionable(False):
        after = eval(call)
    fresh = subprocess.run(
        [sys.executable, "-c", f"import jaxrobust as jxr; print({call})"],
        env=os.environ | {"JAX_THREEFRY_PARTITIONABLE": "0"},
        capture_output=True,
        check=True,
    )
    assert json.loads(fresh.stdout) == after != before == eval(call)


# State in Python


class Alternating:
    def __init__(self, every=1):
        self.calls, self.every = 0, every

    def __call__(self, observation):
        self.calls += 1
        return observation[:1] * 0 + (-2) * (-1) ** (self.calls // self.every)


def with_a_generator():
    generator = np.random.default_rng(0)
    return lambda observation: observation[:1] * generator.normal()


def with_an_iterator():
    signs = itertools.cycle([2, -2])
    return lambda observation: observation[:1] * next(signs)


@pytest.mark.parametrize(
    "policy",
    [
        Alternating(),
        Alternating(every=50),
        jax.jit(Alternating().__call__),
        with_a_generator(),
        with_an_iterator(),
    ],
    ids=["counter", "late", "jitted", "generator", "iterator"],
)
def test_a_policy_that_keeps_state_in_python_is_refused(policy):
    with pytest.raises(jxr.InputError, match="MemoryPolicy"):
        jxr.evaluate("Pendulum-v1", policy, episodes=2)


def test_a_policy_may_count_its_calls_if_it_does_not_act_on_the_count():
    calls = []
    assert paid(lambda observation: calls.append(1) or jnp.ones(2)) == 1


def test_an_environment_that_keeps_state_in_python_is_refused():
    class Raising(Clock):
        wage = 0

        def step_env(self, key, state, action, params):
            self.wage += 1
            return super().step_env(key, state, action + self.wage, params)

    with pytest.raises(jxr.InputError, match="two answers"):
        paid(rest, Raising())


# What is kept


@pytest.mark.slow
def test_a_result_owns_what_it_will_save(tmp_path):
    weights, closed = {"on": jnp.full(2, 1.0), "host": np.full(2, 2, np.float32)}, np.full(2, 4, np.float32)
    starts, policy = (
        np.full(2, 8.0),
        jxr.Policy(lambda w, o, key: w["on"] + w["host"] + closed + o[2], weights),
    )
    result = jxr.evaluate(Clock(), policy, starts={"place": starts}, horizon=1)
    weights["on"].delete()  # As a training step that donates its arguments does.
    weights["host"][:] = closed[:] = starts[:] = 0
    result.save(tmp_path)
    assert (
        jxr.replay(result, 0, 1).episode_return == jxr.replay(jxr.load(tmp_path), 0, 1).episode_return == 15
    )


def test_a_saved_result_does_not_name_the_authors_files(tmp_path):
    jxr.evaluate("Thermostat-v0", CACHED["cond"], jxr.ObservationNoise(0.1), episodes=2).save(tmp_path)
    with np.load(tmp_path / "replay.npz") as stored:
        content = b"".join(stored[name].tobytes() for name in stored)
    assert b"stablehlo" in content.lower()
    assert not re.search(rb"\.py\b|site-packages", content)


@pytest.mark.slow
@pytest.mark.parametrize(
    "around",
    [
        jax.jit,
        lambda f: lambda o: jax.lax.cond(o[0] > -1, jax.jit(f), rest, o),
        lambda f: lambda o: jax.lax.scan(lambda c, _: (c, jax.jit(f)(c)), o, length=1)[1][0],
    ],
    ids=["jit", "in a branch", "in a loop"],
)
def test_weights_that_a_jit_closes_over_are_neither_compiled_in_nor_kept(around, compilations):
    """XLA holds several copies of a constant, in each program, for as long as that is cached."""

    def run(effort):
        weights = jnp.full((10_007, 2), effort)
        return paid(around(lambda observation: weights[observation[0].astype(int)]))

    assert run(1.0) == 1
    compilations.clear()
    assert [run(2.0), run(3.0), paid(rest)] == [2, 3, 0]
    assert compilations.count("jit(advance)") == 1  # For `rest`.
    gc.collect()
    assert not [array for array in jax.live_arrays() if array.shape == (10_007, 2)]


@pytest.mark.parametrize(
    "effort",
    [
        lambda o: jax.checkpoint(jnp.sin, policy=lambda *_, **__: True)(o[1]),
        lambda o: jax.lax.reduce(o, 0.0, lambda a, b: a + b, [0]),
        lambda o: jnp.linalg.solve(jnp.eye(3) + o[1], o).sum() + jnp.sort(o)[0] + o.at[o.argmax()].add(1)[0],
        lambda o: jax.grad(lambda x: jax.nn.softplus(x).sum())(o)[0] + jax.lax.cummax(o)[1],
    ],
    ids=["checkpoint", "reduce", "linalg", "grad"],
)
def test_the_same_code_compiles_once(effort, compilations):
    first = paid(lambda o: jnp.full(2, effort(o)))
    compilations.clear()
    assert paid(lambda o: jnp.full(2, effort(o))) == first
    assert not compilations
