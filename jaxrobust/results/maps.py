"""Figures over starts and over variants of a plume."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps, colors, patches

from jaxrobust.core.errors import InputError
from jaxrobust.results import marks, plots
from jaxrobust.results.layout import colour_bar, figure_of, is_narrow, legend, panels, suptitle, text
from jaxrobust.results.marks import label_axis
from jaxrobust.results.plots import column, series, title

_PANEL_KEYS = ["policy", "condition"]
_MOST_PANELS = 12
_LARGEST_MAP = 4_000_000  # Cells.
_SUCCESS_COLORS = colors.LinearSegmentedColormap.from_list("success", ["#d55e00", "#f0e442", "#56b4e9"])
_STEPS_COLORS = colormaps["viridis"].with_extremes(over=_SUCCESS_COLORS(0.0))


class _Axis(NamedTuple):
    """A field of the starts."""

    name: str
    column: str  # Of the episodes: the start itself, or its block's corner.
    width: float  # Of a block, or 0.


def start_figures(result: Any) -> dict[str, Any]:
    names = {"success": "success", "steps": "length"} if "success" in result.episodes else {"starts": None}
    figures = {name: figure_of(starts(result, None, y, {})) for name, y in names.items()}
    if "odor_share" in result.arrays and "trajectories" in result.tables:
        figures["trajectory"] = trajectory(result, None, 0, {}).figure
    if len(result.summary) > 1:
        y = "success_rate" if "success_rate" in result.summary else "mean_return"
        figures["summary"] = plots.conditions(result, None, y).figure
    return figures


def starts(result: Any, ax: Any, y: str | None, which: dict[str, Any]) -> Any:
    episodes = plots.chosen(result.episodes, which)
    y = column(episodes, y or ("success" if "success" in episodes else "episode_return"))
    widths, fields = result.settings.get("cell_width", {}), result.settings["start"]
    names = list(widths) or [
        name for name in episodes for field in fields if field in (name, name.rpartition("_")[0])
    ]
    names = [name for name in names if episodes[name].nunique() > 1 or "source" in result.arrays] or names[:1]
    # Further axes, such as height, are averaged over.
    axes = [_Axis(name, f"cell_{name}" if widths else name, widths.get(name, 0)) for name in names[-2:]]
    return (_curves if len(axes) == 1 else _maps)(result, ax, episodes, y, *axes)


def _curves(result: Any, ax: Any, episodes: pd.DataFrame, y: str, across: _Axis) -> Any:
    [ax] = panels(ax, 1)
    for number, (label, rows) in enumerate(series(episodes, _PANEL_KEYS)):
        means = rows.groupby(across.column)[[y]].mean()
        marks.band(ax, means.index + across.width / 2, means, y, label, number)
    [invalid] = _invalid_places(episodes, across)
    marks.invalid_at(ax, invalid, plots.is_high_worse(result, y))
    ax.set(xlabel=text(f"starting {across.name}"), title=title(result))
    label_axis(ax.yaxis, y)
    plots.say_cost(ax, result)
    legend(ax)
    return ax


def _invalid_places(episodes: pd.DataFrame, *axes: _Axis) -> list[pd.Series]:
    """A mean leaves invalid episodes out, so their starts are marked."""
    rows = episodes[episodes["episode_return"].isna()].drop_duplicates([axis.column for axis in axes])
    return [rows[axis.column] + axis.width / 2 for axis in axes]


def _maps(result: Any, ax: Any, episodes: pd.DataFrame, y: str, down: _Axis, across: _Axis) -> Any:
    # A search that failed must not look like a slow success.
    searches = y == "length" and "odor_share" in result.arrays
    if searches:
        episodes = episodes.assign(length=episodes["length"].where(episodes["success"]))
    groups, heading = _panel_groups(result, episodes)
    means = [rows.groupby([down.column, across.column])[y].mean() for _, rows in groups]
    everywhere = pd.concat(means)
    failures = searches and everywhere.isna().any()
    style: dict[str, Any] = {"norm": colors.Normalize(everywhere.min(), everywhere.max()), "cmap": "viridis"}
    if episodes[y].dtype == bool:
        style = {"norm": colors.Normalize(0, 1), "cmap": _SUCCESS_COLORS}
    elif failures:
        longest = everywhere.fillna(1).max()
        style = {"norm": colors.Normalize(0, longest), "cmap": _STEPS_COLORS}
        means = [values.fillna(2 * longest) for values in means]
    axes = panels(ax, len(groups), **_panel_layout(result))
    for ax, (label, rows), values in zip(axes, groups, means, strict=True):
        _plume(ax, result, shade=False)
        image = _map(ax, values, [down.width, across.width], style)
        marks.crosses(ax, *_invalid_places(rows, across, down))
        ax.set(xlabel=text(across.name), ylabel=text(down.name))
        ax.set_title(label or heading, fontsize="medium")
    axis = colour_bar(image, axes, extend="max" if failures else "neither")
    label_axis(axis, "steps if found" + "\n(orange: never)" * bool(failures) if searches else y)
    plots.say_cost(axis.axes, result)
    return _headed(axes, heading)


def _panel_groups(result: Any, table: pd.DataFrame) -> tuple[list[tuple[str | None, pd.DataFrame]], str]:
    """The rows of each panel, and a heading that says if some policies or conditions got none."""
    groups = list(series(table, _PANEL_KEYS))
    note = f"the first {_MOST_PANELS} of {len(groups)} maps" if len(groups) > _MOST_PANELS else None
    return groups[:_MOST_PANELS], title(result, note)


def _headed(axes: np.ndarray, heading: str) -> Any:
    legend(axes)
    if len(axes) == 1:
        return axes[0]
    suptitle(axes, heading)
    return axes


def _map(ax: Any, values: pd.Series, widths: list[Any], style: dict[str, Any]) -> Any:
    """Values by (vertical, horizontal) place: as cells if the places lie on a grid, else as dots."""
    places = [values.index.get_level_values(level).to_numpy(float) for level in (0, 1)]
    edges, cells = [], []
    for place, width in zip(places, widths, strict=True):
        step = width or np.diff(np.unique(place)).min(initial=np.ptp(place) or 1)
        index = (place - place.min()) / step
        if not np.allclose(index, index.round(), atol=1e-3) or index.max() ** 2 > _LARGEST_MAP:
            return ax.scatter(places[1], places[0], c=values, s=12, **style)
        cells.append(index.round().astype(int))
        edges.append((place.min() - (0 if width else step / 2), step))
    image = np.full([index.max() + 1 for index in cells], np.nan)
    image[*cells] = values
    ys, xs = (first + step * np.arange(n + 1) for (first, step), n in zip(edges, image.shape, strict=True))
    return ax.pcolormesh(xs, ys, image, rasterized=True, **style)


def trajectory(result: Any, ax: Any, episode: int, which: dict[str, Any]) -> Any:
    if "odor_share" not in result.arrays:
        raise InputError("Only an olfactory search can be drawn on a plume.")
    _, steps = next(
        series(plots.chosen(result.trajectories, which | {"episode": episode}), [*_PANEL_KEYS, "train_seed"])
    )
    [ax] = panels(ax, 1, **_panel_layout(result))
    shade = _plume(ax, result, shade=True)
    x, y = (
        np.append(steps[f"state.{axis}"].iloc[0], steps[f"next_state.{axis}"]).astype(float) for axis in "xy"
    )
    wraps = (
        np.flatnonzero(np.hypot(np.diff(x), np.diff(y)) > min(result.arrays["odor_share"].shape[-2:]) / 2) + 1
    )
    ax.plot(np.insert(x, wraps, np.nan), np.insert(y, wraps, np.nan), color="C0", linewidth=1, label="path")
    hits = steps[steps["next_state.level"] > 0]
    ax.plot(hits["next_state.x"], hits["next_state.y"], ".", color="C1", markersize=5, label="odour")
    ax.plot(x[0], y[0], "s", color="C2", markersize=5, label="start")
    ax.set(xlabel="x", ylabel="y")
    ax.set_title(title(result, f"{_named(steps)}episode {episode}, {len(steps)} steps"), fontsize="medium")
    colour_bar(shade, ax).set_label_text("share of frames with odour")
    legend(ax)
    return ax


def _named(steps: pd.DataFrame) -> str:
    names = [steps[key].iloc[0] for key in _PANEL_KEYS if key in steps]
    return "".join(f"{name}, " for name in names if name != "baseline")


def _plume(ax: Any, result: Any, shade: bool) -> Any:
    """The grid and the source, with north up, if the result has a plume."""
    if "odor_share" not in result.arrays:
        return None
    share, (*_, y, x, radius) = result.arrays["odor_share"], result.arrays["source"]
    share = share.reshape(-1, *share.shape[-2:]).max(0)
    ax.add_patch(patches.Circle((x, y), max(radius, 1), color="crimson", zorder=3))
    ax.plot([], [], "o", color="crimson", label="source")  # A legend would show the circle as a box.
    ax.set(xlim=(-0.5, share.shape[1] - 0.5), ylim=(share.shape[0] - 0.5, -0.5), aspect="equal")
    return ax.imshow(share, cmap="Greys", vmin=0, vmax=1) if shade else None


def _panel_layout(result: Any) -> dict[str, Any]:
    if "odor_share" not in result.arrays:
        return {"size": (5, 4)}
    height, width = result.arrays["odor_share"].shape[-2:]
    inches = 3.3 if is_narrow() else 7.5  # Of the map itself.
    return {"size": (9, 0.9 + min(inches * height / width, 6)), "across": 1 if width > 2 * height else 2}


def variants(result: Any, ax: Any, y: str, which: dict[str, Any]) -> Any:
    summary = plots.chosen(result.summary, which)
    return (_scales if "scale" in summary else _shapes)(result, ax, summary, column(summary, y))


def _scales(result: Any, ax: Any, summary: pd.DataFrame, y: str) -> Any:
    [ax] = panels(ax, 1)
    for number, (label, rows) in enumerate(series(summary, _PANEL_KEYS)):
        rows = rows.sort_values("scale")
        marks.band(ax, rows["scale"], rows, y, label, number)
        marks.invalid_rows(ax, rows["scale"], rows, plots.is_high_worse(result, y))
    ax.axvline(1, label="as modelled", **marks.GUIDE)
    wide = summary["scale"].max() > 20 * summary["scale"].min()
    ax.set_xscale("log" if wide else "linear")
    ax.set(xlabel="scale of the world", title=title(result))
    label_axis(ax.yaxis, y)
    legend(ax)
    return ax


def _shapes(result: Any, ax: Any, summary: pd.DataFrame, y: str) -> Any:
    groups, heading = _panel_groups(result, summary)
    axes, keys = panels(ax, len(groups), size=(6, 4.6), across=2), ["y_multiplier", "x_multiplier"]
    misfits = pd.DataFrame(result.settings["misfits"], columns=keys, dtype=float)
    for ax, (label, rows) in zip(axes, groups, strict=True):
        cells = pd.concat([rows, misfits]).pivot(index=keys[0], columns=keys[1])
        values = cells[y]
        marks.heat_map(ax, values, cells["invalid"], y, (summary[y].min(), summary[y].max()))
        if len(misfits):
            places = values.columns.get_indexer(misfits[keys[1]]), values.index.get_indexer(misfits[keys[0]])
            ax.plot(*places, "x", color="0.6", label="does not fit")
        ax.set_title(label or heading, fontsize="medium")
    return _headed(axes, heading)
