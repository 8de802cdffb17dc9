"""Pictures of a plume, and of a search on it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxrobust.envs.olfactory.state import OlfactoryParams, OlfactoryState

_PLUME_PIXELS = 1000


def on_plume(
    share: np.ndarray, params: OlfactoryParams, path: OlfactoryState, shown: Sequence[int]
) -> Iterator[np.ndarray]:
    """From above: the share of frames with odour in grey, the source red, the path blue and hits orange."""
    share = share.reshape(-1, *share.shape[-2:]).max(0)
    ground = np.repeat(245 - 200 * share[..., None], 3, axis=-1).astype(np.uint8)
    colors = np.where(path.level[:, None] > 0, (255, 127, 14), (120, 170, 220))
    zoom, (source_y, source_x) = max(_PLUME_PIXELS // max(share.shape), 1), params.source_position[-2:]
    for step in shown:
        cells = ground.copy()
        cells[path.y[:step], path.x[:step]] = colors[:step]
        cells[int(source_y), int(source_x)] = (220, 20, 60)
        cells[path.y[step], path.x[step]] = (0, 50, 160)
        yield cells.repeat(zoom, 0).repeat(zoom, 1)


def plot_frame(ax: Any, values: np.ndarray, name: str, starts: np.ndarray, source: tuple[Any, ...]) -> Any:
    """`source` is its y, its x and its radius."""
    import matplotlib.pyplot as plt
    from matplotlib import colors, patches

    values, starts = (each.reshape(-1, *each.shape[-2:]).max(0) for each in (values, starts))
    (height, width), (y, x, radius) = values.shape, source
    ax = ax or plt.subplots(figsize=(8, min(1.4 + 6 * height / width, 8)), layout="constrained")[1]
    # Concentrations span decades, and a linear scale would show only the source's surroundings.
    image = ax.imshow(values, cmap="Greys", norm=colors.PowerNorm(0.5, vmin=0))
    ax.contour(np.arange(-1, width + 1), np.arange(-1, height + 1), np.pad(starts, 1), [0.5], colors="C0")
    ax.plot([], [], color="C0", label="start zone")
    ax.add_patch(patches.Circle((x, y), max(radius, 1), color="crimson", zorder=3, label="source"))
    ax.set(xlabel="x", ylabel="y", xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    ax.legend(fontsize="small", loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label=name)
    return ax
