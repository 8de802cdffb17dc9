"""The faults that an audit tries, each scaled to what undisturbed episodes show."""

import dataclasses
import fnmatch
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxrobust import disturbances as kinds
from jaxrobust.core.fields import Overlapping, named_fields, with_fields
from jaxrobust.core.spaces import is_float
from jaxrobust.disturbances.learned import Learned
from jaxrobust.disturbances.protocol import Disturbance, kind_named
from jaxrobust.engine.setup import Setup
from jaxrobust.envs.protocol import Acts
from jaxrobust.studies.machinery.signals import Signal, channel_names, is_discrete

STEP_RANKS_AS = 0.1  # A step of delay, among sizes that are shares.
_MULTIPLES = np.r_[0, 2.0 ** np.arange(-7, 6)]
_INCREASES = np.r_[0, 2.0 ** np.arange(-7, 3), 9]
_DECREASES = np.r_[0, 2.0 ** np.arange(-7, 0), 0.7, 0.8, 0.9]
_SHARES = np.r_[0, 2.0 ** np.arange(-7, 0), 0.75, 1]
_STEPS = np.array([0.0, 1, 2, 3, 4, 6, 8, 12, 16])
_SIGNS = {"up": 1, "down": -1}
_SCALINGS = {"up": (1, _INCREASES, "above nominal"), "down": (-1, _DECREASES, "below nominal")}
ATTACK, RULE = "upper bound", "rule of the task"  # Notes on what a breaking point means.
LEARNED = "LearnedAttack"
_OWN_UNITS = {"Drift": "a step", "Gain": "×", "Saturation": "from the middle"}
_SI_UNITS = {"mass": "kg", "gravity": "m/s²", "density": "kg/m³", "viscosity": "Pa s"}  # MuJoCo's usual ones.
_NO_LIMIT = 1e30
_SHOVE_SECONDS = 0.1
_LARGEST_PARAMETER = 256  # Values. Every lane would hold its own copy.


@dataclasses.dataclass(frozen=True)
class Fault:
    name: str
    family: str  # A family is chained into one program, with all but one of its faults at zero strength.
    make: Callable[[float], Disturbance]
    strengths: np.ndarray
    unit: str
    way: str = ""  # For a fault that is tried in several ways, such as up and down.
    step_size: float | None = None  # For whole strengths, the share that 1 ranks as. Others are shares.
    note: str = ""
    own: Callable[[float], Any] | None = (
        None  # A strength in the environment's units, perhaps for each channel.
    )
    own_unit: str = ""
    is_doubtful: bool = False  # Whether it is likely not to fit. Only a trace decides that.

    def matches(self, pattern: str) -> bool:
        return any(
            fnmatch.fnmatchcase(each.lower(), pattern.lower()) for each in (self.name, self.label, self.group)
        )

    @property
    def group(self) -> str:
        """What it acts on."""
        hook = self.make(0).hooks()[0]
        return "physics" if hook == "parameters" else hook

    @property
    def label(self) -> str:
        return f"{self.name} {self.way}".strip()


