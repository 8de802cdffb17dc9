"""Figures say no more than their tables, explain every mark, and can be read at any size."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from reports import audit_of, evaluation, fault

from jaxrobust.results import breaking_plots, display, layout, marks, plots

NOISES = ["baseline", "ObservationNoise(std=0.1)", "ObservationNoise(std=0.3)"]


def legend_of(axes):
    return [each.get_text() for each in np.ravel(axes)[0].get_legend().texts]


def crosses_of(ax):
    """Their places, as shares of the axes."""
    ax.figure.draw_without_rendering()
    [found] = [each for each in ax.collections if each.get_label() == marks.INVALID]
    return ax.transAxes.inverted().transform(found.get_offset_transform().transform(found.get_offsets()))


def test_every_mark_is_in_the_legend_and_the_axis_names_its_disturbance():
    returns = {(policy, name): [1, 2] for policy in "ab" for name in NOISES}
    ax = evaluation(returns, {"std": [np.nan, 0.1, 0.3] * 2}).plot()
    assert legend_of(ax) == ["a", "b", "95% interval", "baseline, in each line's colour"]
    assert ax.get_xlabel() == "ObservationNoise std"


def test_a_grid_names_both_disturbances_and_rounds_no_rate_to_all_or_none():
    cells = [(steps, std) for steps in (1, 2) for std in (0.1, 0.3)]
    returns = {("a", f"ActionDelay(steps={x}) + ObservationNoise(std={y})"): [1] for x, y in cells}
    result = evaluation(returns, dict(zip(["steps", "std"], zip(*cells, strict=True), strict=True)))
    result.summary["success_rate"] = [0.995, 0.9999, 0.004, 1]
    ax = result.plot(y="success_rate")
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("ActionDelay steps", "ObservationNoise std")
    assert [each.get_text() for each in ax.texts] == ["99.5%", ">99.9%", "0.4%", "100.0%"]


def test_nothing_is_rounded_to_a_certainty():
    shares = [0, 0.004, 0.5, 0.995, 1]
    assert list(map(display.whole_percentage, shares)) == ["0%", "0.4%", "50%", "99.5%", "100%"]
    assert (display.amount(0.9996, whole=False), display.rounded(0.99996, 1)) == ("99.96%", "0.99996")


@pytest.mark.parametrize(("end", "side", "shape"), [("low", 0, "<"), ("high", 1, ">")])
def test_an_open_interval_runs_off_the_axes_with_an_arrow(end, side, shape):
    audit = audit_of(fault("a up", 0.2, **{f"breaking_point_{end}": np.nan}), fault("b up", 0.3))
    for ax in audit.plot(), breaking_plots.fault(audit, audit.summary.iloc[0]):
        [arrow] = [line for line in ax.lines if line.get_label() == "open end"]
        assert (arrow.get_marker(), list(arrow.get_xdata())) == (shape, [ax.get_xlim()[side]])
        assert "open end" in legend_of(ax)
    assert "open end" not in legend_of(breaking_plots.fault(audit, audit.summary.iloc[1]))


@pytest.mark.parametrize("reward", ["return", "cost"])
def test_invalid_episodes_are_drawn_at_the_worse_end(reward, monkeypatch):
    def is_worst(places):
        return len(places) == 1 and (places[0] > 0.9 if reward == "cost" else places[0] < 0.1)

    returns = dict(zip([("a", name) for name in NOISES], [[1, 2], [5, np.nan], [9, 8]], strict=True))
    swept = evaluation(returns, {"std": [np.nan, 0.1, 0.3]}, reward=reward)
    assert is_worst(crosses_of(swept.plot())[:, 1]) and is_worst(crosses_of(swept.plot_scenario()[0])[:, 1])
    monkeypatch.setattr(plots, "MOST_ROWS", 1)
    ax = evaluation(returns, reward=reward).plot()
    assert is_worst(crosses_of(ax)[:, 0]) and [x.get_text() for x in ax.get_yticklabels()] == NOISES[1:2]
    ax = evaluation({("a", "baseline"): [1, 2, np.nan, np.nan]}, reward=reward, drawn=[]).plot()
    bar = (max if reward == "cost" else min)(ax.patches, key=lambda each: each.get_x())
    assert bar.get_height() == 2 and legend_of(ax) == [marks.INVALID]


@pytest.mark.parametrize("width", [contextlib.nullcontext, layout.narrow])
@pytest.mark.parametrize("count", [1, 6, 17, pytest.param(100, marks=pytest.mark.slow)])
def test_conditions_leave_room_for_the_axes_and_are_all_named(count, width):
    names = [f"ObservationDelay(steps={n}) + ObservationNoise(std=0.4)" for n in range(count)]
    with width():
        [ax] = evaluation({("a", name): np.arange(4) - n for n, name in enumerate(names)}).plot_scenario()
    ax.figure.draw_without_rendering()
    assert (ax.bbox.size / ax.figure.dpi > 1.7).all()
    labels = ax.get_legend().texts if ax.get_legend() else ax.get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert all(ax.figure.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)
    assert all(box.count_overlaps([*boxes, ax.bbox]) == 1 for box in boxes)
    shown = pd.Series([label.get_text() for label in labels]).str.replace(r"\s", "", regex=True)
    assert count == 1 or {name.replace(" ", "") for name in names} <= set(shown)
