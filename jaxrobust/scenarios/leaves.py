"""Which parts of a scenario's tree make one array, and how they are described."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.core.documents import Keys
from jaxrobust.core.draws import Shape
from jaxrobust.scenarios.distributions import Draw, support_of
from jaxrobust.scenarios.language import children, dotted


class Leaf(NamedTuple):
    """One value of a scenario. A list of numbers, random or not, is one value."""

    path: str  # Dotted, such as `objects[0].mass`.
    keys: Keys  # The same, as subscripts into a sample.
    random: bool
    shape: Shape | None  # For one episode. None for text and other constants that samples leave out.
    labels: tuple[Any, ...] | None  # What the indices mean, for categories that include text.
    least: Any  # The range of the values, as arrays of that shape. A constant is its own least and most.
    most: Any


def leaves_of(node: Any, keys: Keys = ()) -> Iterator[Leaf]:
    if form := array_form(node):
        ranges = np.array([support_of(x)[1:3] for x in scalars(node)])
        least, most = ranges.T.reshape(2, *form[0])
        yield Leaf(dotted(keys), keys, is_random(node), *form, least, most)
    elif keys and not (isinstance(node, dict) and node) and all(_is_note(x) for x in scalars(node)):
        yield Leaf(dotted(keys), keys, False, None, None, node, node)
    else:
        for key, child in children(node):
            yield from leaves_of(child, (*keys, key))


def array_form(node: Any) -> tuple[Shape, tuple[Any, ...] | None] | None:
    """The shape and labels of a node that makes one array, else None."""
    if isinstance(node, Draw):
        return (), tuple(node.arguments[0]) if node.support.kind is str else None
    if not isinstance(node, list):
        return ((), None) if isinstance(node, int | float) else None
    forms = {array_form(item) for item in node}
    form = forms.pop() if len(forms) == 1 else None
    return form and ((len(node), *form[0]), form[1])


def scalars(node: Any) -> list[Any]:
    """The items of nested lists."""
    return [x for item in node for x in scalars(item)] if isinstance(node, list) else [node]


def is_random(node: Any) -> bool:
    return any(isinstance(x, Draw) for x in scalars(node))


def _is_note(value: Any) -> bool:
    return value is None or isinstance(value, str) or value == {}
