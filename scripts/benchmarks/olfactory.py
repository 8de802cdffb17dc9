"""Olfactory search: on the built-in 55×247 grid from all 3,317 starts, on larger ones, and in 3-D."""

import functools
import io
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import entr
from scipy.ndimage import distance_transform_cdt

import jaxrobust as jxr
from benchmarks.timing import Timing, beside, case, ours, timed
from jaxrobust.envs.olfactory import Olfactory, isotropic_plume, turbulent_plume, windy_plume


def textbook(env: Any, agent: str, horizon: int) -> Any:
    """A `vmap` of a `while_loop` over whole-grid beliefs. Infotaxis takes the entropy of every next one."""
    params, key, axes = env.default_params, jax.random.key(0), tuple(range(-len(env.shape), 0))
    prior = jnp.asarray(env.start_map(), jnp.float32)
    offsets = np.moveaxis(np.indices(env.shape), 0, -1) - env.source_position
    at_source = np.linalg.norm(offsets, axis=-1) <= env.source_radius
    likelihood = jnp.asarray([*(env.level_shares()[0] * ~at_source), at_source], jnp.float32)
    values = jnp.asarray(0.99 ** distance_transform_cdt(~at_source, "taxicab"), jnp.float32)

    def move(belief: jax.Array, step: np.ndarray) -> jax.Array:
        for axis in np.flatnonzero(step).tolist():
            belief = jnp.roll(belief, step[axis], axis)
            if not env.wraps[axis]:
                rows = jnp.moveaxis(belief, axis, 0)
                edge, wrapped = (-1, 0) if step[axis] > 0 else (0, -1)
                belief = jnp.moveaxis(rows.at[edge].add(rows[wrapped]).at[wrapped].set(0), 0, axis)
        return belief

    def normalised(joint: jax.Array) -> jax.Array:
        chance = joint.sum(axes, keepdims=True)
        return joint / jnp.where(chance > 0, chance, 1)

    def costs(moved: jax.Array) -> jax.Array:
        if agent == "qmdp":
            return -(moved * values).sum(axes)
        joint = moved[:, None] * likelihood  # [actions, readings, *grid]
        return (joint.sum(axes) * entr(normalised(joint)).sum(axes)).sum(axis=1)

    def step(carry: Any) -> Any:
        state, belief, _ = carry
        moved = jnp.stack([move(belief, each) for each in env.moves])
        action = jnp.argmin(costs(moved))
        level, state, _, found, _ = env.step_env(key, state, action, params)
        return state, normalised(moved[action] * likelihood[level]), found

    def steps_from(start: dict[str, jax.Array]) -> jax.Array:
        first = env.reset_env(key, params)[1].replace(**start), prior, False
        return lax.while_loop(lambda carry: ~carry[2] & (carry[0].time < horizon), step, first)[0].time

    return jax.jit(jax.vmap(steps_from))


def search(env: Any, agent: Any, repeats: int = 1, **options: Any) -> tuple[Timing, float]:
    """All starts, and the steps a second."""
    timing = ours(lambda: jxr.all_starts(env, agent, progress=False, **options), repeats, agent.name)
    rate, summary = timing.value.episodes["length"].sum() / timing.warm, timing.value.summary.iloc[0]
    quality = f"success {summary.success_rate:.1%}, discounted reward {summary.mean_discounted_rewards:.3f}"
    print(f"    {rate:,.0f} steps a second, {quality}")
    return timing, rate


def beside_textbook(env: Any, agent: str, timing: Timing, starts: int, horizon: int = 1000) -> None:
    """The textbook filter on a few evenly spaced `starts`, scaled by steps taken."""
    table, run = timing.value.episodes, textbook(env, agent, horizon)
    some = table.iloc[np.linspace(0, len(table) - 1, starts).astype(int)]
    start = {field: some[field].to_numpy() for field in env.start_fields}
    compiled = run.lower(start).compile()
    theirs = timed(lambda: compiled(start), repeats=0)
    if (same := np.mean(theirs.value == some["length"].to_numpy())) < 0.85:
        sys.exit(f"  Only {same:.0%} of the searches take the textbook's number of steps.")
    rate = float(theirs.value.sum() / theirs.warm)
    note = f"{rate:,.0f} steps a second, the same steps from {same:.0%} of {starts} starts"
    beside(f"textbook {agent}", table["length"].sum() / rate, timing.warm, note)


def every(count: int, env: Any) -> dict[str, np.ndarray]:
    return {field: cells[::count] for field, cells in env.starts()[0].items()}


@case
def infotaxis() -> None:
    """Beside the textbook filter on 64 of the starts, scaled by steps taken"""
    env, _ = jxr.make("Olfactory-v0")
    timing, _ = search(env, jxr.agents.infotaxis(env), repeats=5)
    beside_textbook(env, "infotaxis", timing, starts=64)


