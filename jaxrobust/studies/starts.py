"""Episodes from every start, or from a few in each block of starts."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrobust.draws import seed_key
from jaxrobust.envs.registry import env_name
from jaxrobust.errors import InputError, real_number, whole_number
from jaxrobust.measures import Measure
from jaxrobust.results.starts import StartsResult
from jaxrobust.results.statistics import Design
from jaxrobust.studies.cases import Cases, read_starts
from jaxrobust.studies.groups import World
from jaxrobust.studies.limits import check_size
from jaxrobust.studies.plan import Plan
from jaxrobust.studies.setup import Setup, Success
from jaxrobust.studies.streaming import Folder
from jaxrobust.studies.tables import spread


def all_starts(
    env: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    starts: Any = None,
    repeats: int = 1,
    seed: int = 0,
    params: Any = None,
    horizon: int | None = None,
    baseline: bool = True,
    success: Success = None,
    metrics: Mapping[str, Measure] | None = None,
    record: int = 0,
    progress: bool = True,
    out: Folder | None = None,
) -> StartsResult:
    """`repeats` episodes from every start that the environment allows, or from each of `starts`.

    The summary has the plain means and those weighted by start probability. Other arguments are `evaluate`'s.
    """
    setup = Setup.of(env, params, seed_key(seed), horizon, success, metrics)
    start, probabilities = possible_starts(setup, starts)
    check_size(len(probabilities) * whole_number("repeats", repeats), policy, disturbance, baseline, out)
    plan = Plan([World(setup, Cases.at(start, repeats, probabilities))], policy, disturbance, baseline)
    settings = {"seed": int(seed), "repeats": int(repeats), "metrics": list(metrics or {})}
    return plan.run(StartsResult, settings | {"start": list(start)}, record, progress, scenery(setup), out)


def n_by_cell(
    env: Any,
    policy: Any,
    disturbance: Any = None,
    *,
    cell_width: float | None = None,
    n_by_cell: int = 10,
    starts: Any = None,
    seed: int = 0,
    params: Any = None,
    horizon: int | None = None,
    baseline: bool = True,
    success: Success = None,
    metrics: Mapping[str, Measure] | None = None,
    record: int = 0,
    progress: bool = True,
    out: Folder | None = None,
) -> StartsResult:
    """`n_by_cell` starts, drawn by their probability, from each block of width `cell_width` that has any.

    By default blocks are 10 cells wide on a grid, and a tenth of the starts' range elsewhere. Plain means
    count all blocks alike; weighted ones estimate the mean over the start distribution.
    """
    setup = Setup.of(env, params, seed_key(seed), horizon, success, metrics)
    start, probabilities = possible_starts(setup, starts)
    corners, widths, block = _blocks(start, cell_width)
    each = whole_number("n_by_cell", n_by_cell)
    check_size(len(corners) * each, policy, disturbance, baseline, out)
    mass = np.bincount(block, probabilities)
    chosen = _drawn_in_blocks(block, probabilities / mass[block], each, int(seed))
    cases = Cases.at({name: values[chosen] for name, values in start.items()})
    cells = {f"cell_{name}": np.repeat(column, each) for name, column in zip(widths, corners.T, strict=True)}
    weights = np.repeat(mass, each)
    columns = cases.columns | cells | {"cell_probability": weights}
    cases = dataclasses.replace(cases, columns=columns, design=Design(each, weights=weights), sampled=True)
    plan = Plan([World(setup, cases)], policy, disturbance, baseline)
    settings = {"seed": int(seed), "n_by_cell": each, "cell_width": widths, "metrics": list(metrics or {})}
    return plan.run(StartsResult, settings | {"start": list(start)}, record, progress, scenery(setup), out)


def _drawn_in_blocks(block: np.ndarray, shares: np.ndarray, each: int, seed: int) -> np.ndarray:
    """The numbers of `each` starts from every block in turn, drawn by their `shares` of that block."""
    # With the starts in order of block, one inverse CDF serves all: block b spans b to b + 1.
    order, ends = np.argsort(block, kind="stable"), np.cumsum(np.bincount(block))[:, None]
    points = np.arange(len(ends))[:, None] + np.random.default_rng(seed).random((len(ends), each))
    found = np.searchsorted(np.cumsum(shares[order]), points)
    return order[found.clip(ends - np.bincount(block)[:, None], ends - 1).ravel()]


def possible_starts(setup: Setup, starts: Any) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Fields of the state, and the probability of each start. Those given are equally likely."""
    if starts is not None:
        start = read_starts(setup.env, setup.params, starts)
        count = len(next(iter(start.values())))
        return start, np.full(count, 1 / count)
    if not hasattr(setup.env, "starts"):
        raise InputError(
            f"{env_name(setup.env)} has no list of starts. Give starts={{'state field': [values]}}."
        )
    return setup.env.starts(setup.params)


def scenery(setup: Setup) -> dict[str, np.ndarray]:
    """The plume behind an olfactory result's maps, so that a loaded result can draw them too."""
    env = setup.env
    if not hasattr(env, "odor_share"):
        return {}
    source = np.append(setup.params.source_position, setup.params.source_radius)
    return {"odor_share": env.odor_share(setup.params).astype(np.float32), "source": source}


def _blocks(
    start: Mapping[str, np.ndarray], cell_width: Any
) -> tuple[np.ndarray, dict[str, float], np.ndarray]:
    """The blocks' lowest corners [blocks, axes], their width on each axis, and each start's block."""
    if cell_width is not None and real_number("cell_width", cell_width) <= 0:
        raise InputError(f"cell_width must be above 0, not {cell_width!r}.")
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
