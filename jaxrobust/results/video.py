"""Pictures of an episode as an MP4 or a GIF, with a caption over each."""

import base64
import functools
import itertools
import math
import os
import subprocess
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from jaxrobust.core.errors import InputError
from jaxrobust.core.folders import replacing

STEP_SECONDS = 0.1  # Where the environment has no time step.
_MOST_FRAMES, _RATES = 600, (5, 30)  # And frames a second. Within these, a video plays in real time.
_CAPTION_PIXELS, _LEAST_WIDTH, _BORDER = 26, 400, 4
_MARK = (214, 39, 40)
_MOST_CHANNELS = 8


class Film(NamedTuple):
    """One episode."""

    title: str
    ending: str
    shown: Sequence[int]  # The steps taken before each picture.
    pictures: Iterable[np.ndarray]
    acting: np.ndarray  # For each step, whether a disturbance acted on it.


class Video(os.PathLike[str]):
    """A file that a notebook shows inline."""

    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._data = path, data

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Video({str(self.path)!r})"

    def _repr_html_(self) -> str:
        data = base64.b64encode(self._data).decode()
        if self.path.suffix.lower() == ".gif":
            return f'<img alt="The episode" src="data:image/gif;base64,{data}">'
        return f'<video controls loop muted src="data:video/mp4;base64,{data}"></video>'


def steps_between_frames(length: int, seconds: float) -> int:
    return max(math.ceil(1 / (_RATES[1] * seconds) - 1e-9), math.ceil(length / _MOST_FRAMES), 1)


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"A video's name must end in .mp4 or .gif, not {path.name!r}.", about="path")


def write_video(path: Path, films: Sequence[Film], frame_seconds: float) -> Video:
    """Side by side. A film that has ended keeps its last picture."""
    count, rate = max(len(film.shown) for film in films), float(np.clip(1 / frame_seconds, *_RATES))
    frames = (
        np.concatenate(each, axis=1) for each in zip(*(_frames(film, count) for film in films), strict=True)
    )
    with replacing(path) as scratch:
        if path.suffix.lower() == ".gif":
            write_gif(scratch, frames, [1000 / rate] * (count - 1))
        else:
            _write_mp4(scratch, frames, rate)
    return Video(path, path.read_bytes())


def write_gif(path: Path, frames: Iterable[np.ndarray], milliseconds: Sequence[float]) -> None:
    """The last frame stays for a second."""
    first, *others = (Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames)
    first.save(path, "GIF", save_all=True, append_images=others, duration=[*milliseconds, 1000], loop=0)


def captioned(pixels: np.ndarray, *lines: str, marked: bool = False) -> np.ndarray:
    padding = [(_CAPTION_PIXELS * len(lines), 0), (0, max(_LEAST_WIDTH - pixels.shape[1], 0)), (0, 0)]
    picture = Image.fromarray(np.pad(np.asarray(pixels[..., :3], np.uint8), padding, constant_values=255))
    pen = ImageDraw.Draw(picture)
    for number, line in enumerate(" ".join(line.split()) for line in lines):
        size = int(np.clip(15 * (picture.width - 12) / max(_font(15).getlength(line), 1), 9, 15))
        pen.text(
            (6, 4 + number * _CAPTION_PIXELS),
            line,
            fill=_MARK if marked and number else "black",
            font=_font(size),
        )
    if marked:
        pen.rectangle((0, padding[0][0], picture.width - 1, picture.height - 1), outline=_MARK, width=_BORDER)
    return np.asarray(picture)


def charted(trajectory: pd.DataFrame, shown: Sequence[int]) -> Iterator[np.ndarray]:
    """For an environment that has no picture of its own: its signals, drawn as they happen."""
    canvas = FigureCanvasAgg(figure := Figure((4.8, 3.6), dpi=100, layout="constrained"))
    axes = figure.subplots(3, sharex=True)
    for ax, signal in zip(axes, ("observation", "applied_action", "reward"), strict=True):
        ax.plot(
            trajectory["step"],
            trajectory.filter(regex=rf"^{signal}($|[._])").iloc[:, :_MOST_CHANNELS],
            linewidth=1,
        )
        ax.set_ylabel(signal.removeprefix("applied_"))
    axes[-1].set_xlabel("step")

    def picture() -> np.ndarray:
        canvas.draw()
        return np.array(canvas.buffer_rgba())

    whole = picture()
    figure.set_layout_engine("none")
    for line in [line for ax in axes for line in ax.lines]:
        line.set_visible(False)
    empty, columns = picture(), np.arange(whole.shape[1])[:, None]
    return (np.where(columns <= axes[0].transData.transform((step, 0))[0], whole, empty) for step in shown)


def _frames(film: Film, count: int) -> Iterator[np.ndarray]:
    for before, step, pixels in zip([0, *film.shown], film.shown, film.pictures, strict=False):
        marked, ending = bool(film.acting[before:step].any()), f", {film.ending}" * (step == film.shown[-1])
        frame = captioned(pixels, film.title, f"step {step}{', disturbed' * marked}{ending}", marked=marked)
        yield frame
    yield from itertools.repeat(frame, count - len(film.shown))


def _write_mp4(path: Path, frames: Iterator[np.ndarray], rate: float) -> None:
    try:
        import imageio_ffmpeg
    except ModuleNotFoundError as error:
        raise InputError("An MP4 needs the `render` or the `mujoco` extra. A GIF needs neither.") from error
    first = next(frames)
    source = (
        f"-loglevel error -y -f rawvideo -pix_fmt rgb24 -s {first.shape[1]}x{first.shape[0]} -r {rate} -i -"
    )
    # Players need even sides, and this form of colour.
    target = "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2:color=white -c:v libx264 -pix_fmt yuv420p -f mp4"
    with warnings.catch_warnings():  # Finding the program forks only to start it, which JAX's threads allow.
        warnings.filterwarnings("ignore", "os.fork")
        program = imageio_ffmpeg.get_ffmpeg_exe()
    command = [program, *source.split(), *target.split(), f"file:{path}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
        for frame in itertools.chain([first], frames):
            encoder.stdin.write(frame.tobytes())  # type: ignore[union-attr]
    if encoder.returncode:
        raise OSError(f"ffmpeg ended with status {encoder.returncode}")


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(font_manager.findfont("DejaVu Sans")), size)  # Pillow's own has no accents.
