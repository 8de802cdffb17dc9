"""A condition's first episode as a GIF, where its environment can be drawn."""

import dataclasses
import math
import os
from collections.abc import Iterable
from pathlib import Path

import jax
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from jaxrobust.cli.eval_robustness.conditions import Condition
from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.fields import named_fields
from jaxrobust.engine.cases import Cases
from jaxrobust.envs.adapters.gymnasium.adapter import from_factory
from jaxrobust.envs.adapters.gymnasium.camera import MOST_FRAMES, Camera

Frames = Iterable[tuple[int, np.ndarray]]  # Each with the number of steps taken before it.

_SECONDS = 0.1  # For each step, where the environment has no time step.
_CAPTION_PIXELS = 26
_NO_DRAWING = "This environment cannot be drawn."


def save_animation(condition: Condition, path: Path) -> None:
    if not (adapter := condition.group.setup.adapter).renders:
        raise InputError(_NO_DRAWING)
    for driver in "SDL_VIDEODRIVER", "SDL_AUDIODRIVER":  # Or pygame looks for a screen and a sound card.
        os.environ.setdefault(driver, "dummy")
    with blaming("Drawing the environment"):
        frames = _drawn(condition) if adapter.traces else _filmed(condition)
        pictures = {step: _captioned(pixels, f"step {step}, {condition.label}") for step, pixels in frames}
    # Viewers slow down frames of less than 20 ms.
    milliseconds = np.clip(np.diff(list(pictures)) * (condition.seconds or _SECONDS) * 1000, 20, 500)
    first, *others = pictures.values()
    path.parent.mkdir(exist_ok=True)
    first.save(path, save_all=True, append_images=others, duration=[*milliseconds.tolist(), 1000], loop=0)


def _captioned(pixels: np.ndarray, caption: str) -> Image.Image:
    padding = [(_CAPTION_PIXELS, 0), (0, max(400 - pixels.shape[1], 0)), (0, 0)]
    picture = Image.fromarray(np.pad(np.asarray(pixels[..., :3], np.uint8), padding, constant_values=255))
    font = ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), 15)  # Pillow's own has no accents.
    ImageDraw.Draw(picture).text((6, 4), " ".join(caption.split()), fill="black", font=font)
    return picture.quantize(method=Image.Quantize.FASTOCTREE)


def _filmed(condition: Condition) -> Frames:
    """The episode runs again, in an environment that renders."""
    camera, group = Camera(condition.make_env(render_mode="rgb_array")), condition.group
    if camera.render_mode != "rgb_array":
        raise InputError("The function that makes the environment must take render_mode.")
    filmed = dataclasses.replace(group.setup, adapter=from_factory(lambda: camera))
    [(_, job)] = filmed.jobs(group.policy, [group.conditions[condition.index]], Cases.of(1))
    job.record(slice(0, 1), slice(0, 1), keep=lambda _: False)
    return camera.frames.items()


def _drawn(condition: Condition) -> Frames:
    """From the states of the episode in the tables."""
    adapter, params = condition.group.setup.adapter.pure("drawing"), condition.params
    steps = condition.group.record(slice(condition.index, condition.index + 1), slice(0, 1)).steps
    names = named_fields(layout := adapter.first(params)[1])
    if any(f"state.{name}" not in steps for name in names):  # Large parts are not recorded.
        raise InputError(_NO_DRAWING)
    leaves = [np.concatenate([steps[f"state.{name}"][:1], steps[f"next_state.{name}"]]) for name in names]
    length = len(steps["step"])
    shown = [*range(0, length, math.ceil(length / MOST_FRAMES)), length]
    return zip(
        shown,
        adapter.draw(params, jax.tree.unflatten(jax.tree.structure(layout), leaves), shown),
        strict=True,
    )
