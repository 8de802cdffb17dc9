"""Where a planar robot touches the floor and itself, and MuJoCo's soft constraints there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp

from jaxrobust.core.aliases import Array
from jaxrobust.envs.robots.planar.algebra import (
    Symmetric,
    Vector,
    accumulate,
    along,
    dot,
    outer,
    plus,
    times,
    total,
)
from jaxrobust.envs.robots.planar.linkage import Capsule, Pair, Softness

_PARALLEL = 1e-6  # The squared sine of the angle between two capsules.
_CROSSED = 1e-4  # Metres between their axes.


class Pose(NamedTuple):
    """A link's."""

    pivot: Vector
    sine: Array
    cosine: Array

    def turned(self, vector: Vector) -> list[Array]:
        return [dot(vector, (self.cosine, self.sine)), dot(vector, (-self.sine, self.cosine))]

    def place(self, point: Vector) -> list[Array]:
        return plus(self.pivot, self.turned(point))


class Touch(NamedTuple):
    point: Vector
    normal: Vector  # From the first geom to the second.
    distance: Array
    is_degenerate: Array = False  # Parallel or crossed axes, for which MuJoCo has rules that leave the plane.


def touches(pair: Pair, poses: Sequence[Pose], root_height: Array) -> Iterator[Touch]:
    """Each place at which the pair may touch, however far apart it now is."""
    first, second = pair.first, pair.second
    if isinstance(first, Capsule):
        yield _between(first, second, poses)
        return
    for end in sorted({-second.half_length, second.half_length}):
        x, z = poses[second.link].place(plus(second.centre, second.direction, end))
        distance = z + (root_height - (first + second.radius))
        yield Touch((x, z - second.radius - distance / 2), (0.0, 1.0), distance)


def _between(first: Capsule, second: Capsule, poses: Sequence[Pose]) -> Touch:
    """The spheres about the nearest points of the two axes."""
    centres = [poses[each.link].place(each.centre) for each in (first, second)]
    u, w = (poses[each.link].turned(each.direction) for each in (first, second))
    apart, is_parallel = plus(centres[1], centres[0], -1.0), False

    def within(capsule: Capsule, place: Array) -> Array:
        return jnp.clip(place, -capsule.half_length, capsule.half_length) if capsule.half_length else 0.0

    s = 0.0
    if first.half_length and second.half_length:
        sine = u[0] * w[1] - u[1] * w[0]
        is_parallel = sine * sine < _PARALLEL
        s = within(first, (apart[0] * w[1] - apart[1] * w[0]) / jnp.where(sine == 0, 1, sine))
    t = within(second, times(s, dot(u, w)) - dot(apart, w))
    s = within(first, total(times(t, dot(u, w)), dot(apart, u)))
    gap = plus(plus(apart, w, t), u, -s)
    length = jnp.sqrt(dot(gap, gap))
    # Where the axes cross, MuJoCo's normal leaves the plane, and so pushes nothing.
    normal = plus((0.0, 0.0), gap, jnp.where(length < _CROSSED, 0, 1 / length))
    distance = length - (first.radius + second.radius)
    point = plus(plus(centres[0], u, s), normal, first.radius + distance / 2)
    return Touch(point, normal, distance, is_parallel | (length < _CROSSED))


def spring(softness: Softness, distance: Array, speed: Array) -> tuple[Array, Array]:
    """A constraint's firmness, which is 0 while it is apart, and the acceleration that it aims for."""
    depth, (shallow, deep), midpoint = softness.margin - distance, softness.impedances, softness.midpoint
    share = jnp.minimum(depth * (1 / softness.width), 1)
    if not softness.is_linear:
        rising, levelling = (
            share * share * (1 / midpoint),
            1 - (1 - share) * (1 - share) * (1 / (1 - midpoint)),
        )
        share = jnp.where(share <= midpoint, rising, levelling)
    impedance = total(shallow, times(deep - shallow, share))
    firmness = jnp.where(depth > 0, impedance / (1 - impedance), 0)
    return firmness, softness.stiffness * impedance * depth - softness.damping * speed


class Contact:
    """A touch as MuJoCo's pyramid of four edges, each of which pushes in proportion to its shortfall.

    In the plane, two edges lean along ± the tangent, and the other two are the normal itself.
    `motion` is the second link's relative to the first, and `mass` the inverse of their weights' sum.
    """

    def __init__(
        self, touch: Touch, softness: Softness, motion: Vector, mass: Array, friction: Array | None
    ) -> None:
        self._friction, (x, z) = friction, touch.normal
        self._normal, self._tangent = along(touch.point, touch.normal), along(touch.point, (z, -x))
        firmness, self._normal_aim = spring(softness, touch.distance, dot(self._normal, motion))
        self._firmness, self._tangent_aim = firmness * mass, -softness.damping * dot(self._tangent, motion)
        self.is_touching = firmness > 0

    def pushing(self, acceleration: Vector) -> list[Array]:
        """Whether each kind of edge pushes, at this relative acceleration."""
        excess = dot(self._normal, acceleration) - self._normal_aim
        if self._friction is None:
            return [excess < 0]
        sideways = self._friction * (dot(self._tangent, acceleration) - self._tangent_aim)
        return [excess < 0, excess < -sideways, excess < sideways]

    def add_to(self, inertia: Symmetric, force: Vector, pushing: Sequence[Array]) -> list[Array]:
        """While the same edges push, it acts as an added `inertia` and a `force`. Returns the new force."""
        straight, *leaning = (jnp.where(flag, self._firmness, 0) for flag in pushing)
        if self._friction is None:
            across, sideways = plus((0.0,) * 3, self._normal, straight), [0.0] * 3
        else:
            both, tilt = leaning[0] + leaning[1], self._friction * (leaning[0] - leaning[1])
            across = plus(plus((0.0,) * 3, self._normal, 2 * straight + both), self._tangent, tilt)
            sideways = plus(plus((0.0,) * 3, self._normal, tilt), self._tangent, self._friction**2 * both)
        accumulate(inertia, [*outer(across, self._normal), *outer(sideways, self._tangent)])
        return plus(plus(force, across, self._normal_aim), sideways, self._tangent_aim)
