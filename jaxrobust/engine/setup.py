"""What every study settles before it runs: the environment, the horizon, the seed and the measures."""

import contextlib
import dataclasses
import functools
import importlib.metadata
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array, Env, Params
from jaxrobust.core.calls import Call
from jaxrobust.core.devices import devices
from jaxrobust.core.draws import root_of
from jaxrobust.core.errors import InputError, invalid, unknown, whole_number
from jaxrobust.core.fields import is_concrete, named_fields
from jaxrobust.core.measures import Last, Measure, Transition, truth
from jaxrobust.core.outcomes import sign_of
from jaxrobust.core.tracing import matmul_precision
from jaxrobust.core.vectors import rewrites_are_on
from jaxrobust.disturbances.conditions import greatest, stacked, structure_of
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.compiled import CompiledJob
from jaxrobust.engine.episode import Row, Task
from jaxrobust.engine.host import HostJob
from jaxrobust.engine.job import Job, Traces, unread
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.registry import resolve, with_declared_types
from jaxrobust.policies.policy import AnyPolicy

MOST_STEPS = 2**31 - 1
_ENDINGS = ("terminated", "truncated")
_COLUMNS = ("success", "return", "episode", "condition", "policy", "train_seed")

Success = Callable[[Transition], Any] | str | None


@dataclasses.dataclass(frozen=True)
class Setup:
    call: Call
    adapter: Adapter
    params: Params
    horizon: Array
    root: Array
    measures: dict[str, Measure]
    follows: bool = True  # Whether disturbed episodes keep a digest of their course.
    sign: int = 1  # -1 if the reward is a cost.
    usual_rows: int | None = None  # If set, jobs of any size are laid out for so many, and so compile once.
    _ceilings: dict[Any, Chain] = dataclasses.field(default_factory=dict, init=False)
    _traces: Traces = dataclasses.field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        env: Env,
        params: Params,
        key: jax.Array,
        horizon: Array | None = None,
        success: Success = None,
        metrics: Mapping[str, Measure] | None = None,
        call: Call | None = None,
        inside: str | None = None,
        worse: str | None = None,
    ) -> "Setup":
        """`inside` names the function, such as rollout, through which it goes into a caller's program."""
        adapter, params = resolve(env, params)
        adapter = adapter.for_callers(inside) if inside else adapter
        _check_nominal(adapter, params)
        params, horizon = _with_horizon(with_declared_types(params), horizon)
        measures = _success(success or adapter.success) | adapter.measures(params)
        for name, measure in _metrics(metrics).items():
            if name in (*measures, *_COLUMNS):
                raise InputError(f"{name!r} is already a column. Give the metric another name.", about=name)
            measures[name] = measure
        sign = sign_of(adapter.worse if worse is None else worse)
        return cls(call or Call(), adapter, params, horizon, root_of(key), measures, inside is None, sign)

    def task(self, policy: AnyPolicy, greatest: Chain, followed: int | None = None) -> Task:
        shared = self.params, policy, self.horizon, self.root, self.root
        acts = functools.partial(self.adapter.acts, self.params, call=self.call)
        return Task(
            self.call, self.adapter, *shared, self.measures, greatest, followed, acts, self.usual_rows
        )

    def expect(self, ceiling: Chain) -> None:
        """Conditions like this one will be no greater. Rounds of other strengths then share its trace."""
        self._ceilings[structure_of(ceiling)] = ceiling

    def until(self, horizon: int) -> "Setup":
        """With episodes cut short. The environment is not told, and nothing is traced again."""
        shorter = dataclasses.replace(self, horizon=np.int32(horizon))
        vars(shorter).update(_ceilings=self._ceilings, _traces=self._traces)
        return shorter

    def jobs(
        self, policy: AnyPolicy, conditions: Sequence[Chain], cases: Cases
    ) -> list[tuple[list[int], Job]]:
        """A job for each set of conditions that share a program, with their positions."""
        jobs, kind = list[tuple[list[int], Job]](), CompiledJob if self.adapter.traces else HostJob
        drawn, always = cases.disturbance.parts, np.ones((1, 1), bool)
        for positions, fields, disturbed in stacked(conditions):
            switches = (always,) * len(drawn) + (disturbed,) * len(fields.parts)
            per_episode = jax.tree.map(lambda x: x[None], (cases.params, cases.start))
            numbers = (
                cases.numbers[None] if cases.firsts is None else cases.numbers + cases.firsts[positions, None]
            )
            rows = Row(numbers, Chain(drawn + fields.parts), switches, *per_episode)
            most = self._ceilings.get(structure_of(own := greatest(fields)), own)
            varies = self.follows and bool(rows.disturbance.parts or rows.params or cases.drawn)
            task = self.task(policy, Chain(cases.greatest.parts + most.parts), len(drawn) if varies else None)
            jobs.append((positions, kind(task, rows, len(positions), cases.count, self._traces)))
        return jobs

    def outcomes(self, policy: AnyPolicy, conditions: Sequence[Chain], cases: Cases) -> dict[str, jax.Array]:
        """Arrays [conditions, episodes, ...], by a pure computation that a caller can trace."""
        positions, jobs = zip(*self.jobs(policy, conditions, cases), strict=True)
        parts, order = [job.outcomes() for job in jobs], np.argsort(np.concatenate(positions))
        return jax.tree.map(lambda *x: jnp.concatenate(x)[order], *parts) if len(parts) > 1 else parts[0]

    def describe(self, jobs: Sequence[Job]) -> dict[str, Any]:
        """What a result records of how it came about."""
        device, config = devices()[0], jax.config.values
        simulation = self.adapter.simulation
        modes = {"sampled" if job.policy_samples else "deterministic" for job in jobs}
        return {
            "env": self.adapter.name,
            "env_arguments": _plain(self.adapter.arguments),
            **({"physics": simulation.name, "model": simulation.model} if simulation else {}),
            **({"reward": "cost"} if self.sign < 0 else {}),
            **({"paired": False} if self.adapter.is_ordered else {}),
            **({"learned": self.adapter.learned} if self.adapter.learned else {}),
            "params": _plain(named_fields(self.params)),
            "horizon": int(self.horizon),
            "actions": " and ".join(sorted(modes)),
            "lanes": sorted({job.width for job in jobs}),
            "device": f"{device.platform}: {device.device_kind}",
            "cpu_rewrites": rewrites_are_on(),
            "matmul_precision": matmul_precision(),
            "x64": config["jax_enable_x64"],
            "prng": {
                name: str(config[name]) for name in ("jax_default_prng_impl", "jax_threefry_partitionable")
            },
            "versions": _versions()
            | ({"mujoco": importlib.metadata.version("mujoco")} if simulation else {}),
        }


