"""The three plots: observations with their references, reward, and reference error."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.backends import backend_registry

from jaxrobust.cli.eval_robustness.conditions import Condition
from jaxrobust.cli.eval_robustness.curves import Curve
from jaxrobust.cli.eval_robustness.disturbers import BASELINE
from jaxrobust.cli.eval_robustness.options import Options
from jaxrobust.core.errors import unknown
from jaxrobust.results.layout import figure_of, panels, text

_PANELS = 6  # In one figure.
_FONT_POINTS = 8  # At a scale of 1.
_SIZE = (7.2, 4.4)
_SHADE = 0.15
_SPREAD = "mean ± standard deviation"


class Plotted(NamedTuple):
    name: str  # In file names.
    condition: Condition
    curves: Mapping[tuple[str, str], Curve]  # By signal and channel.


def has_display() -> bool:
    return backend_registry.resolve_backend(plt.get_backend())[1] is not None


def checked_format(name: str) -> str:
    formats = sorted(FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"})  # That one needs LaTeX.
    if (suffix := name.removeprefix(".").lower()) not in formats:
        raise unknown("--figs_fmt", name, formats)
    return suffix


def style(options: Options) -> Any:
    """A context for drawing, saving and showing the figures."""
    sizes = {"font.size": _FONT_POINTS * options.font_scale, "figure.titlesize": "medium"}
    looks = {"axes.titlesize": "medium", "axes.grid": True, "grid.alpha": 0.3, "axes.xmargin": 0}
    settings: Any = sizes | looks | {"savefig.dpi": 150, "figure.max_open_warning": 0}
    return plt.rc_context(settings)


def draw(plotted: Sequence[Plotted], title: str, options: Options) -> Iterator[tuple[str, Any]]:
    """Each figure with its name."""
    error = "absolute reference error" if options.absolute_reference_errors else "reference error"
    yield from _by_condition(plotted, "observations", ("observation", "reference"), "value", title, options)
    yield "cost", _rewards(plotted, title, options)
    yield from _by_condition(plotted, "reference_error", ("reference_error",), error, title, options)


def _by_condition(
    plotted: Sequence[Plotted], name: str, signals: Sequence[str], quantity: str, title: str, options: Options
) -> Iterator[tuple[str, Any]]:
    """A panel for each condition, all with the same limits, so that they can be compared."""
    lines = list(dict.fromkeys(line for each in plotted for line in each.curves if line[0] in signals))
    if not lines:
        return
    size, pages = _PANELS if options.use_subplots else 1, {}
    for number, start in enumerate(range(0, len(plotted), size), 1):
        page = plotted[start : start + size]
        axes = _panels(len(page), options)
        for ax, each in zip(axes, page, strict=True):
            _signals(ax, each, lines, options)
            ax.set(title=_wrapped(each.condition.label, 50 if len(page) == 1 else 36), ylabel=quantity)
        _finish(axes, title)
        pages[f"{name}-subplots-{number}" if options.use_subplots else f"{name}-{page[0].name}"] = axes
    _share_limits(np.concatenate(list(pages.values())))
    yield from ((page_name, figure_of(axes)) for page_name, axes in pages.items())


def _signals(ax: Any, plotted: Plotted, lines: Sequence[tuple[str, str]], options: Options) -> None:
    for number, (signal, channel) in enumerate(lines):
        if curve := plotted.curves.get((signal, channel)):
            look: Any = {"color": f"C{number}", "linestyle": "--" if signal == "reference" else "-"}
            _band(
                ax, plotted.condition, curve, options, label=f"{signal.replace('_', ' ')} {channel}", **look
            )


def _share_limits(axes: np.ndarray) -> None:
    """Across figures, which matplotlib's own sharing would tie together for zooming too."""
    x, y = np.array([[ax.get_xlim(), ax.get_ylim()] for ax in axes if ax.lines]).swapaxes(0, 1)
    for ax in axes:
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))


def _rewards(plotted: Sequence[Plotted], title: str, options: Options) -> Any:
    axes = _panels(1, options)
    colors: Any = plt.get_cmap("tab10").colors  # type: ignore[attr-defined]
    if len(plotted) > len(colors):
        colors = plt.get_cmap("viridis")(np.linspace(0, 0.95, len(plotted)))
    shade = min(_SHADE, 0.8 / len(plotted))  # Many bands would add up to a solid colour.
    for each, color in zip(plotted, colors, strict=False):
        look = {"color": "black", "zorder": 3} if each.condition.disturber == BASELINE else {"color": color}
        label = _wrapped(each.condition.label, 30)
        _band(axes[0], each.condition, each.curves["cost", "1"], options, shade, label=label, **look)
    axes[0].set_ylabel("reward")
    _finish(axes, title)
    return figure_of(axes)


def _panels(count: int, options: Options) -> np.ndarray:
    """Large text gets a larger figure, as it would leave no room for the plot."""
    growth = max(options.font_scale / 2, 1) * (1 if count == 1 else 0.75)
    return panels(None, count, (_SIZE[0] * growth, _SIZE[1] * growth), across=2 if count == 4 else 3)


def _band(
    ax: Any, condition: Condition, curve: Curve, options: Options, shade: float = _SHADE, **look: Any
) -> None:
    mean, deviation, seconds = curve.mean, curve.deviation, condition.seconds if options.use_time else None
    x = np.arange(len(mean)) * (seconds or 1)
    ax.plot(x, mean, linewidth=1.3, marker="o" if len(x) == 1 else "", **look)
    ax.fill_between(x, mean - deviation, mean + deviation, color=look["color"], alpha=shade, linewidth=0)
    ax.set_xlabel("time (s)" if seconds else "step")


def _finish(axes: np.ndarray, title: str) -> None:
    """The title, and one legend beside the panels, where it hides nothing."""
    lines = {line.get_label(): line for ax in axes for line in ax.lines}
    figure, columns = figure_of(axes), 1 + max(len(lines) - 1, 0) // 13
    figure.set_figwidth(figure.get_figwidth() + 2 * columns)
    legend = figure.legend(
        lines.values(), list(lines), loc="outside right center", fontsize="small", ncols=columns
    )
    legend.set_frame_on(False)
    figure.suptitle(f"{text(title)}: {_SPREAD}")


def _wrapped(label: str, width: int) -> str:
    return text(textwrap.fill(label, width, max_lines=3, placeholder=" …"))
