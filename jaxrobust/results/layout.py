"""Where a figure's panels, labels and legend go. Nothing here changes matplotlib's settings."""

import contextlib
import contextvars
import io
import math
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from jaxrobust.core.errors import InputError

NARROW_INCHES = 4.0  # On a phone, small text in a figure this wide is still 10 pixels high.
LONG_CHART = 20  # Rows. With more, a reader who starts at the top needs the scale there too.
_NARROW_HEIGHT, _DPI = 3.2, 144
_LINE_INCHES, LETTER_INCHES = 0.145, 0.07  # Of small text.
_MOST_LINES = 6  # Of one label.
_IS_NARROW = contextvars.ContextVar("is_narrow", default=False)


@contextlib.contextmanager
def narrow() -> Iterator[None]:
    """Meanwhile, new figures are laid out for a phone, with one panel below another."""
    token = _IS_NARROW.set(True)
    try:
        yield
    finally:
        _IS_NARROW.reset(token)


def is_narrow() -> bool:
    return _IS_NARROW.get()


def panels(
    ax: Any, count: int, size: tuple[float, float] = (6.4, 4.2), across: int = 3, **shared: Any
) -> np.ndarray:
    """`count` axes: the user's, or those of a new figure."""
    if ax is not None:
        if not all(isinstance(each, Axes) for each in np.ravel(ax)):
            raise InputError(f"ax must be matplotlib axes, not {ax!r:.60}. Choose a column with y=.")
        if np.size(ax) < count:
            raise InputError(f"This plot has {count} panels, but ax has {np.size(ax)}.")
        return np.ravel(ax)[:count]
    (width, height), is_stack, across = size, across == 1, min(count, across)
    if is_narrow():
        width, height, across = NARROW_INCHES, min(height, _NARROW_HEIGHT), 1
    down = math.ceil(count / across)
    figsize = max(width * across, NARROW_INCHES), height * down
    _, axes = plt.subplots(down, across, figsize=figsize, layout="constrained", squeeze=False, **shared)
    for each in axes.flat:
        each.set_gid("ours")
        each.title.set_wrap(True)
        each.xaxis.label.set_wrap(True)
        if is_narrow():
            each.locator_params("x", nbins=4)
        if not is_stack:
            each.tick_params(labelbottom=True)
    for spare in axes.ravel()[count:]:
        spare.remove()
    return axes.ravel()[:count]


def png(figure: Any) -> bytes:
    """It closes the figure."""
    figure.set_dpi(_DPI)
    if engine := figure.get_layout_engine():  # With one, `savefig` would draw everything twice.
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(file := io.BytesIO(), format="png", dpi=_DPI)
    plt.close(figure)
    return file.getvalue()


def is_ours(ax: Axes) -> bool:
    """Only a figure that `panels` made may be resized or retitled."""
    return ax.get_gid() == "ours"


def figure_of(axes: Any) -> Any:
    return np.ravel(axes)[0].figure


def first_column(axes: np.ndarray) -> list[Any]:
    return [ax for ax in axes if ax.get_subplotspec() is None or ax.get_subplotspec().is_first_col()]


def name_rows(axes: Any, labels: Iterable[Any], least_inches: float = 0.24) -> None:
    """Label the rows of a chart from the top down, and make our figure as high as they need."""
    axes = np.ravel(axes)
    names = [wrapped(label, 26 if is_narrow() else 44) for label in labels]
    for ax in axes:
        ax.set_yticks(range(len(names)), names, fontsize="small")
        ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
        ax.tick_params(labeltop=len(names) > LONG_CHART)
    if is_ours(axes[0]):
        lines = 1 + max((name.count("\n") for name in names), default=0)
        rows = max(len(names) * max(lines * _LINE_INCHES + 0.08, least_inches), 1.4)
        figure_of(axes).set_figheight(axes[0].get_gridspec().nrows * (rows + 1.3))