class Catalogue:
    """Every built-in disturbance at the scale of the recorded `steps`. Some may not fit the environment.

    Those that change several fields together take only the ones whose change the engine `accepts`.
    """

    def __init__(
        self, setup: Setup, steps: Mapping[str, np.ndarray], accepts: Callable[[Disturbance], bool]
    ) -> None:
        self._adapter, self._accepts = setup.adapter, accepts
        self._params = params = setup.params
        self._acts = functools.partial(setup.adapter.acts, params, call=setup.call)
        self._audited = audited = setup.adapter.simulation and setup.adapter.simulation.audited
        fields = named_fields(params)
        fields = {name: fields[name] for name in audited.parameters} if audited else fields
        reasons = {
            name: setup.adapter.unaudited.get(name) or _why_fixed(value) for name, value in fields.items()
        }
        self.fixed = {name: reason for name, reason in reasons.items() if reason}
        self._nominal = {n: np.asarray(x) for n, x in fields.items() if n not in self.fixed}
        self.length = float(np.median(np.bincount(steps["episode"])))
        state = {name.removeprefix("state."): x for name, x in steps.items() if name.startswith("state.")}
        state = {name: x for name, x in state.items() if not audited or name in audited.state}
        moving = [name for name, x in state.items() if is_float(x) and (x != x[0]).any()]
        moving = self._accepted(kinds.StatePush, moving)
        names = ["observation", "action", "reward", *(f"state.{name}" for name in moving)]
        self._signals = {name: Signal(steps, name, setup.adapter.frames) for name in names}
        self._names = {name: channel_names(setup.adapter, steps, name) for name in ("observation", "action")}
        self._discrete = {name for name in self._names if is_discrete(steps, name)}
        self._state_scales = {
            name: self._signals[f"state.{name}"].scale.reshape(state[name].shape[1:]) for name in moving
        }

    def __iter__(self) -> Iterator[Fault]:
        for signal in ("observation", "action"):
            yield from self._analogue(signal)
            yield from _interruptions(signal)
        yield from self._attacks()
        yield from self._delays_and_rewards()
        yield from self._pushes()
        yield from self._parameters()
        yield from self._forces()
        yield from self._varying()

    def channel_names(self, signal: str) -> list[str]:
        return self._names[signal]

    def scales(self) -> pd.DataFrame:
        """A row for each channel of each signal."""
        tables = [
            pd.DataFrame({"signal": name, "channel": range(len(signal.scale)), **vars(signal)})
            for name, signal in self._signals.items()
        ]
        names = [
            name
            for signal, own in self._signals.items()
            for name in self._names.get(signal, [""] * len(own.scale))
        ]
        return pd.concat(tables, ignore_index=True).drop(columns="unit").assign(name=names)

    def _accepted(self, kind: Callable[[dict[str, int]], Disturbance], names: list[str]) -> list[str]:
        """The fields that this kind can change. Each try takes a trace, and mostly it can change all."""
        if not names or self._accepts(kind(dict.fromkeys(names, 1))):
            return names
        return [name for name in names if len(names) > 1 and self._accepts(kind({name: 1}))]

    def _analogue(self, name: str) -> Iterator[Fault]:
        signal, unit = self._signals[name], self._signals[name].unit

        def fault(kind: str, value: Callable[[float], Any], *rest: Any, **fixed: Any) -> Fault:
            made = kind_named(name.title() + kind)
            found = Fault(made.__name__, name, lambda s: made(value(s), **fixed), *rest)
            return dataclasses.replace(
                found, own=value, own_unit=_OWN_UNITS.get(kind, ""), is_doubtful=name in self._discrete
            )

        def times(factor: Any) -> Callable[[float], Any]:
            return lambda s: s * factor

        for kind in ("Noise", "UniformNoise", "CorrelatedNoise", "Quantization"):
            yield fault(kind, times(signal.scale), _MULTIPLES, unit)
        for way, sign in _SIGNS.items():
            yield fault("Bias", times(sign * signal.scale), _MULTIPLES, unit, way)
            yield fault(
                "Drift", times(sign * signal.scale / self.length), _MULTIPLES, f"{unit} per episode", way
            )
        for way, (sign, strengths, words) in _SCALINGS.items():
            yield fault("Gain", functools.partial(_factor, sign), strengths, words, way)
        reach, center = (signal.most - signal.least) / 2, (signal.most + signal.least) / 2
        limit = lambda s: (1 - s) * reach + (0 if s else _NO_LIMIT)  # noqa: E731
        yield fault("Saturation", limit, _SHARES, f"of the {name}'s range cut off", center=center)
        if name == "action":
            time = (self.length // 2) * float(self._adapter.time_step(self._params) or 1)
            for way, sign in _SIGNS.items():
                yield fault(
                    "Impulse", times(sign * signal.scale), _MULTIPLES, f"{unit}, once", way, time=time
                )

    def _attacks(self) -> Iterator[Fault]:
        signal = self._signals["observation"]

        def attack(objective: str, s: float) -> Disturbance:
            return kinds.ObservationAttack(s * signal.scale, objective=objective)

        for way in ("lag", "action"):
            make = functools.partial(attack, way)
            fault = Fault("ObservationAttack", f"attack on {way}", make, _MULTIPLES, signal.unit, way)
            yield dataclasses.replace(fault, note=ATTACK, own=lambda s: s * signal.scale)
        yield Fault(LEARNED, LEARNED, make, _MULTIPLES, signal.unit)  # It only holds the place of `learned`.

    def learned(self, attack: Learned) -> Fault:
        """An attack that was learned at one strength, tried at others."""
        signal = self._signals["observation"]

        def make(s: float) -> Disturbance:
            return attack.replace(epsilon=s * signal.scale)

        return Fault(
            LEARNED, LEARNED, make, _MULTIPLES, signal.unit, note=ATTACK, own=lambda s: s * signal.scale
        )

    def scale(self, signal: str) -> np.ndarray:
        return self._signals[signal].scale

    def _delays_and_rewards(self) -> Iterator[Fault]:
        def noise(s: float) -> Disturbance:
            return kinds.RewardNoise(s * self._signals["reward"].scale)

        seconds = float(self._adapter.time_step(self._params) or 0)
        yield Fault(
            "RewardNoise", "delays", noise, _MULTIPLES, self._signals["reward"].unit, is_doubtful=True
        )
        for kind in (kinds.RewardDelay, kinds.ObservationDelay, kinds.ActionDelay, kinds.ActionRepeat):
            fault = Fault(
                kind.__name__,
                "delays",
                kind,
                _STEPS,
                "steps",
                step_size=STEP_RANKS_AS,
                is_doubtful=kind is kinds.RewardDelay,
            )
            yield (
                dataclasses.replace(fault, own=lambda s: 1000 * s * seconds, own_unit="ms")
                if seconds
                else fault
            )

    def _pushes(self) -> Iterator[Fault]:
        def scaled(factor: float) -> dict[str, np.ndarray]:
            return {name: factor * scale for name, scale in self._state_scales.items()}

        def push(sign: int, s: float) -> Disturbance:
            return kinds.StatePush(scaled(sign * s), start=self.length // 2, stop=self.length // 2 + 1)

        unit = "of the state's spread"
        yield Fault(
            "StateNoise", "state", lambda s: kinds.StateNoise(scaled(s)), _MULTIPLES, f"{unit}, each step"
        )
        for way, sign in _SIGNS.items():
            yield Fault("StatePush", "state", functools.partial(push, sign), _MULTIPLES, f"{unit}, once", way)

    def _parameters(self) -> Iterator[Fault]:
        for name, nominal in self._nominal.items():
            faults = (_parameter_fault(name, nominal, way) for way in _SIGNS)
            note = RULE if name in self._rules else ""
            is_doubtful = self._effects.get(name) is Acts.NEVER or name == "max_steps_in_episode"
            for fault in [fault for fault in faults if fault.strengths.any()]:
                yield dataclasses.replace(
                    fault, note=note, is_doubtful=is_doubtful, **self._in_own_units(name, nominal, fault)
                )

    def _in_own_units(self, name: str, nominal: np.ndarray, fault: Fault) -> dict[str, Any]:
        """The parameter's new value. An array's is a factor, but for a robot's whole mass and its gravity."""
        unit = _SI_UNITS.get(name.rpartition("_")[2], "") if self._audited else ""

        def own(strength: float) -> float:
            part = fault.make(strength)
            given = part.changed_parameters[name]
            value = nominal * given if isinstance(part, kinds.ParameterScale) else given
            if not nominal.ndim or unit:
                return float(np.linalg.norm(value) if name == "gravity" and nominal.ndim else np.sum(value))
            return float(np.max(given))

        return {"own": own, "own_unit": unit or "×" * bool(nominal.ndim and nominal.any())}

    def _forces(self) -> Iterator[Fault]:
        """On a robot: steady ones, and shoves in the middle of an episode."""
        steps = max(round(_SHOVE_SECONDS / float(self._adapter.time_step(self._params) or 1)), 1)
        shove = {"start": self.length // 2, "stop": self.length // 2 + steps}

        def push(name: str, force: float, window: dict[str, Any], s: float) -> Disturbance:
            return kinds.ParameterChange({name: s * force}, **window)

        for name, weight in self._audited.forces.items() if self._audited else ():
            for way, sign in _SIGNS.items():
                steady, brief = (
                    functools.partial(push, name, sign * weight, window) for window in ({}, shove)
                )
                unit, newtons = "of the robot's weight", functools.partial(operator.mul, sign * weight)
                yield Fault(name, "forces", steady, _MULTIPLES[:-2], unit, way, own=newtons, own_unit="N")
                unit += f", for {steps} steps"
                yield Fault(
                    f"{name} shove", "shoves", brief, _MULTIPLES, unit, way, own=newtons, own_unit="N"
                )

    def _varying(self) -> Iterator[Fault]:
        """Faults that move all parameters but the rules together over an episode."""
        free = [n for n, x in self._nominal.items() if x.any() and n not in self._derived | self._rules]
        names = self._audited.varying if self._audited else self._accepted(kinds.ParameterDrift, free)

        def fault(kind: type[Disturbance], factor: float, *rest: Any, **fixed: Any) -> Fault:
            def make(s: float) -> Disturbance:
                return kind(dict.fromkeys(names, s * factor), relative=True, **fixed)

            return Fault(kind.__name__, "varying", make, *rest)

        unit = f"of {', '.join(names)}" if self._audited else "of every parameter"
        for way, (sign, strengths, _) in _SCALINGS.items():
            yield fault(kinds.ParameterDrift, sign / self.length, strengths, f"{unit} per episode", way)
        yield fault(kinds.ParameterCycle, 1, _DECREASES, unit, period=max(self.length / 4, 4))
        yield fault(kinds.ParameterWalk, self.length**-0.5, _DECREASES, f"{unit} per episode")

    @functools.cached_property
    def _derived(self) -> set[str]:
        """The parameters that change when another does. Those that merely overlap undo nothing."""
        nominal, derived = {} if isinstance(self._params, Overlapping) else self._nominal, set()
        for name in filter(str.isidentifier, nominal):
            after = named_fields(with_fields(self._params, {name: 2 * nominal[name] + 1}, "parameter"))
            derived |= {n for n in nominal if n != name and not np.allclose(after[n], nominal[n], atol=0)}
        return derived

    @functools.cached_property
    def _rules(self) -> set[str]:
        """The parameters that decide when an episode ends, but change nothing that happens until then."""
        return {name for name, acts in self._effects.items() if acts is Acts.ON_ENDING}

    @functools.cached_property
    def _effects(self) -> dict[str, Acts]:
        """When each parameter acts, where a trace shows it."""
        names = self._nominal if self._adapter.traces and not self._audited else ()
        return {name: self._acts(name) for name in names}


def _interruptions(signal: str) -> Iterator[Fault]:
    title = signal.title()
    detections = ["FalseDetection", "MissedDetection"] if signal == "observation" else []
    for name in [f"{title}Dropout", f"{title}Stuck", f"Random{title}", *detections]:
        yield Fault(
            name, "interruptions", kind_named(name), _SHARES, "of steps", is_doubtful=name in detections
        )


def _why_fixed(value: Any) -> str | None:
    """Why a parameter is not one to turn up and down."""
    if np.size(value) > _LARGEST_PARAMETER:
        return f"It is a table of {np.size(value):,} values."
    kind = np.asarray(value).dtype.kind
    if kind not in ("f", "i", "u") or not np.isfinite(value).all():
        return "It is not a finite number."
    if kind != "f" and np.size(value) > 1:
        return "It is a table of whole numbers."
    return None


def _parameter_fault(name: str, nominal: np.ndarray, way: str) -> Fault:
    sign, strengths, unit = _SCALINGS[way]

    def scale(s: float) -> Disturbance:
        return kinds.ParameterScale({name: _factor(sign, s)})

    def shift(s: float) -> Disturbance:
        return kinds.ParameterChange({name: nominal + sign * s})

    if is_float(nominal):
        if nominal.any():
            return Fault(name, "parameters", scale, strengths, unit, way)
        return Fault(name, "parameters", shift, _SHARES, "of 1, from a nominal 0", way)
    size = max(float(abs(nominal).max()), 1)
    counts = np.unique(np.floor(strengths * size))
    return Fault(name, "parameters", shift, counts, unit, way, step_size=1 / size)


def _factor(sign: int, strength: float) -> float:
    return 1 + sign * strength
