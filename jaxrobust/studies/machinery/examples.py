"""An audit's failing episodes, and what it takes to run one again."""

from typing import Any, cast

import numpy as np

from jaxrobust.core.fields import named_fields
from jaxrobust.disturbances.learned import Learned
from jaxrobust.disturbances.protocol import Disturbance
from jaxrobust.engine.cases import Cases
from jaxrobust.engine.job import Job
from jaxrobust.engine.setup import Setup
from jaxrobust.results.result import BaseResult
from jaxrobust.studies.machinery.faults import Fault
from jaxrobust.studies.machinery.lines import Line
from jaxrobust.studies.machinery.origin import Origin, saved_entries
from jaxrobust.studies.machinery.trials import Trials

COLUMNS = ["disturbance", "strength", "episode", "episode_return", "length", "code"]
RESULT = "result"  # What `code` calls the audit, which alone holds the attack that it learned.


def example(trials: Trials, fault: Fault, line: Line) -> tuple[tuple[Any, ...], Job] | None:
    """The worst episode at the first strength that breaks the policy, and a job that runs it."""
    if (crossing := line.edges().crossing) is None:
        return None
    outcomes, values, _ = line.tried[strength := line.order[crossing]]
    worst = int(np.argmin(line.criterion.objective.sign * values))  # NaN, an invalid episode, comes first.
    figures = float(outcomes["episode_return"][worst]), int(outcomes["length"][worst])
    row = fault.label, strength, worst, *figures, _code(fault.make(strength))
    return row, trials.plan(Cases.of(len(values)), [line.at(strength)]).jobs[0]


def changed_params(setup: Setup) -> list[str]:
    """The names of those that are not the environment's own."""
    own = named_fields(setup.adapter.default_params)
    given = named_fields(setup.params)
    return [
        name
        for name, x in own.items()
        if np.shape(x) != np.shape(given[name]) or not np.allclose(x, given[name], 1e-6, 0, equal_nan=True)
    ]


def keeps_programs(result: BaseResult) -> bool:
    """Whether `replay` needs nothing else. A saved audit has no program that ran Python code."""
    if (origin := result.origin) is None or isinstance(origin, Origin):
        return origin is not None
    with origin.open() as file, np.load(file) as archive:
        return all(entry["job"]["program"] is not None for entry in saved_entries(archive))


def _code(part: Disturbance) -> str:
    """Unlike its `repr`, this rounds nothing."""
    if isinstance(part, Learned):
        return f"{RESULT}.attack.replace(epsilon={_literal(cast(Any, part).epsilon)})"
    arguments = [
        f"{name}={_literal(value)}" if name.isidentifier() else f"**{{{name!r}: {_literal(value)}}}"
        for name, value in part.settings().items()
    ]
    return f"jxr.{type(part).__name__}({', '.join(arguments)})"


def _literal(value: Any) -> str:
    return repr(np.asarray(value).tolist())
