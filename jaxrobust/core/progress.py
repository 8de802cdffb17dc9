"""The progress bar of long work, on standard error."""

from tqdm import tqdm

_QUIET_SECONDS = 3.0  # Before it appears.


def episode_bar(shown: bool, total: int | None = None, done: int = 0) -> tqdm:
    style = {"unit": " episodes", "unit_scale": True, "leave": False, "mininterval": 0.5}
    return tqdm(total=total, initial=done, delay=_QUIET_SECONDS, disable=not shown, **style)
