"""What recorded episodes show of each channel of a signal: its scale, and its name."""

from collections.abc import Mapping

import numpy as np

from jaxrobust.core.frames import Frames
from jaxrobust.core.spaces import is_float
from jaxrobust.envs.protocol import Adapter

_COMPARED, _MOST_NAMED = 512, 1024  # Steps, and channels.
_MOSTLY = 0.9  # An observation may clip what it shows of the state.


class Signal:
    """Each channel's course over the recorded steps."""

    def __init__(self, steps: Mapping[str, np.ndarray], name: str, frames: Frames | None = None) -> None:
        values = np.ma.masked_invalid(signal_values(steps, name, frames))
        self.least, self.most = values.min(0).filled(0), values.max(0).filled(0)
        deviation, size = values.std(0).filled(0), abs(values).mean(0).filled(0)
        self.spread = np.where(deviation > 1e-6 * size, deviation, 0)
        # A constant channel has no spread, but noise on it can matter all the same.
        self.scale = np.where(self.spread > 0, self.spread, np.where(size > 0, size, 1))
        self.unit = f"of the {name}'s spread"
        if not self.spread.any():
            self.unit = f"of the constant {name}" if size.any() else f"of 1, the {name} being 0"


def signal_values(steps: Mapping[str, np.ndarray], name: str, frames: Frames | None = None) -> np.ndarray:
    """[steps, channels]"""
    return np.concatenate(list(_parts(steps, name, frames).values()), 1, dtype=float)


def is_discrete(steps: Mapping[str, np.ndarray], name: str) -> bool:
    return not any(map(is_float, _parts(steps, name, None).values()))


def channel_names(adapter: Adapter, steps: Mapping[str, np.ndarray], signal: str) -> list[str]:
    """A robot's own name, that of the state's field which it equals, its key in a dict, or its number."""
    known = adapter.simulation.audited.names if adapter.simulation else {}
    fields = _channels(_parts(steps, "state", None), known)
    own = _channels(_parts(steps, signal, adapter.frames), known)
    names = []
    for number, (name, values) in enumerate(own.items()):
        if signal == "observation" and len(own) <= _MOST_NAMED and np.ptp(values):
            name = next((field for field, x in fields.items() if np.mean(x == values) > _MOSTLY), name)
        names.append(f"channel {number}" if name.startswith("[") else name)
    return names


def _channels(parts: Mapping[str, np.ndarray], known: Mapping[str, list[str]]) -> dict[str, np.ndarray]:
    channels: dict[str, np.ndarray] = {}
    for path, values in parts.items():
        key, count = path.partition(".")[2], values.shape[1]
        names = [key] if count == 1 and key else [f"{key}[{n}]" for n in range(count)]
        if len(given := known.get(path.rpartition(".")[2], [])) == count == len(set(given)):
            names = given
        channels |= dict(zip(names, values[:_COMPARED].T, strict=True))
    return channels


def _parts(steps: Mapping[str, np.ndarray], name: str, frames: Frames | None) -> dict[str, np.ndarray]:
    """Arrays [steps, channels]. Of a stack of frames, the newest."""
    parts = {path: x.reshape(len(x), -1) for path, x in steps.items() if f"{path}.".startswith(f"{name}.")}
    if not frames or name != "observation":
        return parts
    return {
        path: x[:, own.places[-1].ravel()]
        for (path, x), own in zip(parts.items(), frames.stacks, strict=True)
    }
