"""`learn_attack`: the most harmful way to spend a budget on observations, actions or parameters."""

import functools
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import whole_number
from jaxrobust.core.outcomes import reader_of
from jaxrobust.disturbances import RandomAction
from jaxrobust.disturbances.learned import DIRECT, GUIDED, Learned
from jaxrobust.disturbances.protocol import Chain
from jaxrobust.engine.cases import Cases
from jaxrobust.results import statistics
from jaxrobust.results.attacks import Attack
from jaxrobust.studies.machinery.adversary import UNHARMED, AttackSearch, kept
from jaxrobust.studies.machinery.budgets import Budget
from jaxrobust.studies.machinery.contract import Common, Study, judged, study
from jaxrobust.studies.machinery.duel import Duel
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.search import Search, time_limit
from jaxrobust.studies.machinery.signals import channel_names
from jaxrobust.studies.machinery.table_study import TableStudy
from jaxrobust.studies.machinery.trials import Trials

_STEPS, _STEPS_IF_DEAR, _LEAST_STEPS, _MOST_STEPS = 2_500_000, 600_000, 10_000, 10**12
_SHARE_FOR_CHANNELS, _MOST_FOR_CHANNELS = 0.025, 128  # Of the steps; episodes for each.
# Random actions lead to states that the policy alone would not visit, but an attack may.
_EXPLORING = [Chain(), *(Chain((RandomAction(p),)) for p in (0.3, 1.0))]
_RECORDED, _RECORDED_STEPS, _RECORDED_VALUES = 32, 300, 1 << 25
_CURVE = ["steps", "lineage", "strategy", "horizon", "worst", "mean"]
_CHANNELS = ["channel", "name", "mean", "lost", "lost_low", "lost_high"]


