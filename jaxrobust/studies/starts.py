"""Episodes from every start, or from a few in each block of starts."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from jaxrobust.core.aliases import Env
from jaxrobust.core.errors import InputError, real_number, whole_number
from jaxrobust.core.outcomes import Design
from jaxrobust.engine.cases import Cases, read_starts
from jaxrobust.engine.setup import Setup
from jaxrobust.results.starts import StartsResult
from jaxrobust.results.tables import spread
from jaxrobust.studies.machinery.contract import Common, Given, Study, study
from jaxrobust.studies.machinery.groups import Variant
from jaxrobust.studies.machinery.limits import check_size
from jaxrobust.studies.machinery.plan import Plan
from jaxrobust.studies.machinery.table_study import TableStudy


@study
def all_starts(
    env: Env,
    policy: Any,
    disturbance: Any = None,
    *,
    starts: Any = None,
    repeats: int = 1,
    baseline: bool = True,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[StartsResult]:
    """`repeats` episodes from every start that the environment allows, or from each of `starts`.

    The summary has the plain means and those weighted by start probability. Other arguments are `evaluate`'s.
    """
    given = Given(**common)
    setup = given.setup(env)
    start, probabilities = _possible_starts(setup, starts)
    episodes = len(probabilities) * whole_number("repeats", repeats)
    check_size(episodes, policy, disturbance, baseline, given.streams)
    cases = Cases.at(start, repeats, probabilities)
    plan = Plan([Variant(setup, cases)], policy, disturbance, baseline, given.streams)
    settings = {"repeats": int(repeats), "metrics": list(given.metrics), "start": list(start)}
    return TableStudy(StartsResult, given, plan, settings, record, setup.adapter.scenery(setup.params))


@study
def n_by_cell(
    env: Env,
    policy: Any,
    disturbance: Any = None,
    *,
    cell_width: float | None = None,
    n_by_cell: int = 10,
    starts: Any = None,
    baseline: bool = True,
    record: int = 0,
    **common: Unpack[Common],
) -> Study[StartsResult]:
    """`n_by_cell` starts, drawn by their probability, from each block of width `cell_width` that has any.

    By default blocks are 10 cells wide on a grid, and a tenth of the starts' range elsewhere. Plain means
    count all blocks alike; weighted ones estimate the mean over the start distribution.
    """
    given = Given(**common)
    setup = given.setup(env)
    start, probabilities = _possible_starts(setup, starts)
    corners, widths, block = _blocks(start, cell_width)
    each = whole_number("n_by_cell", n_by_cell)
    check_size(len(corners) * each, policy, disturbance, baseline, given.streams)
    mass = np.bincount(block, probabilities)
    chosen = _drawn_in_blocks(block, probabilities / mass[block], each, given.seed)
    cases = Cases.at({name: values[chosen] for name, values in start.items()})
    cells = {f"cell_{name}": np.repeat(column, each) for name, column in zip(widths, corners.T, strict=True)}
    weights = np.repeat(mass, each)
    columns = cases.columns | cells | {"cell_probability": weights}
    cases = dataclasses.replace(cases, columns=columns, design=Design(each, weights=weights), sampled=True)
    plan = Plan([Variant(setup, cases)], policy, disturbance, baseline, given.streams)
    settings = {"n_by_cell": each, "cell_width": widths, "metrics": list(given.metrics), "start": list(start)}
    return TableStudy(StartsResult, given, plan, settings, record, setup.adapter.scenery(setup.params))


def _drawn_in_blocks(block: np.ndarray, shares: np.ndarray, each: int, seed: int) -> np.ndarray:
    """The numbers of `each` starts from every block in turn, drawn by their `shares` of that block."""
    # With the starts in order of block, one inverse CDF serves all: block b spans b to b + 1.
    order, ends = np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))[:, None]
    points = np.arange(len(ends))[:, None] + np.random.default_rng(seed).random((len(ends), each))
    found = np.searchsorted(np.cumsum(shares[order]), points)
    return order[found.clip(ends - np.bincount(block)[:, None], ends - 1).ravel()]


def _possible_starts(setup: Setup, starts: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Fields of the state, and the probability of each start. Those given are equally likely."""
    if starts is not None:
        start = read_starts(setup.adapter, setup.params, starts)
        count = len(next(iter(start.values())))
        return start, np.full(count, 1 / count)
    if (listed := setup.adapter.starts(setup.params)) is None:
        raise InputError(
            f"{setup.adapter.name} has no list of starts. Give starts={{'state field': [values]}}."
        )
    return listed


def _blocks(
    start: Mapping[str, np.ndarray], cell_width: Any
) -> tuple[np.ndarray, dict[str, float], np.ndarray]:
    """The blocks' lowest corners [blocks, axes], their width on each axis, and each start's block."""
    if cell_width is not None and real_number("cell_width", cell_width) <= 0:
        raise InputError(f"cell_width must be above 0, not {cell_width!r}.", about="cell_width")
    corners, widths = [], {}
    for name, values in (item for field in start.items() for item in spread(*field).items()):
        on_grid = values.dtype.kind in "iub"
        origin, extent = 0 if on_grid else values.min(), 1 if on_grid else np.ptp(values) or 1
        width = widths[name] = float(cell_width or (10 if on_grid else extent / 10))
        index = np.floor((values - origin) / width + 1e-6)
        # The end of a continuous range belongs to the last block, and does not open one of its own.
        corners.append(
            origin + width * (index if on_grid else index.clip(max=np.ceil(extent / width - 1e-6) - 1))
        )
    distinct, block = np.unique(np.stack(corners, 1), axis=0, return_inverse=True)
    return distinct, widths, block.ravel()
