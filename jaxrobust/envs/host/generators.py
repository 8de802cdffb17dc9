"""Every random generator that an environment can reach, so that an episode's seed can set them all."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxrobust.envs.host.layers import full_name
from jaxrobust.envs.host.reach import Path, follow, reachable

Place = Path | str  # Within an environment, or the name of a library whose global generator it is.

LIBRARIES: dict[str, Callable[[], Any]] = {
    "numpy": lambda: np.random.rand.__self__,  # type: ignore[attr-defined]
    "random": lambda: random.random.__self__,  # type: ignore[attr-defined]
    "torch": lambda: getattr(sys.modules.get("torch"), "default_generator", None),
}


class _Kind(NamedTuple):
    """Everything happens in place, as other objects may hold the same generator."""

    get: Callable[[Any], Any]
    set: Callable[[Any, Any], Any]
    seed: Callable[[Any, int], Any]


def _set_bits(generator: np.random.Generator, state: Any) -> None:
    generator.bit_generator.state = state


def _seed_bits(generator: np.random.Generator, seed: int) -> None:
    kind = type(generator.bit_generator)
    # A digest needs no more mixing, and this is five times as fast as making a generator.
    direct = {"bit_generator": "PCG64", "state": {"state": seed, "inc": 1}, "has_uint32": 0, "uinteger": 0}
    _set_bits(generator, direct if kind is np.random.PCG64 else kind(seed).state)


_KINDS = {
    full_name(np.random.Generator): _Kind(lambda g: g.bit_generator.state, _set_bits, _seed_bits),
    full_name(np.random.RandomState): _Kind(
        lambda g: g.get_state(legacy=False),
        lambda g, state: g.set_state(state),
        lambda g, seed: g.seed(np.frombuffer(seed.to_bytes(16), np.uint32)),
    ),
    full_name(random.Random): _Kind(random.Random.getstate, random.Random.setstate, random.Random.seed),
    "torch._C.Generator": _Kind(
        lambda g: g.get_state(),
        lambda g, state: g.set_state(state),
        lambda g, seed: g.manual_seed(seed >> 65),
    ),
}


def places_in(layers: Sequence[Any]) -> list[Place]:
    """Those of the environment, its wrappers, its spaces, and whatever they hold or name."""
    libraries = [find() for find in LIBRARIES.values()]
    found = [(path, x) for path, x in reachable(layers, through_code=True) if full_name(type(x)) in _KINDS]
    return [path for path, x in found if not any(x is each for each in libraries)]


def generator_at(layers: Sequence[Any], place: Place) -> Any:
    return LIBRARIES[place]() if isinstance(place, str) else follow(layers, place)


def seed_all(layers: Sequence[Any], places: Iterable[Place], seed: int) -> None:
    """Each gets a stream of its own."""
    for place, generator, kind in _found(layers, places):
        kind.seed(
            generator, int.from_bytes(hashlib.blake2b(f"{place}{seed}".encode(), digest_size=16).digest())
        )


def states_of(layers: Sequence[Any], places: Iterable[Place]) -> dict[Place, Any]:
    return {place: kind.get(generator) for place, generator, kind in _found(layers, places)}


def set_states(layers: Sequence[Any], states: dict[Place, Any]) -> None:
    for place, generator, kind in _found(layers, states):
        kind.set(generator, states[place])


def moved(before: dict[Place, Any], after: dict[Place, Any]) -> list[Place]:
    """Those that have been drawn from between two calls of `states_of`."""
    return [place for place in before if not _is_same(before[place], after.get(place))]


@contextlib.contextmanager
def borrowed(places: Iterable[Place]) -> Iterator[None]:
    """The global generators among `places` go on afterwards as if nothing had used them."""
    states = states_of((), [place for place in places if isinstance(place, str)])
    try:
        yield
    finally:
        set_states((), states)


def _found(layers: Sequence[Any], places: Iterable[Place]) -> Iterator[tuple[Place, Any, _Kind]]:
    for place in places:
        generator = generator_at(layers, place)
        if kind := _KINDS.get(full_name(type(generator))):
            yield place, generator, kind


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return isinstance(second, dict) and all(_is_same(x, second.get(name)) for name, x in first.items())
    return first == second if isinstance(first, tuple | int | str) else np.array_equal(first, second)