@study
def learn_attack(
    env: Env,
    policy: Any,
    *,
    epsilon: Any,
    norm: str = "linf",
    on: str | None = None,
    channels: Any = None,
    start: int | None = None,
    stop: int | None = None,
    measure: str = "return",
    steps: int | None = None,
    seconds: float | None = None,
    episodes: int = 100,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[Attack]:
    """Learn the attack that does most harm within a budget, and run it on fresh episodes.

    Args:
        epsilon, norm: The budget on each step, as `ObservationAttack`'s. A dict bounds parameters by name.
        on: "observation", "action" or "parameters". By default observations, or parameters for a dict.
        channels, start, stop: Where and when it may act, as for any disturbance.
        measure, worse: As for `breaking_point`. An invalid episode is worse than every value.
        steps, seconds: Where the search stops, if progress has not. By default after 2.5 million steps, or
            600,000 of a slow simulator.
        episodes: The fresh ones, which give its figures. The other arguments are `evaluate`'s.
    """
    given, setup, objective = judged(env, measure, common)
    budget = Budget(setup, on, epsilon, norm=norm, channels=channels, start=start, stop=stop)
    usual = _STEPS_IF_DEAR if setup.adapter.is_dear else _STEPS
    steps = usual if steps is None else whole_number("steps", steps, _LEAST_STEPS, _MOST_STEPS)
    cases, record = Cases.of(episodes), whole_number("record", record, least=0)
    first = Plan([Variant(setup, cases)], policy, blank := budget.placeholder(), baseline=False)

    def columns() -> list[str]:
        plan = Plan([Variant(setup, cases)], first.groups[0].policy, blank, baseline=False)
        return list(TableStudy(Attack, given, plan, {}).blank().summary)

    asked = budget.asked() | {"steps": steps, "episodes": cases.count, "record": record} | time_limit(seconds)
    find = functools.partial(_find, budget, objective, steps, cases, record)
    return Search(Attack, given, first, objective, asked, find, columns)


def _find(
    budget: Budget, objective: Objective, steps: int, cases: Cases, record: int, trials: Trials
) -> Attack:
    recorded = _explored(trials, steps)
    duel = Duel(trials, objective, recorded, (1 - _SHARE_FOR_CHANNELS) * steps)
    search = AttackSearch(duel, budget)
    how, attack = search.run()
    channels = _channels(duel, budget, attack, recorded, _SHARE_FOR_CHANNELS * steps / search.length)
    attack, table = kept(attack, trials)
    # It was chosen for its luck too, so only fresh episodes give an unbiased figure.
    outcomes = trials.run(cases, [Chain((attack,))])
    settings = {"episodes": cases.count, "metrics": list(trials.given.metrics), "method": how}
    settings |= {"measure": objective.name, "worse": objective.worse, "episodes_run": trials.spent}
    attacked = statistics.moments(objective.values(outcomes).astype(float))[1].item()
    settings |= {"steps_run": trials.steps, "attacked": attacked}
    result = TableStudy(Attack, trials.given, trials.last, settings, record).result([reader_of(outcomes)])
    result.tables["curve"] = pd.DataFrame(search.curve, columns=_CURVE)
    result.tables["cheap"] = pd.DataFrame(search.cheap.items(), columns=["attack", "mean"])
    result.tables["channels"], result.tables["attack"] = channels, table
    result.settings["intervals"] = f"{_verdict(search, how, duel)} {result.settings['intervals']}"
    return result


def _explored(trials: Trials, steps: int) -> Mapping[str, np.ndarray]:
    """The first steps of a few episodes. Their observations set the adversary's scales."""
    setup, horizon = trials.setup, min(int(trials.setup.horizon), _RECORDED_STEPS)
    size = sum(x.size for x in trials.plan(Cases.of(1), _EXPLORING).jobs[0].fields.values())
    episodes = int(
        np.clip(min(_RECORDED_VALUES / size, steps / 100) / (len(_EXPLORING) * horizon), 2, _RECORDED)
    )
    return trials.record(Cases.of(episodes), _EXPLORING, setup.until(horizon)).steps


def _channels(
    duel: Duel, budget: Budget, attack: Learned, recorded: Mapping[str, np.ndarray], episodes: float
) -> pd.DataFrame:
    """The attack with each channel left alone in turn, on so many `episodes` in all."""
    groups = budget.groups()
    if len(groups) < 2 or not budget.has_channels or duel.trials.is_late:
        return pd.DataFrame(columns=_CHANNELS).astype(dict.fromkeys(_CHANNELS, float) | {"name": str})
    attacks = [budget.without(attack, group) for group in [np.array([]), *groups]]
    whole, *values = duel.run(attacks, int(np.clip(episodes / len(attacks), 2, _MOST_FOR_CHANNELS))).values
    is_signal = budget.on != "parameters"
    names = (
        channel_names(duel.trials.setup.adapter, recorded, budget.on)
        if is_signal
        else budget.parameter_names()
    )
    figures = [
        [group[0] for group in groups],
        [" to ".join(dict.fromkeys([names[group[0]], names[group[-1]]])) for group in groups],
        duel.objective.sign * np.mean(values, -1),
        *statistics.mean(values - whole),
    ]
    return pd.DataFrame(dict(zip(_CHANNELS, figures, strict=True)))


def _verdict(search: AttackSearch, how: str, duel: Duel) -> str:
    cheap, objective = dict(search.cheap), duel.objective
    unharmed, best = cheap.pop(UNHARMED), min(cheap, key=lambda name: objective.sign * cheap[name])
    found = (
        "A learned attack"
        if how in (DIRECT, GUIDED)
        else f"Nothing learned beat the cheap attack {how!r}. It"
    )
    stop = " It was still gaining when it had to stop." * search.was_cut_short
    return (
        f"{found} is scored on fresh episodes, after {duel.trials.steps:,} steps in all.{stop} In the "
        f"search, the mean {objective.label} was about {unharmed:.4g} with no attack, and {cheap[best]:.4g} "
        f"under the best cheap one ({best})."
    )
