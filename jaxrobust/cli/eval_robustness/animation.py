"""A condition's first episode as a GIF, where its environment can be drawn."""

import functools
import math
from pathlib import Path

import numpy as np

from jaxrobust.cli.eval_robustness.conditions import Condition
from jaxrobust.core.errors import InputError
from jaxrobust.results.video import STEP_SECONDS, captioned, write_gif
from jaxrobust.studies.machinery.pictures import pictures_of

_MOST_FRAMES = 250


def save_animation(condition: Condition, path: Path) -> None:
    if not (adapter := condition.group.setup.adapter).renders:
        raise InputError("This environment cannot be drawn.")
    run = functools.partial(condition.group.record, slice(condition.index, condition.index + 1), slice(0, 1))
    length = len((steps := run().steps)["step"])
    shown = [*range(0, length, math.ceil(length / _MOST_FRAMES)), length]
    pictures = zip(shown, pictures_of(adapter, condition.params, steps, run, shown), strict=False)
    frames = [captioned(pixels, f"step {step}, {condition.label}") for step, pixels in pictures]
    # Viewers slow down frames of less than 20 ms.
    milliseconds = np.clip(np.diff(shown) * (condition.seconds or STEP_SECONDS) * 1000, 20, 500)
    path.parent.mkdir(exist_ok=True)
    write_gif(path, frames, milliseconds.tolist())