def _check_nominal(adapter: Adapter, params: Params) -> None:
    """Refuse `params` that ask for physics which the simulator would leave out."""
    if adapter.simulation and params is not adapter.default_params:
        given, own = named_fields(params), named_fields(adapter.default_params)
        for name in [name for name in adapter.simulation.inert if name in own and not own[name].any()]:
            if is_concrete(given[name]) and np.any(given[name]):
                raise unread(name, adapter)


def _with_horizon(params: Params, horizon: Array | None) -> tuple[Params, Array]:
    """The environment is told the horizon too, as it may act on its last step or stop before."""
    own: Any = getattr(params, "max_steps_in_episode", None)
    if horizon is None and own is None:
        raise InputError("The environment has no max_steps_in_episode, so give horizon=.")
    name, steps = ("max_steps_in_episode", own) if horizon is None else ("horizon", horizon)
    if is_concrete(steps):
        steps = np.int32(whole_number(name, steps, 1, MOST_STEPS))
    if horizon is not None and own is not None:
        traced = "max_steps_in_episode" in named_fields(params)
        params = params.replace(max_steps_in_episode=steps if traced else int(steps))
    return params, steps


def _success(success: Success) -> dict[str, Measure]:
    if success is None:
        return {}
    if isinstance(success, str):
        if success not in _ENDINGS:
            raise unknown("success", success, _ENDINGS)
        return {"success": Last(lambda step: getattr(step, success))}
    if not callable(success):
        raise invalid(
            "success", f"must be a function of the last step, or one of {_ENDINGS}, not {success!r}"
        )

    def judge(step: Transition) -> Array:
        verdict = success(step)
        is_entry = any(verdict is entry for entry in step.info.values())  # Many tasks give 0.0 or 1.0 there.
        return truth("success", verdict > 0 if is_entry else verdict).all()

    return {"success": Last(judge)}


def _metrics(metrics: Any) -> Mapping[str, Measure]:
    example = "metrics={'effort': Sum(lambda step: step.action**2)}"
    if metrics is not None and not (
        isinstance(metrics, Mapping)
        and all(isinstance(n, str) and isinstance(m, Measure) for n, m in metrics.items())
    ):
        raise invalid("metrics", f"must be a dict of names and measures, such as {example}")
    return metrics or {}


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are small enough to keep in JSON."""
    kinds = (int, float, str, np.generic, np.ndarray, jax.Array)
    arrays = {name: np.asarray(x) for name, x in values.items() if isinstance(x, kinds) and np.size(x) <= 16}
    return {name: x.tolist() for name, x in arrays.items() if x.dtype.kind in "biufU"}


@functools.cache
def _versions() -> dict[str, str]:
    libraries = ("jaxrobust", "jax", "jaxlib", "gymnax", "gymnasium", "flax", "numpy", "scipy", "pandas")
    versions = {}
    for name in libraries:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # A checkout on the path.
            versions[name] = importlib.metadata.version(name)
    return {"python": platform.python_version(), **versions}
