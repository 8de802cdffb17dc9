"""Pictures of a search."""

from collections.abc import Iterator, Sequence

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
