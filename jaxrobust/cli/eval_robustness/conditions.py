"""The conditions, as prepared evaluations."""

import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, cast

import gymnasium
import numpy as np

from jaxrobust.cli.eval_robustness.disturbers import BASELINE, Disturber, label_of, paired
from jaxrobust.cli.eval_robustness.options import Options
from jaxrobust.cli.eval_robustness.subject import Subject, widened
from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError
from jaxrobust.studies.evaluate import evaluate
from jaxrobust.studies.machinery.contract import Common
from jaxrobust.studies.machinery.groups import Group
from jaxrobust.studies.machinery.labels import condition_labels
from jaxrobust.studies.machinery.limits import MOST_IN_MEMORY
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.table_study import TableStudy

Fields = Mapping[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    disturber: str
    fields: Fields
    label: str
    plan: Plan  # Of one policy.
    index: int  # Among the plan's conditions.

    def __repr__(self) -> str:
        return self.label

    @property
    def group(self) -> Group:
        return self.plan.groups[0]

    @functools.cached_property
    def params(self) -> Params:
        """The environment's parameters on the first step."""
        return self.group.first_params(self.index)

    @functools.cached_property
    def seconds(self) -> float | None:
        """The time step, if there is one. By way of text, float32's 0.05 is 0.05 again."""
        seconds = self.group.setup.adapter.time_step(self.params)
        return None if seconds is None else float(str(np.asarray(seconds).reshape(())[()]))


def conditions_of(subject: Subject, disturber: Disturber, options: Options) -> list[Condition]:
    """Traced and checked, but not yet run."""
    configured = _configured(disturber, options)
    if (total := len(configured) * options.episodes) > MOST_IN_MEMORY:
        raise InputError(
            f"{total:,} episodes are above the limit of {MOST_IN_MEMORY:,}. `jaxrobust run` streams more."
        )
    build = _wrapped if disturber.is_wrapper else _disturbed
    conditions: list[Any] = list(build(subject, disturber, configured, options))
    labels = condition_labels(conditions)
    return [dataclasses.replace(c, label=label) for c, label in zip(conditions, labels, strict=True)]


def _configured(disturber: Disturber, options: Options) -> list[Fields | None]:
    """The fields of each condition, and None for the baseline."""
    baseline = [] if options.disable_baseline else [None]
    if options.disturber_config or not disturber.needs_config:
        return [*baseline, *paired(options.disturber_config or {})]
    lack = f"{disturber.name} needs --cfg, whose fields `{disturber.name} --help` lists"
    if not baseline:
        raise InputError(f"{lack}.")
    warnings.warn(f"{lack}. Only the baseline runs.", stacklevel=1)
    return [None]


def _disturbed(
    subject: Subject, disturber: Disturber, configured: list[Fields | None], options: Options
) -> Iterator[Condition]:
    made = [None if fields is None else disturber.make(fields) for fields in configured]
    if not subject.adapter.traces and any("action" in each.hooks() for each in made if each is not None):
        plan = _plan(subject, lambda: widened(subject.gymnasium_env()), None, made, options)
    else:
        plan = _plan(subject, subject.adapter, subject.params, made, options)
    for index, fields in enumerate(configured):
        yield Condition(*_names(disturber, fields, made[index]), plan, index)


def _wrapped(
    subject: Subject, disturber: Disturber, configured: list[Fields | None], options: Options
) -> Iterator[Condition]:
    """The baseline runs on the host too, so that it has the same starts."""

    def make_env(fields: Fields | None) -> gymnasium.Env:
        env = subject.gymnasium_env()
        return env if fields is None else disturber.make(fields, env)

    for fields in configured:
        plan = _plan(subject, lambda fields=fields: widened(make_env(fields)), None, None, options)
        with make_env(fields) as env:
            names = _names(disturber, fields, env)
        yield Condition(*names, plan, 0)


def _plan(subject: Subject, env: Env, params: Params, disturbances: Any, options: Options) -> Plan:
    common: Common = {"params": params, "seed": options.seed, "horizon": subject.horizon}
    study = evaluate.prepare(
        env, subject.policy, disturbances, episodes=options.episodes, baseline=False, **common
    )
    return cast(TableStudy[Any], study).plan


def _names(disturber: Disturber, fields: Fields | None, made: Any) -> tuple[str, Fields, str]:
    if fields is None:
        return BASELINE, {}, BASELINE
    return disturber.name, fields, label_of(made, disturber.name, fields)
