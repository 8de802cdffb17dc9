"""The numeric entries of `info`, which may first appear long after the trial."""

import difflib
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Array
from jaxrobust.core.errors import unknown
from jaxrobust.core.measures import Transition
from jaxrobust.envs.host.bench import SUCCESS

_TYPO = 0.85  # As similar as difflib finds "is_sucess" to "is_success".


class Entries:
    """`blanks` has zeros for each. One that a measure asks for before it has appeared counts as False."""

    def __init__(self, met: Mapping[str, np.ndarray]) -> None:
        self.blanks = {name: canonical(x) for name, x in met.items()}
        self.late: dict[str, Any] = {}  # Those that only a run has met, in JSON's types.
        self._assumed: set[str] = set()

    @property
    def awaited(self) -> frozenset[str]:
        return frozenset(self._assumed | ({SUCCESS} - self.blanks.keys()))

    def assume(self, name: str) -> None:
        met = [each for each in self.blanks if each not in self._assumed]
        if not isinstance(name, str) or (
            name != SUCCESS
            and difflib.get_close_matches(name, [*met, SUCCESS], cutoff=_TYPO)
            and not name[-1:].isdigit()
        ):
            raise unknown("entry of info", name, met)
        self.blanks[name] = np.zeros((), bool)
        self._assumed.add(name)

    def meet(self, found: Mapping[str, Any]) -> None:
        for name, blank in found.items():
            self.blanks[name], self.late[name] = canonical(np.asarray(blank)), np.asarray(blank).tolist()
            self._assumed.discard(name)

    def warn_of_the_absent(self) -> None:
        for name in sorted(self._assumed):
            message = f"No step had {name!r} in its info, so it has counted as False throughout."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            del self.blanks[name]
        self._assumed.clear()


@jax.tree_util.register_pytree_with_keys_class
class Info(dict):
    """A step's `info`, as measures read it."""

    def __init__(self, values: Mapping[str, Array], entries: Entries) -> None:
        super().__init__(values)
        self._entries = entries

    def __missing__(self, name: str) -> Array:
        if name not in self._entries.blanks:
            self._entries.assume(name)
        return self.setdefault(name, jnp.asarray(self._entries.blanks[name]))

    def get(self, name: str, default: Any = None) -> Any:
        value = self[name]
        if default is None or value.dtype == bool:
            return value if default is None or isinstance(default, bool) else value.astype(float)
        return jnp.where(jnp.isnan(value), default, value).astype(
            bool if isinstance(default, bool) else float
        )

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        return [(jax.tree_util.DictKey(name), self[name]) for name in sorted(self)], tuple(sorted(self))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Any) -> dict[str, Any]:
        return dict(zip(names, values, strict=True))


def succeeded(step: Transition) -> Array:
    return step.info[SUCCESS] > 0


def canonical(value: np.ndarray) -> np.ndarray:
    """As JAX will hold it."""
    with np.errstate(over="ignore"):
        return value.astype(jax.dtypes.canonicalize_dtype(value.dtype))
