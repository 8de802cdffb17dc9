"""`breaking_point`: the strength at which a policy stops being good enough."""

import dataclasses
import functools
import math
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError, whole_number
from jaxrobust.core.fields import named_fields
from jaxrobust.disturbances.conditions import as_conditions, chain, stacked
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.results.breaking import BreakingPoint
from jaxrobust.studies.machinery.contract import Common, Study, judged, study
from jaxrobust.studies.machinery.criterion import REFERENCES, Criterion
from jaxrobust.studies.machinery.crossings import Prober, greatest_of, thoroughly
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.lines import FIGURES, Line
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.search import Search, time_limit
from jaxrobust.studies.machinery.trials import Trials

_GAPS, _GAPS_AGAINST = 16, 8  # The fewest between the first round's strengths.
_TOLERANCE, _SHARE_OF_INTERVAL = 0.001, 0.05
_FIRST_LOOK, _LEAST_BATCH = 16, 4  # One in so many of the episodes.


@study
def breaking_point(
    env: Env,
    policy: Any,
    disturbance: Any,
    against: Any = None,
    *,
    threshold: float | None = None,
    drop: float | None = None,
    measure: str = "return",
    episodes: int = 256,
    seconds: float | None = None,
    **common: Unpack[Common],
) -> Study[BreakingPoint]:
    """The strength at which the mean of a measure first crosses a threshold, with a 95% interval.

    Args:
        disturbance: A sweep from weakest to strongest. Its two ends are enough.
        against: A second sweep. The crossing is then found at several of its strengths, which maps the
            region in which the policy is safe under both.
        threshold: The mean at which the policy counts as broken.
        drop: Instead, how far the mean may fall from the undisturbed one toward that of random actions.
            By default a quarter of the way.
        measure: "return", "success", "length", "terminated", or the name of one of `metrics`.
        worse: "lower" or "higher". Only return and success have a default.
        episodes: The most at one strength. It stops sooner where the verdict is clear.
        seconds: After so long it begins no more rounds, and gives what it knows.
            The other arguments are `evaluate`'s.
    """
    given, setup, objective = judged(env, measure, common)
    cases = Cases.of(whole_number("episodes", episodes, least=2))
    path, limit = _Path(disturbance, setup.params, _GAPS), Criterion.asked(threshold, drop)
    second = None if against is None else _Path(against, setup.params, _GAPS_AGAINST)
    conditions = [chain(path.at(s), other) for other in path.others(second) for s in path.strengths]
    lines = len(path.others(second))
    setup = dataclasses.replace(setup, usual_rows=max(2 * lines * cases.count, 128))
    setup.expect(greatest_of(conditions))
    first = Plan(
        [Variant(setup, cases)], policy, conditions + [*REFERENCES] * (threshold is None), baseline=False
    )
    find = functools.partial(_find, path, second, cases, objective, limit)
    columns = [*["against"] * bool(second), *FIGURES, "condition"]
    asked = limit | {"episodes": cases.count} | time_limit(seconds)
    return Search(BreakingPoint, given, first, objective, asked, find, lambda: columns)


def _find(
    path: "_Path",
    second: "_Path | None",
    cases: Cases,
    objective: Objective,
    limit: dict[str, Any],
    trials: Trials,
) -> BreakingPoint:
    criterion = Criterion.of(trials, cases, objective, **limit)

    def at(other: Chain, strength: float) -> Chain:
        return chain(path.at(strength), other)

    ats = [functools.partial(at, other) for other in path.others(second)]
    lines = [Line(path.strengths, each, criterion, cases.count, path.whole) for each in ats]
    prober = Prober(trials, cases.count, max(math.ceil(cases.count / _FIRST_LOOK), _LEAST_BATCH))
    prober.search(lines, lambda line: thoroughly(line, prober.looks(line), _TOLERANCE, _SHARE_OF_INTERVAL))
    summary = pd.DataFrame([line.figures() for line in lines])
    summary["condition"] = [
        None if math.isnan(point) else repr(line.at(point))
        for line, point in zip(lines, summary["breaking_point"], strict=True)
    ]
    curves = [line.curve for line in lines]
    if second is not None:
        summary.insert(0, "against", second.strengths)
        curves = [curve.assign(against=level) for curve, level in zip(curves, second.strengths, strict=True)]
    settings = trials.settings(objective, f"{criterion} 95% intervals.") | {
        "episodes": cases.count,
        "threshold": criterion.threshold,
        "strength": path.name,
        "against": second and second.name,
    }
    return BreakingPoint(settings, {"summary": summary, "curve": pd.concat(curves, ignore_index=True)})


class _Path:
    """A sweep with straight lines between its conditions.

    Its strength is the one number that varies. If several do, it is the share of the way, from 0 to 1.
    """

    def __init__(self, sweep: Any, params: Params, gaps: int) -> None:
        self._knots = as_conditions(sweep)
        if len(self._knots) < 2 or len(stacked(self._knots)) > 1 or not all(k.parts for k in self._knots):
            example = "sweep(ObservationNoise, std=[0, 1])"
            raise InputError(f"Give a sweep of one kind from weakest to strongest, such as {example}.")
        fields = [named_fields(knot) for knot in self._knots]
        columns = {name: np.array([each[name] for each in fields]) for name in fields[0]}
        varying = {name: values for name, values in columns.items() if (values != values[0]).any()}
        if not varying:
            raise InputError("The sweep's conditions are all the same, so it has no range to search.")
        self.name, self.whole, self._places = "share of the way", False, np.linspace(0, 1, len(fields))
        name, values = varying.popitem()
        if not varying and values.ndim == 1:
            self._follow(name, values, params)
        steps = math.ceil(gaps / (len(fields) - 1))
        between = np.linspace(self._places[:-1], self._places[1:], steps + 1).T.ravel()
        self.strengths = pd.unique(between.round() if self.whole else between)

    def at(self, strength: float) -> Chain:
        order = np.argsort(self._places)
        place = np.interp(strength, self._places[order], order)
        knot = min(int(place), len(order) - 2)

        def between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
            value = before + (place - knot) * (after - before)
            whole = before.dtype.kind == "i" or (self.whole and (before != after).any())
            return np.asarray(np.round(value) if whole else value, before.dtype)

        return jax.tree.map(between, *self._knots[knot : knot + 2])

    def others(self, second: "_Path | None") -> list[Chain]:
        """What acts beside it on each line."""
        return [Chain()] if second is None else list(map(second.at, second.strengths))

    def _follow(self, path: str, values: np.ndarray, params: Params) -> None:
        _, position, field = path.split(".", 2)
        part, field = self._knots[0].parts[int(position)], field.removeprefix("values.")
        if not (np.sign(np.diff(values)) == np.sign(values[-1] - values[0])).all():
            raise InputError(f"The sweep's {field} must only rise or only fall, from weakest to strongest.")
        target = named_fields(params).get(field, values) if field in part.changed_parameters else values
        self.name, self._places = f"{type(part).__name__} {field}", values.astype(float)
        self.whole = not jnp.issubdtype(jnp.result_type(target), jnp.floating)