@case
def olfactory_3d() -> None:
    """A plume of 9×27×60 cells on a 17×43×100 grid, from every 13th start, for at most 200 steps"""
    slices = turbulent_plume()[(np.arange(500)[:, None] + 100 * np.arange(9)) % 1000, :, :60]
    frames = slices * np.exp(-((np.arange(9) - 4) ** 2) / 8, dtype=np.float32)[:, None, None]
    env = Olfactory(frames, (4, 13, 0), margins=(4, 8, 20))
    timings = {
        agent: search(env, getattr(jxr.agents, agent)(env), starts=every(13, env), horizon=200)[0]
        for agent in ("infotaxis", "qmdp")
    }
    for agent, timing in timings.items():
        beside_textbook(env, agent, timing, starts=8, horizon=200)


@case
def olfactory_large() -> None:
    """Infotaxis on ten times the cells, a 176×790 grid, from every 101st start, for at most 300 steps"""
    env = ours(lambda: Olfactory(scale=3.2), repeats=0, name="making the environment").value
    agent = ours(lambda: jxr.agents.infotaxis(env), repeats=0, name="making the agent").value
    timing, _ = search(env, agent, starts=every(101, env), horizon=300)
    beside_textbook(env, "infotaxis", timing, starts=8, horizon=300)


@case
def olfactory_agents() -> None:
    """The other agents beside infotaxis"""
    env, _ = jxr.make("Olfactory-v0")
    _, infotaxis_rate = search(env, jxr.agents.infotaxis(env))
    for name in ("space_aware_infotaxis", "qmdp", "thompson", "most_likely_state", "cast_and_surge"):
        _, rate = search(env, getattr(jxr.agents, name)(env))
        print(f"    {rate / infotaxis_rate:.2f} of infotaxis's rate")


@case
def point_based() -> None:
    """Training on three seeds, then 8,000 new searches beside space-aware infotaxis's"""

    def on_map(chances: np.ndarray, source: tuple[int, int], **arguments: Any) -> Olfactory:
        given = {"hit_probabilities": chances, "start_zone": chances, "source_radius": 0}
        return Olfactory(data_source_position=source, **given | arguments)

    envs = {
        "built-in": Olfactory(),
        "isotropic": on_map(isotropic_plume((19, 19), (9, 9)), (9, 9), hit_levels=4),
    }
    for rate in 2.5, 0.25:
        envs[f"windy, R = {rate}"] = on_map(windy_plume((41, 81), (20, 10), emission_rate=rate), (20, 10))
    for name, env in envs.items():
        agents = {"heuristic": jxr.agents.space_aware_infotaxis(env)}
        for seed in range(3):
            training = timed(functools.partial(jxr.agents.point_based, env, seed=seed), repeats=0)
            agents[f"seed {seed}, trained in {training.first:.0f} s"] = training.value
        summary = jxr.evaluate(env, agents, episodes=8000, seed=5, progress=False).summary
        for row in summary.itertuples():
            print(
                f"  {name:<18}{row.policy:<26}{row.mean_length:7.1f} steps, {1 - row.success_rate:.2%} fail",
                flush=True,
            )


@case
def olfactory_cells() -> None:
    """Infotaxis from ten starts in each block, and its two maps"""
    env, _ = jxr.make("Olfactory-v0")
    agent = jxr.agents.infotaxis(env)
    result = ours(lambda: jxr.n_by_cell(env, agent, progress=False), name="n_by_cell").value
    ours(lambda: [each.savefig(io.BytesIO()) for each in result.figures().values()], 2, "maps, as PNG")


@case
def plume_files() -> None:
    """A plume of 200 MB in each kind of file, beside reading it whole"""
    frames = np.tile(turbulent_plume(), (1, 5, 3))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "data.npy", frames)
        np.save(folder / "fortran.npy", np.asfortranarray(frames))
        with h5py.File(folder / "numbered.h5", "w") as file:
            file.update({str(time): frame for time, frame in enumerate(frames)})
        with h5py.File(folder / "compressed.h5", "w") as file:
            file.create_dataset("odor", data=frames, compression="lzf")
        for path in sorted(folder.iterdir()):
            timing = ours(partial(Olfactory, path, (13, 0)), repeats=1, name=path.name)
            beside("reading it whole", timed(partial(read_whole, path), repeats=1).warm, timing.warm)


def read_whole(path: Path) -> Any:
    if path.suffix == ".npy":
        return np.load(path)
    with h5py.File(path) as file:
        return [dataset[()] for dataset in file.values()]


def sweep_of_plumes(study: Callable[..., Any]) -> None:
    env, _ = jxr.make("Olfactory-v0")
    timing = ours(lambda: study(env, jxr.agents.infotaxis(env), progress=False), repeats=0)
    table = timing.value.episodes
    print(
        f"    {len(timing.value.summary)} variants, {len(table):,} episodes, {table['length'].sum():,} steps"
    )


@case
def shape_sweep() -> None:
    """Infotaxis under every default multiplier that fits, compilation included"""
    sweep_of_plumes(jxr.shape_robustness)


@case
def scale_sweep() -> None:
    """Infotaxis at every default scale, compilation included"""
    sweep_of_plumes(jxr.scale_robustness)
