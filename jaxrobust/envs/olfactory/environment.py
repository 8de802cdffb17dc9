"""The olfactory grid as a gymnax environment."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError, real_number, unknown, whole_number
from jaxrobust.core.gymnax import environment, spaces
from jaxrobust.core.measures import Measure, Transition
from jaxrobust.envs.olfactory import geometry, readings, synthetic
from jaxrobust.envs.olfactory.arguments import flag, integers, layer_thresholds, one_of
from jaxrobust.envs.olfactory.drawing import on_plume, plot_frame
from jaxrobust.envs.olfactory.figures import NORMS, SearchFigures, Stuck
from jaxrobust.envs.olfactory.frames import open_plume, read_frame
from jaxrobust.envs.olfactory.saved import saved_arguments, write_folder
from jaxrobust.envs.olfactory.starts import (
    box_slices,
    check_cells,
    draw_start,
    listed_starts,
    start_list,
    start_weights,
)
from jaxrobust.envs.olfactory.state import AXES, OlfactoryParams, OlfactoryState


class Olfactory(environment.Environment[OlfactoryState, OlfactoryParams]):
    """A grid with an odour plume, whose source the agent must reach. Positions are (y, x) or (z, y, x).

    The plume is `data` (frames of concentrations), `hit_probabilities` (a map), or else the built-in one.
    """

    def __init__(
        self,
        data: Any = None,
        data_source_position: Any = None,
        *,
        hit_probabilities: Any = None,
        hit_levels: int = 2,
        layers: Any = False,
        margins: Any = None,
        source_radius: float = 1.0,
        boundary_condition: str = "stop",
        moves: Any = None,
        thresholds: Any = 3e-6,
        space_aware: bool = False,
        time_shift: int = 0,
        time_loop: bool = True,
        start_zone: Any = "data_zone",
        odor_present_threshold: float | None = None,
        shape: Any = None,
        multiplier: Any = 1.0,
        scale: float = 1.0,
        interpolation_method: str = "Linear",
        distance_metric: str = "L1",
    ) -> None:
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        self.draws_hits = hit_probabilities is not None
        self.space_aware = flag("space_aware", space_aware)
        self.time_loop = flag("time_loop", time_loop)
        self._interpolation = one_of("interpolation_method", interpolation_method, readings.INTERPOLATIONS)
        self._norm = NORMS[one_of("distance_metric", distance_metric, NORMS)]
        self._scale = real_number("scale", scale, least=0)
        self.source_radius = real_number("source_radius", source_radius, 0, 1e9) * self._scale

        source, margins = self._open(data, hit_probabilities, layers, data_source_position, margins)
        self._thresholds = layer_thresholds(thresholds, self.layers)
        self.num_levels = self._count_levels(whole_number("hit_levels", hit_levels, 2, 16))
        self.timesteps, *frame_shape = self._plume[0].shape
        axes = len(frame_shape)
        self.start_fields = AXES[-axes:]
        self.wraps = geometry.read_boundary(boundary_condition, axes)
        self.moves, self.sniffed_layers = geometry.read_actions(moves, axes, len(self.layers))

        self._unmultiplied = geometry.lay_out(tuple(frame_shape), source, margins, shape, self._scale)
        self._multiplier = geometry.read_multiplier(multiplier, axes)
        self._layout = self._unmultiplied.multiplied(self._multiplier)
        if not self._layout.fits:
            raise InputError(
                f"With multiplier {self._multiplier.tolist()} the plume does not fit: it would span "
                f"{self.data_bounds.tolist()} on a grid of shape {self.shape}."
            )
        unscaled_grid = geometry.lay_out(tuple(frame_shape), source, margins, shape, 1.0).grid
        table, odor_present = self._tabulate(odor_present_threshold)
        weights = start_weights(start_zone, self._layout, odor_present, unscaled_grid, self._scale)
        self._params = self._assemble(table, weights, time_shift)

    def _open(self, data: Any, chances: Any, layers: Any, source: Any, margins: Any) -> tuple[Any, Any]:
        """Opens the plume. Returns the source and margins, whose defaults depend on it."""
        if self.draws_hits and (data is not None or not self.time_loop):
            raise InputError("hit_probabilities cannot go with data or time_loop=False.")
        if data is None and chances is None:
            data = synthetic.turbulent_plume()
            source = synthetic.TURBULENT_SOURCE if source is None else source
            margins = synthetic.TURBULENT_MARGINS if margins is None else margins
        name, given = ("hit_probabilities", chances) if self.draws_hits else ("data", data)
        plume = open_plume(name, given, layers, timeless=self.draws_hits)
        self.layers, self._plume = tuple(plume), list(plume.values())
        if source is None:
            raise InputError(f"{name} needs data_source_position, the source's cell in the plume.")
        return source, 0 if margins is None else margins

    def _count_levels(self, hit_levels: int) -> int:
        cut = len(self._thresholds[0]) + 1
        if (cut if self.draws_hits else hit_levels) > 2:
            raise InputError("Several thresholds go with data, and hit_levels with hit_probabilities.")
        return max(cut, hit_levels)

    def _tabulate(self, presence: float | None) -> tuple[np.ndarray, np.ndarray]:
        """The table of readings, and where in the data zone the odour ever exceeds `presence`."""
        least = [0.0 if self.draws_hits else each[0] for each in self._thresholds]
        if presence is not None:
            least = [real_number("odor_present_threshold", presence)] * len(least)
        resizing = self._plume, self._layout.size, self._interpolation
        if self.draws_hits:
            table, peaks = readings.probability_table(*resizing, self.num_levels - 1)
        else:
            table, peaks = readings.level_table(*resizing, self._thresholds)
        return table, np.any([peak > bound for peak, bound in zip(peaks, least, strict=True)], axis=0)

    def _assemble(self, table: np.ndarray, weights: np.ndarray, time_shift: int) -> OlfactoryParams:
        layout = self._layout
        shifts = (-(2**30), 2**30) if self.time_loop else (0, self.timesteps - 1)
        weights[geometry.source_cells(layout.grid, layout.source, self.source_radius)] = 0
        cells, weights = start_list(weights)
        # A caller may be tracing, and these outlive the trace.
        with jax.ensure_compile_time_eval():
            return OlfactoryParams(
                time_shift=whole_number("time_shift", time_shift, *shifts),
                source_radius=self.source_radius,
                source_position=jax.device_put(layout.source.astype(np.int32)),
                grid_shape=jax.device_put(layout.grid.astype(np.int32)),
                data_origin=jax.device_put(layout.origin.astype(np.int32)),
                data_shape=jax.device_put(layout.size.astype(np.int32)),
                frames=self.timesteps,
                readings=jax.device_put(table),
                start_cells=jax.device_put(cells),
                start_weights=jax.device_put(weights),
            )

    # Other environments made from this one

    @classmethod
    def load(cls, folder: str | os.PathLike[str], data: Any = None, **changes: Any) -> "Olfactory":
        """An `Env-*` folder saved by olfactory-navigation. `data` says where its plume is now."""
        return cls(**{**saved_arguments(folder, data), **changes})

    def save(
        self, folder: str | os.PathLike[str] = ".", name: str = "plume", overwrite: bool = False
    ) -> Path:
        """Write `Env-NAME` in `folder`, with the plume at its present size, as olfactory-navigation does."""
        if self.draws_hits:
            raise InputError("A saved environment holds frames, which one of hit_probabilities has not.")
        given = {key: self._arguments[key] for key in ("space_aware", "time_loop", "distance_metric")}
        moves = np.c_[self.sniffed_layers, self.moves] if len(self.layers) > 1 else self.moves
        facts = {
            "name": name,
            "timesteps": self.timesteps,
            "layers": list(self.layers) if self._arguments["layers"] else False,
            "source_radius": self.source_radius,
            "interpolation_method": self._interpolation,
            "boundary_condition": one_of("", self._arguments["boundary_condition"], geometry.BOUNDARIES),
        }
        own = given | {"moves": moves, "time_shift": self._params.time_shift, "thresholds": self.thresholds}
        chunks = readings.resized_chunks(self._plume, self._layout.size, self._interpolation)
        return write_folder(folder, overwrite, facts, own, self._layout, chunks, self.start_map())

    def variant(self, **changes: Any) -> "Olfactory":
        """This environment with some of its arguments replaced."""
        if strange := changes.keys() - self._arguments.keys():
            raise unknown("argument", min(strange), self._arguments)
        return type(self)(**{**self._arguments, **changes})

    def fits(self, multiplier: Any) -> bool:
        """Whether the plume stays on the grid when it is stretched by `multiplier`."""
        return self._unmultiplied.multiplied(self._times(multiplier)).fits

    def multiplied(self, multiplier: Any, **changes: Any) -> "Olfactory":
        """The plume stretched about its source by a factor per axis, on the same grid."""
        return self.variant(multiplier=self._times(multiplier), **changes)

    def scaled(self, scale: float) -> "Olfactory":
        """The whole world, grid and source radius included, enlarged by `scale`."""
        return self.variant(scale=self._scale * real_number("scale", scale, least=0))

    def _times(self, multiplier: Any) -> np.ndarray:
        return self._multiplier * geometry.read_multiplier(multiplier, len(self.shape))

    # The dynamics, which read only `params` and the environment's structure

    def step_env(
        self, key: jax.Array, state: OlfactoryState, action: Any, params: OlfactoryParams
    ) -> tuple[jax.Array, OlfactoryState, jax.Array, jax.Array, dict[str, Any]]:
        action = jnp.asarray(action, jnp.int32).reshape(())
        position = [
            geometry.confine(here + jnp.asarray(self.moves[:, axis])[action], params.grid_shape[axis], wraps)
            for axis, (here, wraps) in enumerate(zip(state.position, self.wraps, strict=True))
        ]
        level, place = self._sniff(
            key, position, jnp.asarray(self.sniffed_layers)[action], state.time, params
        )
        state = self._state(position, state.time + 1, level)
        found = self.is_terminated(state, params)
        return self.get_obs(state), state, found.astype(jnp.float32), found, place

    def _sniff(self, key: jax.Array, position: Any, layer: Any, time: Any, params: OlfactoryParams) -> Any:
        """The level, and where in the plume's frames it was read."""
        inside, cell, cells = jnp.bool_(True), jnp.int32(0), jnp.int32(1)
        for axis, here in enumerate(position):
            index, size = here - params.data_origin[axis], params.data_shape[axis]
            inside &= (index >= 0) & (index < size)
            cell, cells = cell * size + index, cells * size
        table, place = jnp.asarray(params.readings), {}
        if self.draws_hits:
            draw, bounds = jax.random.uniform(key), self.num_levels - 1
            chances = [table[(layer * bounds + hits) * cells + cell] for hits in range(bounds)]
            level = sum(((draw < chance).astype(jnp.int32) for chance in chances), jnp.int32(0))
        else:
            frames = jnp.asarray(params.frames, jnp.int32)
            frame = (jnp.asarray(params.time_shift, jnp.int32) + time) % frames
            level = readings.read_level(table, layer * frames + frame, cell, cells)
            place = {"layer": jnp.int32(layer), "frame": frame, "cell": jnp.where(inside, cell, -1)}
        return jnp.where(inside, level, 0), place

    def reset_env(self, key: jax.Array, params: OlfactoryParams) -> tuple[jax.Array, OlfactoryState]:
        cell = draw_start(key, params.start_cells, params.start_weights)
        state = self._state(jnp.unravel_index(cell, tuple(params.grid_shape)), jnp.int32(0), jnp.int32(0))
        return self.get_obs(state), state

    def _state(self, position: Any, time: Any, level: Any) -> OlfactoryState:
        return OlfactoryState(time=time, level=level, **dict(zip(self.start_fields, position, strict=True)))

    def get_obs(self, state: OlfactoryState, params: Any = None, key: Any = None) -> jax.Array:
        return jnp.stack([state.level, *state.position]) if self.space_aware else state.level

    def is_terminated(self, state: OlfactoryState, params: OlfactoryParams) -> jax.Array:
        return geometry.reaches_source(state.position, params.source_position, params.source_radius)

    def is_truncated(self, state: OlfactoryState, params: OlfactoryParams) -> jax.Array:
        late = super().is_truncated(state, params)
        return late if self.time_loop else late | (params.time_shift + state.time >= params.frames)

    @property
    def name(self) -> str:
        return "Olfactory-v0"

    @property
    def default_params(self) -> OlfactoryParams:
        return self._params

    @property
    def num_actions(self) -> int:
        return len(self.moves)

    def action_space(self, params: OlfactoryParams | None = None) -> spaces.Discrete:
        return spaces.Discrete(self.num_actions)

    def observation_space(self, params: OlfactoryParams | None = None) -> spaces.Space:
        if not self.space_aware:
            return spaces.Discrete(self.num_levels)
        sizes = jnp.append(self.num_levels, (params or self._params).grid_shape)
        return spaces.Box(0, sizes - 1, sizes.shape, jnp.int32)

    def state_space(self, params: OlfactoryParams) -> spaces.Dict:
        sizes = dict(zip(self.start_fields, np.asarray(params.grid_shape).tolist(), strict=True))
        sizes |= {"level": self.num_levels, "time": params.max_steps_in_episode + 1}
        return spaces.Dict({field: spaces.Discrete(size) for field, size in sizes.items()})

    # What studies ask

    def starts(self, params: OlfactoryParams | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The start cells in row-major order, by field, and their probabilities."""
        cells, probabilities = listed_starts(params or self._params)
        return dict(zip(self.start_fields, cells, strict=True)), probabilities

    def start_map(self, params: OlfactoryParams | None = None) -> np.ndarray:
        """A map of the grid: the probability of starting in each cell."""
        params = params or self._params
        cells, probabilities = listed_starts(params)
        grid = np.zeros(np.asarray(params.grid_shape))
        grid[*cells] = probabilities
        return grid

    def check_starts(self, fields: Mapping[str, Any], params: OlfactoryParams | None = None) -> None:
        """Refuses starts that are not cells of the grid, or that are already at the source."""
        if set(fields) != set(self.start_fields):
            raise InputError(f"A start needs the fields {list(self.start_fields)}, not {list(fields)}.")
        cells = integers("starts", [fields[field] for field in self.start_fields])
        check_cells(cells.reshape(len(fields), -1), params or self._params)

    def success(self, step: Transition) -> jax.Array:
        return step.terminated

    def measures(self, params: OlfactoryParams | None = None) -> dict[str, Measure]:
        return {"search": SearchFigures(self._norm), "stuck": Stuck()}

    def scenery(self, params: OlfactoryParams) -> dict[str, np.ndarray]:
        source = np.append(params.source_position, params.source_radius)
        return {"odor_share": self.odor_share(params).astype(np.float32), "source": source}

    def step_columns(self, steps: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The concentration of each recorded reading, which only the plume's own file holds."""
        if "info.cell" not in steps:  # Drawn hits have none, and a subclass may give its own info.
            return {}
        layers, frames, cells = (steps[f"info.{name}"] for name in ("layer", "frame", "cell"))
        values, inside = np.zeros(len(cells)), cells >= 0
        for layer, frame in np.unique([layers[inside], frames[inside]], axis=1).T:
            here = inside & (layers == layer) & (frames == frame)
            values[here] = self._zone(frame, layer).ravel()[cells[here]]
        return {"concentration": values}

    def draw_episode(
        self, params: OlfactoryParams, path: OlfactoryState, shown: Sequence[int]
    ) -> Iterator[np.ndarray]:
        return on_plume(self.odor_share(params), params, path, shown)

    # What plots and agents ask

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._layout.grid.tolist())

    @property
    def thresholds(self) -> tuple[float, ...] | dict[str, tuple[float, ...]]:
        """By layer, if they differ."""
        first, *others = self._thresholds
        return first if set(others) <= {first} else dict(zip(self.layers, self._thresholds, strict=True))

    @property
    def data_bounds(self) -> np.ndarray:
        """[axes, 2]: the data zone's first cell on the grid, and the one after its last."""
        return self._layout.bounds

    @property
    def source_position(self) -> np.ndarray:
        return self._layout.source

    def frame(self, t: int = 0, layer: int = 0) -> np.ndarray:
        """The concentrations (or chances of a hit) on the whole grid at time `t`."""
        t = whole_number("t", t, least=-np.inf) % self.timesteps
        layer = whole_number("layer", layer, 0, len(self.layers) - 1)
        return np.pad(self._zone(t, layer), self._layout.margins)

    def _zone(self, t: int, layer: int) -> np.ndarray:
        return readings.resize(read_frame(self._plume[layer], t), self._layout.size, self._interpolation)[0]

    def plot(self, frame: int = 0, layer: int = 0, ax: Any = None) -> Any:
        """One frame, the outline of the start zone, and the source. In 3-D, the greatest values over z."""
        name = "chance of a hit" if self.draws_hits else "concentration"
        source = *self.source_position[-2:], self.source_radius
        return plot_frame(ax, self.frame(frame, layer), name, self.start_map() > 0, source)

    def concentration(self, *cell_and_time: Any, layer: int = 0) -> Any:
        """The concentration at `(y, x, t)` or `(z, y, x, t)`, each a number or an array."""
        if len(cell_and_time) != len(self.shape) + 1:
            raise InputError(f"concentration takes ({', '.join(self.start_fields)}, t).")
        *cell, times = np.broadcast_arrays(*(integers("A position or time", each) for each in cell_and_time))
        if any(((here < 0) | (here >= size)).any() for here, size in zip(cell, self.shape, strict=True)):
            raise InputError(f"A position is outside the grid of shape {self.shape}.")
        values = np.zeros(times.shape)
        for t in np.unique(times):
            values[times == t] = self.frame(t, layer)[tuple(here[times == t] for here in cell)]
        return values[()]

    def level_shares(self, params: OlfactoryParams | None = None) -> np.ndarray:
        """[layers, levels, *grid]: the share of frames in which each cell reads each level."""
        params = params or self._params
        size, origin, frames = np.asarray(params.data_shape), np.asarray(params.data_origin), params.frames
        table, cells = np.asarray(params.readings), int(size.prod())
        shares = np.zeros((len(self.layers), self.num_levels, *np.asarray(params.grid_shape)))
        shares[:, 0] = 1
        for layer, maps in enumerate(shares):
            if self.draws_hits:
                count = (self.num_levels - 1) * cells
                at_least = table[layer * count : (layer + 1) * count].reshape(-1, cells).astype(np.float64)
                zone = abs(np.diff(at_least, axis=0, prepend=1, append=0))
            else:
                times = range(layer * frames, (layer + 1) * frames)
                zone = readings.count_levels(table, times, cells, self.num_levels) / frames
            maps[:, *box_slices(np.stack([origin, origin + size], axis=1))] = zone.reshape(-1, *size)
        return shares

    def odor_share(self, params: OlfactoryParams | None = None, layer: int = 0) -> np.ndarray:
        """A map of the grid: the share of frames in which each cell reads above the lowest level."""
        return self.level_shares(params)[whole_number("layer", layer, 0, len(self.layers) - 1), 1:].sum(0)
