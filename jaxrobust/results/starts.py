"""Results whose episodes begin at chosen starts, and which are best seen as maps."""

from typing import Any

from jaxrobust.results.result import Result


class StartsResult(Result, kind="starts"):
    """From `all_starts` or `n_by_cell`. The episodes also have the start and its `start_probability`."""

    def plot(self, ax: Any = None, y: str | None = None, **which: Any) -> Any:
        """A column of the episodes at each start: by default success where it is defined, else the return.

        Each policy and condition gets a panel or a line. `condition=` and `policy=` choose among them.
        """
        from jaxrobust.results import maps

        return maps.starts(self, ax, y, which)

    def plot_trajectory(self, ax: Any = None, episode: int = 0, **which: Any) -> Any:
        """A recorded olfactory search, drawn on the plume."""
        from jaxrobust.results import maps

        return maps.trajectory(self, ax, episode, which)

    def figures(self) -> dict[str, Any]:
        from jaxrobust.results import maps

        return maps.start_figures(self)


class PlumeResult(Result, kind="plume"):
    """From `shape_robustness` or `scale_robustness`: a summary row for each variant of the plume."""

    def plot(self, ax: Any = None, y: str | None = None, **which: Any) -> Any:
        """A column of the summary, by default the success rate, over shapes or over scales.

        Each policy and condition gets a panel or a line. `condition=` and `policy=` choose among them.
        """
        from jaxrobust.results import maps

        return maps.variants(self, ax, y or "success_rate", which)

    def figures(self) -> dict[str, Any]:
        from jaxrobust.results.layout import figure_of

        columns = {"success": "success_rate", "steps": "mean_length", "efficiency": "mean_t_min_over_t"}
        return {name: figure_of(self.plot(y=column)) for name, column in columns.items()}
