"""Pictures of one episode, as its environment draws them."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import jax
import numpy as np

from jaxrobust.core.aliases import Params
from jaxrobust.core.errors import blaming
from jaxrobust.core.fields import path_name
from jaxrobust.engine.job import Steps
from jaxrobust.envs.protocol import Adapter, HostAdapter


def pictures_of(
    adapter: Adapter, params: Params, steps: Steps, run_again: Callable[[], Any], shown: Sequence[int]
) -> Iterator[np.ndarray]:
    """After each `shown` number of its `steps`. On the host, the episode is filmed as it runs again."""
    for driver in "SDL_VIDEODRIVER", "SDL_AUDIODRIVER":  # Or pygame looks for a screen and a sound card.
        os.environ.setdefault(driver, "dummy")

    def recorded(path: Any, like: Any) -> np.ndarray | None:
        name = path_name(path)
        if f"state.{name}" not in steps:  # Large parts are not recorded.
            return None
        return np.concatenate([steps[f"state.{name}"][:1], steps[f"next_state.{name}"]])

    with blaming("Drawing the environment"):
        if adapter.traces:
            states = jax.tree.map_with_path(recorded, adapter.first(params)[1])
            yield from adapter.pure("drawing").draw(params, states, shown)
        else:
            with cast(HostAdapter, adapter).filming(shown) as pictures:
                run_again()
            yield from pictures