def legend(axes: Any) -> None:
    """One legend for every labelled mark in `axes`. In our figures it gets a strip below the panels."""
    axes = np.ravel(axes)
    marks: dict[str, Any] = {}
    for kind in "lines", "containers", "patches", "collections":
        for mark in [mark for ax in axes for mark in getattr(ax, kind)]:
            # Matplotlib would also drop a user's name that starts with an underscore.
            if mark.get_label() and not mark.get_label().startswith(("_child", "_nolegend", "_container")):
                marks.setdefault(mark.get_label(), mark)
    if marks and is_ours(axes[0]):
        _legend_below(axes[0], marks)
    elif marks:
        axes[0].legend(list(marks.values()), list(marks), fontsize="small", framealpha=0.7)


def legend_beside(ax: Any) -> None:
    """For a panel whose colours mean something else than its neighbours'. On a phone it goes above."""
    count = len(ax.lines)
    if is_narrow():
        ax.legend(fontsize="small", frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        if is_ours(ax):
            ax.figure.set_figheight(ax.figure.get_figheight() + 0.18 * math.ceil(count / 2))
    else:
        columns = math.ceil(count / 8)
        ax.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)


@contextlib.contextmanager
def one_legend(axes: np.ndarray) -> Iterator[None]:
    """For panels that are each drawn as a whole plot, which would give each a legend."""
    ours = [ax for ax in axes if is_ours(ax)]
    for ax in ours:
        ax.set_gid(None)
    yield
    for ax in ours:
        ax.set_gid("ours")
        ax.legend_ = None
    if ours:
        legend(ours)


def _legend_below(ax: Any, marks: dict[str, Any]) -> None:
    figure = ax.figure
    width, height = figure.get_size_inches()
    labels = [_broken(label, int((width - 0.7) / LETTER_INCHES)) for label in marks]

    def made(columns: int) -> Any:
        place = {"loc": "lower center", "bbox_to_anchor": (0.5, 0), "bbox_transform": figure.transFigure}
        style = {"fontsize": "small", "frameon": False, "columnspacing": 1.2}
        return ax.legend(list(marks.values()), labels, ncols=columns, **place, **style).get_window_extent()

    widest = made(1).width / figure.dpi
    columns = min(int(width / widest) + 2, len(labels))  # Few columns are as wide as the widest.
    while (box := made(columns)).width > 0.98 * figure.bbox.width and columns > 1:
        columns -= 1
    strip = box.height / figure.dpi + 0.08
    share = strip / (height + strip)
    figure.set_figheight(height + strip)
    ax.get_legend().set_in_layout(False)
    figure.get_layout_engine().set(rect=(0, share, 1, 1 - share))
    # A notebook crops a figure to what is in its layout, so something there must hold the strip.
    figure.add_artist(Rectangle((0, 0), 1, share, fill=False, linewidth=0, transform=figure.transFigure))


def colour_bar(image: Any, axes: Any, **style: Any) -> Any:
    """On a phone it goes below, to leave the panels their width. Returns the axis for its label."""
    figure = figure_of(axes)
    if not is_narrow():
        return figure.colorbar(image, ax=axes, shrink=0.9, **style).ax.yaxis
    figure.set_figheight(figure.get_figheight() + 0.7)
    return figure.colorbar(image, ax=axes, location="bottom", pad=0.02, **style).ax.xaxis


def suptitle(axes: np.ndarray, words: str) -> None:
    if is_ours(axes[0]):
        axes[0].figure.suptitle(words, wrap=True)


def text(value: Any) -> str:
    """Users' text as it is, never as mathematics."""
    return str(value).replace("$", r"\$")


def wrapped(value: Any, letters: int = 36) -> str:
    """As `text`, in lines that fit. By default they fit a small panel."""
    return text(_broken(str(value), letters))


def _broken(words: str, letters: int) -> str:
    """Between a chain's parts if that will do, and before a bracket rather than within a name."""
    lines = []
    for line in words.splitlines():
        for part in line.replace(" + ", "\n+ ").splitlines() if len(line) > letters else [line]:
            pieces = textwrap.wrap(part.replace("(", " (", 1), letters) if len(part) > letters else [part]
            lines += [piece.replace("  (", " (") for piece in pieces]
    return "\n".join(lines[:_MOST_LINES]) + "…" * (len(lines) > _MOST_LINES)
