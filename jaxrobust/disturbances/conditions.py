"""Building lists of conditions, and stacking them so that one program runs them all."""

import itertools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.core.fields import is_concrete
from jaxrobust.disturbances.protocol import Chain, Disturbance

MOST_CONDITIONS = 100_000


def sweep(kind: type[Disturbance], /, **fields: Any) -> list[Disturbance]:
    """Conditions from lists paired item by item. A single value, or a list of one, serves them all.

    >>> sweep(ObservationNoise, std=[0.05, 0.1], mean=0.25)
    """
    lists = _lists(kind, fields)
    lengths = {name: len(values) for name, values in lists.items() if len(values) > 1}
    if len(set(lengths.values())) > 1:
        raise InputError(f"sweep pairs lists of equal length, not {lengths}. grid() takes their product.")
    count = _counted(max(lengths.values(), default=1))
    return [kind(**{name: values[i % len(values)] for name, values in lists.items()}) for i in range(count)]


def grid(kind: type[Disturbance], /, **fields: Any) -> list[Disturbance]:
    """Conditions from every combination of the lists. The last one varies fastest."""
    lists = _lists(kind, fields)
    _counted(math.prod(map(len, lists.values())))
    return [kind(**dict(zip(lists, values, strict=True))) for values in itertools.product(*lists.values())]


def chain(*disturbances: Any) -> Any:
    """Several disturbances as one, applied in order. With sweeps among them, a list of every combination."""
    choices = [as_conditions(disturbance) for disturbance in disturbances]
    _counted(math.prod(map(len, choices)))
    chains = [Chain(sum((link.parts for link in links), ())) for links in itertools.product(*choices)]
    return chains if any(map(is_sweep, disturbances)) else chains[0]


def is_sweep(disturbance: Any) -> bool:
    return isinstance(disturbance, list | tuple)


def as_conditions(disturbance: Any) -> list[Chain]:
    """None, one disturbance, or a list of disturbances and sweeps, as a flat list."""
    if disturbance is None:
        return [Chain()]
    if isinstance(disturbance, Disturbance | Chain):
        for part in disturbance.parts:
            if not part.hooks():
                raise InputError(f"{type(part).__name__} overrides no hook, so it would disturb nothing.")
        return [Chain(disturbance.parts)]
    if isinstance(disturbance, type):
        raise InputError(f"{disturbance.__name__} is a kind of disturbance. Give it values, or sweep() it.")
    if not is_sweep(disturbance) or not disturbance:
        raise InputError(f"Expected a disturbance or a list of them, not {disturbance!r:.60}.")
    conditions = [condition for item in disturbance for condition in as_conditions(item)]
    _counted(len(conditions))
    return conditions


def structure_of(condition: Chain) -> Hashable:
    """What conditions must share to run in one program."""
    leaves, structure = jax.tree.flatten(condition)
    return structure, *map(np.shape, leaves)


def stacked(conditions: Sequence[Chain]) -> list[tuple[list[int], Chain, np.ndarray]]:
    """Groups of equal structure: their positions, their fields on axes [condition, 1], and who is disturbed.

    Undisturbed conditions ride along in the first group, switched off, and so need no program of their own.
    """
    groups: dict[Any, list[int]] = {}
    for position, condition in enumerate(conditions):
        if condition.parts:
            groups.setdefault(structure_of(condition), []).append(position)
    undisturbed = [position for position, condition in enumerate(conditions) if not condition.parts]
    result = []
    for members in groups.values() or [[]]:
        positions, undisturbed = sorted(undisturbed + members), []
        filler = conditions[members[0]] if members else Chain()
        chains = [conditions[i] if conditions[i].parts else filler for i in positions]
        stack: Any = np.stack if is_concrete(chains) else jnp.stack
        fields = jax.tree.map(lambda *leaves: stack(leaves)[:, None], *chains)  # noqa: B023
        result.append((positions, fields, np.array([[bool(conditions[i].parts)] for i in positions])))
    return result


def greatest(fields: Any) -> Any:
    """Stacked fields at their greatest. Of one traced by a caller's `jit`, only the shape is known."""

    def reduce(leaf: Any) -> Any:
        if is_concrete(leaf):
            return np.asarray(np.max(leaf, axis=(0, 1)))
        return jax.ShapeDtypeStruct(leaf.shape[2:], leaf.dtype)

    return jax.tree.map(reduce, fields)


def _lists(kind: Any, fields: dict[str, Any]) -> dict[str, list[Any]]:
    if not (isinstance(kind, type) and issubclass(kind, Disturbance)):
        raise InputError(f"Sweep a kind of disturbance, such as ObservationNoise, not {kind!r:.60}.")
    lists = {}
    for name, value in fields.items():
        many = (
            isinstance(value, Iterable)
            and not isinstance(value, str | dict)
            and getattr(value, "ndim", None) != 0
        )
        lists[name] = list(itertools.islice(value, MOST_CONDITIONS + 1)) if many else [value]
        if not lists[name]:
            raise InputError(f"The list of values for {name} is empty.")
    return lists


def _counted(count: int) -> int:
    if count > MOST_CONDITIONS:
        raise InputError(f"More than {MOST_CONDITIONS:,} conditions. To cover ranges, draw from a scenario.")
    return count
