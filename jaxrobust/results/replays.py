"""One episode, step by step."""

import os
from typing import Any

import pandas as pd

from jaxrobust.core.errors import InputError
from jaxrobust.core.paths import as_path
from jaxrobust.results.result import BaseResult

# Each panel's true signal, and the one that is drawn over it where a disturbance has made them differ.
_PANELS = {"observation": "seen", "action": "applied_action", "reward": None}
_MOST_CHANNELS = 8


class Replay(BaseResult, kind="replay"):
    """`trajectory` has a row per step, and `summary` one row that sets the return beside the stored one."""

    filmer: Any = None  # Set by `replay`: a function of `video`'s arguments.

    def video(
        self, path: str | os.PathLike[str] = "episode.mp4", *, baseline: bool = False, env: Any = None
    ) -> Any:
        """Write the episode as an MP4 or a GIF, with its disturbed steps marked. A notebook shows it.

        Args:
            baseline: Whether the same episode runs undisturbed beside it.
            env: For a loaded result whose environment cannot be made from its id.
        """
        if self.filmer is None:
            raise InputError(
                "A saved replay holds no environment to draw. Call replay on the study's result."
            )
        return self.filmer(as_path("path", path), baseline, env)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"filmer": None}

    @property
    def trajectory(self) -> pd.DataFrame:
        return self.tables["trajectory"]

    @property
    def episode_return(self) -> float:
        return self.summary["episode_return"].item()

    @property
    def stored_return(self) -> float:
        return self.summary["stored_return"].item()

    @property
    def length(self) -> int:
        return self.summary["length"].item()

    @property
    def ending(self) -> str:
        return self.summary["ending"].item()

    @property
    def matches(self) -> bool:
        """Whether the return and the length are exactly the stored ones, and the steps add up to them."""
        return self.summary["matches"].item()

    @property
    def verdict(self) -> str:
        if self.matches:
            return "The replay matches the stored episode exactly."
        rewards, stored_length = self.trajectory["reward"].sum(), self.summary["stored_length"].item()
        return (
            f"The replay differs: its rewards sum to {rewards:.9g} in {self.length} steps, and the stored "
            f"return is {self.stored_return:.9g} in {stored_length}. The code or the device may have changed."
        )

    def headline(self) -> list[str]:
        return [f"{self.settings['env']}, seed {self.settings['seed']}. {self.verdict}"]

    def brief(self) -> pd.DataFrame:
        return self.summary[[*self.settings["keys"], "episode_return", "length", "ending"]]

    def plot(self, ax: Any = None) -> Any:
        """Observations, actions and rewards over time. `ax` and the result are arrays of three axes."""
        from jaxrobust.results import layout, plots

        steps, row = self.trajectory, self.summary.iloc[0]
        axes = layout.panels(ax, len(_PANELS), size=(8, 2.2), across=1, sharex=True)
        for ax, (signal, disturbed) in zip(axes, _PANELS.items(), strict=True):
            names = plots.channels(steps, signal)[:_MOST_CHANNELS]
            for name in names:
                (line,) = ax.plot(steps["step"], steps[name], drawstyle="steps-mid", label=layout.text(name))
                other = name.replace(signal, disturbed or signal, 1)
                if other in steps and not steps[other].equals(steps[name]):
                    style = {"color": line.get_color(), "alpha": 0.5, "markersize": 4}
                    ax.plot(steps["step"], steps[other], ".", label=layout.text(other), **style)
            ax.set_ylabel(signal)
            if len(ax.lines) > 1:
                layout.legend_beside(ax)
        axes[-1].set_xlabel("step")
        detail = f"{row['condition']}, episode {row['episode']}: return {self.episode_return:.4g}"
        layout.suptitle(axes, plots.title(self, detail))
        return axes
