"""Per-episode figures, accumulated inside the compiled loop."""

from jaxrobust.core.measures import *  # noqa: F403
